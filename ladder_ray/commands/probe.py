"""`ladder probe`: a phrase of the user's, put to the audit's own tests, from what the run has stored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, one_output, open_run
from ladder_ray.core.arrays import Texts
from ladder_ray.core.devices import keeping_to
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, WriteError
from ladder_ray.core.hypotheses import directions
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import Settings
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.user_phrase import as_hypothesis
from ladder_ray.discover.probing import ProbedSide, probe_level, probe_phrase
from ladder_ray.discover.projection import ScorerFitter, fit_projection
from ladder_ray.engine.feature_set import FeatureSet, StoredClasses
from ladder_ray.run.command_results import Probe, Probed
from ladder_ray.run.findings import Findings
from ladder_ray.run.probe_ledger import ProbeLedger
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.state import read_sample

if TYPE_CHECKING:
    from ladder_ray.engine.encoder import LazyEncoder

MAX_PHRASE = 500  # characters, which is more than any encoder reads
_EXAMPLES = 8  # images that are shown for a slice


def probe(
    run: Place | Run, phrase: str, *, config: Place | None = None, settings: Overrides = None, progress: bool = True
) -> Probe:
    """Test whether the images that `phrase` describes, or those that it does not, are a weak slice."""
    folder, chosen = open_run(run, config, settings)
    return probe_run(folder, chosen, phrase, progress_for(progress))


def probe_run(
    folder: RunFolder, chosen: Settings, phrase: str, shown: Progress, encoder: "LazyEncoder | None" = None
) -> Probe:
    """`encoder` is the run's, if the caller has it loaded."""
    phrase = checked_phrase(phrase)
    require_reading(folder, findings := folder.read_findings(), chosen)
    output, _ = one_output(findings, chosen)
    with shown.stage("probe", "Testing the phrase"), keeping_to(chosen.ray.gpus):
        from ladder_ray.engine.encoder import LazyEncoder
        from ladder_ray.engine.runtime import Runtime
        from ladder_ray.lifecycle.finished_run import FinishedRun

        stored, encoder = read_sample(folder, output), encoder or LazyEncoder(chosen.encoder, shown)
        if not encoder.source.has_fingerprint(stored.encoder):
            raise InputError(f"The encoder {chosen.encoder.model} is not the one that saw the images. Audit again.")
        opened = FinishedRun.open(folder, output, findings, Runtime(folder, chosen, shown), encoder)
        table, features = opened.table, FeatureSet(opened.table, opened.val_features(), opened.head)
        sampled = np.searchsorted(table.rows, stored.rows)
        sample = features.sample(sampled, stored.embeddings, stored.weights)
        bank = PhraseBank(opened.classes, encoder.texts, vocabulary())
        examples = sample.examples
        projection = fit_projection(examples.observed.features, sample.embeddings, examples.strata, SingleProcess())
        fitter = ScorerFitter(sample, projection)
        ledger = ProbeLedger(folder, digest(opened.state.features, *sorted(table.fingerprints[opened.val])))
        asked = f"{output}: {phrase}" if output else phrase
        hypothesis = as_hypothesis(phrase, bank.vocabulary, bank)
        try:
            folder.make_private()
            number = ledger.record(asked)
        except (OSError, WriteError):
            number = ledger.number(asked)
            shown.say(f"{folder.root} cannot be written to, so later probes will not count this one.")
        level, rng = probe_level(chosen.confirm.false_discovery_rate, number), np.random.default_rng(chosen.seed)
        sides = probe_phrase(
            hypothesis, StoredClasses(features, features.val, chosen.seed), fitter, bank, level, chosen, rng
        )
    ids = table.ids[sampled]
    best = ids[np.argsort(-sample.embeddings @ directions([hypothesis], bank)[0], kind="stable")[:_EXAMPLES]]
    files = folder.read_table("images").to_pandas().set_index("id").filepath[best]
    slices = tuple(_probed(side, opened.classes, ids) for side in sides)
    return Probe(phrase=phrase, slices=slices, number=number, level=level, matching=tuple(map(folder.resolve, files)))


def checked_phrase(phrase: str) -> str:
    if not 0 < len(phrase := " ".join(phrase.split())) <= MAX_PHRASE:
        raise InputError(f'Give a phrase of up to {MAX_PHRASE} characters, such as "a photo taken at night".')
    return phrase


def require_reading(run: RunFolder, findings: Findings, settings: Settings) -> None:
    if settings.encoder.model is None:
        raise InputError(f"{run.root} was audited with no encoder, so nothing in it can read a phrase.")
    if findings.reading and not findings.reading.can_read and settings.encoder.check:
        raise InputError(
            "The encoder cannot read these images, so it cannot look for a phrase. Train one with `ladder "
            "train-encoder`, or set encoder.check=false to try all the same."
        )


def _probed(side: ProbedSide, classes: Sequence[str], ids: Texts) -> Probed:
    finding = side.finding
    typical = np.argsort(-side.typical, kind="stable")[: min(_EXAMPLES, np.isfinite(side.typical).sum())]
    return Probed(
        name=finding.name(classes),
        name_verified=side.name_verified,
        class_name=None if finding.label is None else classes[finding.label],
        matches=not finding.attribute.is_a_lack,
        status=finding.status if side.name_verified else "rejected",
        weak=finding.status == "confirmed",
        q_value=finding.q_value,
        size=finding.inside.size,
        accuracy=finding.inside.value,
        interval=finding.inside.interval,
        rest_accuracy=finding.outside.value,
        examples=tuple(ids[typical]),
    )
