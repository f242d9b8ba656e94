"""Project, propose and confirm: from features to findings."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import directions, from_sentences
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import cut
from ladder_ray.data.images import jpeg, read_image
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.language import caption
from ladder_ray.discover.projection import Projection, fit_projection
from ladder_ray.discover.propose import FEW_CLASSES, Proposals, Proposer, Suggestion
from ladder_ray.discover.sampling import proposing_sample, uniform_sample
from ladder_ray.pipeline.examples import Extracted, StoredHalf
from ladder_ray.pipeline.extraction import extract_embeddings
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.stages import Stage

_CPU_SAMPLE, _GPU_SAMPLE = 1_000, 20_000
_CAPTION_SIDE = 512


@dataclass(frozen=True)
class Draw:
    """Val's two halves, and the encoder's sample of each, as rows of the table."""

    proposing: Ints
    testing: Ints
    seen: Ints  # of the proposing half
    unseen: Ints  # of the testing half

    @classmethod
    def of(cls, inputs: Inputs, extracted: Extracted) -> Self:
        labels, val, rng = inputs.table.labels, extracted.val, inputs.rng("sample")
        held_back = cut(labels[val], inputs.table.groups_of(val), 0.5, inputs.rng("halves"))
        proposing, testing = val[~held_back], val[held_back]
        size = inputs.settings.encoder.sample or (_GPU_SAMPLE if inputs.cluster.gpus else _CPU_SAMPLE)
        seen = proposing[proposing_sample(labels[proposing], extracted.val_margins[proposing], size // 2, rng)]
        return cls(proposing, testing, seen, testing[uniform_sample(labels[testing], size - len(seen), rng)])

    @property
    def sampled(self) -> Ints:
        return np.concatenate([self.seen, self.unseen])


@dataclass(frozen=True)
class Discovery:
    key: str  # changes when any of the rest would
    findings: tuple[Finding, ...]
    suggestions: tuple[Suggestion, ...]
    draw: Draw
    sample: Sample  # of `draw.sampled`


def embed_corpus(inputs: Inputs) -> None:
    """Slow on a CPU, and cached for each encoder, so it is a stage of its own."""
    classes, present = inputs.classifier.classes, np.unique(inputs.table.labels[~inputs.table.is_test])
    names = [None, *(classes[label] for label in present if len(classes) <= FEW_CLASSES)]
    phrases = [hypothesis for name in names for hypothesis in vocabulary(name)]
    directions([*phrases, *from_sentences(inputs.sentences)], inputs.encoder.texts)


def discover(inputs: Inputs, extracted: Extracted) -> Discovery:
    table, settings, progress, val = inputs.table, inputs.settings, inputs.progress, extracted.val
    with progress.stage("embed", "Running the encoder on a sample"):
        draw = Draw.of(inputs, extracted)
        sample = Sample(extracted.examples(draw.sampled), extract_embeddings(inputs, draw.sampled))
    seen, unseen = map(sample.take, np.split(np.arange(len(draw.sampled)), [len(draw.seen)]))

    with progress.stage("project", "Projecting features onto words"):
        projection = project(inputs, seen)

    sentences = sorted({*inputs.sentences, *_captions(inputs, extracted, draw.seen)})
    key = digest(
        *(extracted.shards.folder.name, inputs.classifier.classes, val, table.labels[val], table.groups_of(val)),
        [(name, values[val]) for name, values in table.columns.items()],
        *(draw.proposing, draw.sampled, sample.embeddings, inputs.encoder.fingerprint, vocabulary(None), sentences),
        *(inputs.llm and inputs.llm.fingerprint, settings.seed, settings.discover),
    )
    with progress.stage("propose", "Proposing slices"):
        proposer = Proposer(
            classes=inputs.classifier.classes,
            half=StoredHalf(extracted, draw.proposing, settings.seed),
            sample=seen,
            projection=projection,
            encoder=inputs.encoder.texts,
            vocabulary=vocabulary,
            corpus=from_sentences(sentences),
            llm=inputs.llm,
            settings=settings.discover,
        )
        proposals = Stage(inputs.run.stages, "proposals", Proposals, key).load_or(partial(proposer.propose, progress))
        if inputs.llm:
            inputs.llm.unload()

    with progress.stage("confirm", "Testing them on held-out images"):
        half = StoredHalf(extracted, draw.testing, settings.seed)
        stage = Stage(inputs.run.stages, "findings", tuple[Finding, ...], key, settings.confirm)
        findings = stage.load_or(
            lambda: tuple(confirm(proposals.candidates, half, unseen, settings.confirm, inputs.rng("confirm")))
        )
    return Discovery(stage.key, findings, proposals.suggestions, draw, sample)


def project(inputs: Inputs, sample: Sample) -> Projection:
    arrays = (sample.examples.observed.features, sample.embeddings, sample.examples.labels)
    stage = Stage(inputs.run.stages, "projection", Projection, arrays)
    return stage.load_or(lambda: inputs.fit(partial(fit_projection, *arrays), arrays[0].size + arrays[1].size))


def _captions(inputs: Inputs, extracted: Extracted, rows: Ints) -> list[str]:
    """Of the proposing half alone, with its errors well represented."""
    if inputs.vlm is None:
        return []
    table, count, captions = inputs.table, inputs.settings.corpus.captions, list[str]()
    chosen = rows[proposing_sample(table.labels[rows], extracted.val_margins[rows], count, inputs.rng("captions"))]
    with inputs.progress.stage("caption", "Captioning a sample"):
        for row in chosen:
            inputs.progress.advance(len(captions), len(chosen), "images")
            captions.append(caption(inputs.vlm, jpeg(read_image(table.root / table.paths[row]), _CAPTION_SIDE)))
        inputs.vlm.unload()
    return [text for text in captions if text]
