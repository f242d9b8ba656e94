"""Project, propose and confirm: from features to findings."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import directions, from_sentences
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import cut, random_keys
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.finders import propose_by_finder
from ladder_ray.discover.language import captions
from ladder_ray.discover.projection import Projection, fit_projection
from ladder_ray.discover.propose import Proposals, Suggestion, propose
from ladder_ray.discover.sampling import proposing_sample, uniform_sample, with_most_to_gain
from ladder_ray.discover.worded import FEW_CLASSES, Words
from ladder_ray.pipeline.examples import Extracted, StoredHalf
from ladder_ray.pipeline.extraction import extract_embeddings
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.subgroups import Subgroups, find_subgroups
from ladder_ray.pipeline.tools import LazyEncoder
from ladder_ray.store.stages import Stage

_LIGHT_SAMPLE, _FULL_SAMPLE = 1_000, 20_000


@dataclass(frozen=True)
class Draw:
    """Val's two halves, and the encoder's sample of each, as rows of the table."""

    proposing: Ints
    testing: Ints
    seen: Ints  # of the proposing half
    unseen: Ints  # of the testing half

    @classmethod
    def of(cls, inputs: Inputs, extracted: Extracted) -> Self:
        """By each image's own random numbers, so that a corrected label changes little of the draw."""
        table, val, settings = inputs.table, extracted.val, inputs.settings
        size = (settings.encoder.sample or (_LIGHT_SAMPLE if inputs.thrifty else _FULL_SAMPLE)) * bool(inputs.encoder)
        labels, keys = table.labels, partial(random_keys, table.fingerprints[val], settings.seed)
        held_back = cut(labels[val], table.groups_of(val), 0.5, keys("halves"))
        if not size:
            return cls(val[~held_back], val[held_back], val[:0], val[:0])
        order = np.argsort(keys("sample"), kind="stable")
        proposing, testing = val[order][~held_back[order]], val[order][held_back[order]]
        margins = extracted.margins(proposing)
        favoured = with_most_to_gain(labels[proposing], margins < 0, size // 2, settings.discover.min_images)
        seen = proposing[proposing_sample(labels[proposing], margins, size // 2, None, favoured)]
        unseen = testing[uniform_sample(labels[testing], size - len(seen), None, favoured)]
        return cls(*map(np.sort, (proposing, testing, seen, unseen)))

    def lots(self, val: Ints) -> Ints:
        """For each row of val, 1 if it is in the testing half, and 2 more if it is in the sample."""
        return np.asarray(np.isin(val, self.testing) + 2 * np.isin(val, self.sampled), np.int8)

    @classmethod
    def from_lots(cls, val: Ints, lots: Ints) -> Self:
        return cls(val[lots % 2 == 0], val[lots % 2 == 1], val[lots == 2], val[lots == 3])

    def parts(self, sample: Sample) -> list[Sample]:
        """The sample of `sampled`, as those of `seen` and `unseen`."""
        return list(map(sample.take, np.split(np.arange(len(self.sampled)), [len(self.seen)])))

    @property
    def sampled(self) -> Ints:
        return np.concatenate([self.seen, self.unseen])


@dataclass(frozen=True)
class Discovery:
    key: str  # changes when any of the rest would
    findings: tuple[Finding, ...]
    suggestions: tuple[Suggestion, ...]
    subgroups: Subgroups
    draw: Draw
    sample: Sample  # of `draw.sampled`
    projection: Projection | None  # from the proposing half


def embed_corpus(inputs: Inputs, encoder: LazyEncoder) -> None:
    """Slow on a CPU, and cached for each encoder, so it is a stage of its own."""
    classes, present = inputs.classifier.classes.names, np.unique(inputs.table.labels[~inputs.table.is_test])
    names = [None, *(classes[label] for label in present if len(classes) <= FEW_CLASSES)]
    phrases = [hypothesis for name in names for hypothesis in vocabulary(name)]
    directions([*phrases, *from_sentences(inputs.sentences)], encoder.texts)


def discover(inputs: Inputs, extracted: Extracted) -> Discovery:
    table, settings, progress, val = inputs.table, inputs.settings, inputs.progress, extracted.val
    draw = Draw.of(inputs, extracted)
    embeddings: Floats = np.empty((0, 0))
    if inputs.encoder:
        with progress.stage("embed", "Running the encoder on a sample"):
            embeddings = extract_embeddings(inputs, inputs.encoder, draw.sampled)
    sample = Sample(extracted.examples(draw.sampled), embeddings)
    seen, unseen = draw.parts(sample)
    words = _words(inputs, inputs.encoder, extracted, seen, draw.seen) if inputs.encoder else None
    proposing, testing = (StoredHalf(extracted, rows, settings.seed) for rows in (draw.proposing, draw.testing))
    ours = settings.discover.finder == "ladder"
    subgroups = find_subgroups(inputs, proposing, words) if ours else Subgroups()
    if inputs.vlm:
        inputs.vlm.release()

    key = digest(
        *(extracted.key[0], inputs.classifier.classes.names, val, table.labels[val], table.groups_of(val)),
        tuple(vars(extracted.head).values()),
        [(name, values[val]) for name, values in table.columns.items()],
        *(draw.proposing, draw.sampled, embeddings, inputs.encoder and inputs.encoder.fingerprint, vocabulary(None)),
        words and [hypothesis.phrase for hypothesis in words.corpus],
        *(inputs.llm and inputs.llm.fingerprint, settings.seed, settings.discover),
    )
    with progress.stage("propose", "Proposing slices"):
        stage = Stage(inputs.run.stages, "proposals", Proposals, key)
        proposals = stage.load_or(
            partial(propose, proposing, words, settings.discover, progress)
            if ours
            else partial(propose_by_finder, proposing, extracted.head, words, settings.discover, settings.seed)
        )
        if inputs.llm:
            inputs.llm.release()
    with progress.stage("confirm", "Testing them on held-out images"):
        candidates = (*proposals.candidates, *subgroups.candidates)
        findings = tuple(confirm(candidates, testing, unseen, settings.confirm, inputs.rng("confirm")))
    outcome = [(one.name(inputs.classifier.classes.names), one.status, one.kind, one.inside.size) for one in findings]
    key = digest(key, extracted.key, settings.subgroups, outcome)
    return Discovery(key, findings, proposals.suggestions, subgroups, draw, sample, words.projection if words else None)


def _words(inputs: Inputs, encoder: LazyEncoder, extracted: Extracted, seen: Sample, rows: Ints) -> Words:
    with inputs.progress.stage("project", "Projecting features onto words"):
        projection = project(inputs, seen)
    corpus = from_sentences(sorted({*inputs.sentences, *_captions(inputs, extracted, rows)}))
    classes, settings = inputs.classifier.classes.names, inputs.settings.discover
    return Words(classes, seen, projection, encoder.texts, vocabulary, corpus, inputs.llm, settings)


def project(inputs: Inputs, sample: Sample) -> Projection:
    arrays = (sample.examples.observed.features, sample.embeddings, sample.examples.strata)
    stage = Stage(inputs.run.stages, "projection", Projection, arrays)
    return stage.load_or(lambda: inputs.fit(partial(fit_projection, *arrays), arrays[0].size + arrays[1].size))


def _captions(inputs: Inputs, extracted: Extracted, rows: Ints) -> list[str]:
    """Of the proposing half alone, with its errors well represented."""
    if inputs.vlm is None or not inputs.settings.corpus.captions:
        return []
    table, count, said = inputs.table, inputs.settings.corpus.captions, list[str]()
    chosen = rows[proposing_sample(table.labels[rows], extracted.margins(rows), count, inputs.rng("captions"))]
    with inputs.progress.stage("caption", "Captioning a sample"):
        for at in chunks(len(chosen), inputs.vlm.batch_size):
            inputs.progress.advance(at.start, len(chosen), "images")
            said += captions(inputs.vlm, map(table.image, chosen[at]))
    return [text for text in said if text]
