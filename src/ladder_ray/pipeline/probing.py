"""`ladder probe`: a phrase of the user's, put to the audit's own tests, from what the run has stored."""

import posixpath
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import Heads
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Finding, slice_name
from ladder_ray.data.table import Table
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.hunch import as_hypothesis, hunch_candidates
from ladder_ray.discover.projection import Projection
from ladder_ray.pipeline.discovery import Discovery, Draw
from ladder_ray.pipeline.examples import Extracted, StoredHalf
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.tools import LazyEncoder
from ladder_ray.store.answers import Probe, Probed
from ladder_ray.store.runs import RunFolder
from ladder_ray.store.shards import Shards
from ladder_ray.store.stages import Stage

MAX_PHRASE = 500
_EXAMPLES = 5


@dataclass(frozen=True)
class _Basis:
    """Of the val images alone, so that a probe needs neither the data nor the classifier."""

    classes: tuple[str, ...]
    head: Heads
    encoder: str  # its fingerprint
    features: str  # their folder
    ids: list[str]
    fingerprints: list[str]
    labels: Ints
    groups: Ints | None
    lots: Ints
    embeddings: Floats
    projection: Projection


def probe_files(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> dict[str, bytes]:
    """What a probe will need, by its path in the run."""
    table, val, stage = inputs.table, extracted.val, Stage(inputs.run.stages, "probes", _Basis)
    name = posixpath.relpath(stage.manifest.path, inputs.run.root.path)
    if not (inputs.encoder and discovery.projection):
        return {name: b""}
    about = (inputs.classifier.classes.names, extracted.head, inputs.encoder.fingerprint, extracted.shards.folder.name)
    rows = (table.ids[val].tolist(), table.fingerprints[val].tolist(), table.labels[val], table.groups_of(val))
    basis = _Basis(*about, *rows, discovery.draw.lots(val), discovery.sample.embeddings, discovery.projection)
    return {name: stage.encoded(basis)}


def probe(run: RunFolder, phrase: str, settings: Settings, progress: Progress) -> Probe:
    phrase = " ".join(phrase.split())
    if not 0 < len(phrase) <= MAX_PHRASE:
        raise InputError(f'Give a phrase of up to {MAX_PHRASE} characters, such as "a photo taken at night".')
    if settings.encoder.model is None:
        raise InputError(f"{run.root} was audited with no encoder, so nothing in it can read a phrase.")
    with progress.stage("probe", "Testing the phrase"):
        basis, extracted = _opened(run)
        encoder, draw = (
            LazyEncoder(settings.encoder, lambda: False, progress),
            Draw.from_lots(extracted.val, basis.lots),
        )
        if encoder.fingerprint != basis.encoder:
            raise InputError(f"The encoder {settings.encoder.model} is not the one that saw the images. Audit again.")
        seen, unseen = draw.parts(Sample(extracted.examples(draw.sampled), basis.embeddings))
        hypothesis = as_hypothesis(phrase, vocabulary(None), encoder.texts)
        fewest = settings.discover.min_images
        candidates = list(hunch_candidates(hypothesis, seen, basis.projection, encoder.texts, fewest))
        testing = StoredHalf(extracted, draw.testing, settings.seed)
        findings = confirm(candidates, testing, unseen, settings.confirm, np.random.default_rng(settings.seed))
        return Probe(phrase=phrase, slices=tuple(_probed(one, basis, testing) for one in findings))


def _opened(run: RunFolder) -> tuple[_Basis, Extracted]:
    gone = InputError(f"{run.stages} has lost what a probe needs. Run the audit again.")
    if (basis := Stage(run.stages, "probes", _Basis).load()) is None:
        raise gone
    ids, fingerprints, rows = (
        np.array(basis.ids, object),
        np.array(basis.fingerprints, object),
        np.arange(len(basis.ids)),
    )
    shards = Shards.found(run.stages / basis.features, fingerprints)
    if not shards.readable.all():
        raise gone
    table = Table(run.root, ids, ids, fingerprints, basis.labels, rows < 0, basis.groups, ids[:0], {}, rows, rows)
    return basis, Extracted(table, shards, basis.head)


def _probed(finding: Finding, basis: _Basis, testing: StoredHalf) -> Probed:
    candidate, extracted = finding.candidate, testing.extracted
    rows = testing.rows_of(candidate.label)
    scores = candidate.rule.score(extracted.observed(rows))
    typical = [
        rows[at] for at in np.argsort(-scores, kind="stable")[:_EXAMPLES] if scores[at] > candidate.rule.threshold
    ]
    class_name = None if candidate.label is None else basis.classes[candidate.label]
    return Probed(
        name=slice_name(class_name, candidate.clause),
        name_verified=finding.name_verified,
        class_name=class_name,
        matches=bool(candidate.wording and candidate.wording.sign > 0),
        status=finding.status if finding.name_verified else "rejected",
        weak=finding.status == "confirmed",
        q_value=finding.q_value,
        size=finding.inside.size,
        accuracy=finding.inside.value,
        interval=finding.inside.interval,
        rest_accuracy=finding.outside.value,
        examples=tuple(basis.ids[row] for row in typical),
    )
