"""`ladder probe`: a phrase of the user's, put to the audit's own tests, from what the run has stored."""

import numpy as np

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, open_run
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.slices import Finding, slice_name
from ladder_ray.data.table import LabelledRows
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.propose.from_phrase import as_hypothesis, phrase_candidates
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.feature_set import FeatureSet, StoredHalf
from ladder_ray.engine.probe_state import ProbeState, probe_stage
from ladder_ray.store.command_results import Probe, Probed
from ladder_ray.store.runs import RunFolder
from ladder_ray.store.shards import Shards

MAX_PHRASE = 500  # characters, which is more than any encoder reads
_EXAMPLES = 5  # ids that are shown for a slice


def probe(
    run: Place | Run, phrase: str, *, config: Place | None = None, settings: Overrides = None, progress: bool = True
) -> Probe:
    """Test whether the images that `phrase` describes, or those that it does not, are a weak slice."""
    folder, chosen = open_run(run, config, settings)
    phrase, shown = " ".join(phrase.split()), progress_for(progress)
    if not 0 < len(phrase) <= MAX_PHRASE:
        raise InputError(f'Give a phrase of up to {MAX_PHRASE} characters, such as "a photo taken at night".')
    if chosen.encoder.model is None:
        raise InputError(f"{folder.root} was audited with no encoder, so nothing in it can read a phrase.")
    with shown.stage("probe", "Testing the phrase"):
        from ladder_ray.engine.encoder import LazyEncoder

        (state, features), encoder = _stored(folder), LazyEncoder(chosen.encoder, shown)
        if encoder.fingerprint != state.encoder:
            raise InputError(f"The encoder {chosen.encoder.model} is not the one that saw the images. Audit again.")
        halves = ValSplit.from_codes(features.val, state.split_codes)
        first, second = halves.halves_of(Sample(features.examples(halves.sampled), state.embeddings))
        hypothesis = as_hypothesis(phrase, vocabulary(None), encoder.texts)
        fewest = chosen.discover.min_images
        candidates = list(phrase_candidates(hypothesis, first, state.projection, encoder.texts, fewest))
        testing = StoredHalf(features, halves.testing, chosen.seed)
        findings = confirm(candidates, testing, second, chosen.confirm, np.random.default_rng(chosen.seed))
        return Probe(phrase=phrase, slices=tuple(_probed(one, state, testing) for one in findings))


def _stored(run: RunFolder) -> tuple[ProbeState, FeatureSet[LabelledRows]]:
    """What the audit kept, and the features of its val images."""
    if state := probe_stage(run).load():
        images, is_test = np.array(state.fingerprints, object), np.zeros(len(state.ids), bool)
        val = LabelledRows(fingerprints=images, labels=state.labels, is_test=is_test, groups=state.groups, columns={})
        if (shards := Shards.found(run.stages / state.features, images)).readable.all():
            return state, FeatureSet(val, shards, state.head)
    raise InputError(f"{run.stages} has lost what a probe needs. Run the audit again.")


def _probed(finding: Finding, state: ProbeState, testing: StoredHalf) -> Probed:
    candidate, rows = finding.candidate, testing.rows_of(finding.candidate.label)
    scores = candidate.rule.score(testing.features.observed(rows))
    highest = np.argsort(-scores, kind="stable")[:_EXAMPLES]
    typical = [rows[at] for at in highest if scores[at] > candidate.rule.threshold]
    class_name = None if candidate.label is None else state.classes[candidate.label]
    return Probed(
        name=slice_name(class_name, candidate.clause),
        name_verified=finding.name_verified,
        class_name=class_name,
        matches=bool(candidate.description and candidate.description.sign > 0),
        status=finding.status if finding.name_verified else "rejected",
        weak=finding.status == "confirmed",
        q_value=finding.q_value,
        size=finding.inside.size,
        accuracy=finding.inside.value,
        interval=finding.inside.interval,
        rest_accuracy=finding.outside.value,
        examples=tuple(state.ids[row] for row in typical),
    )
