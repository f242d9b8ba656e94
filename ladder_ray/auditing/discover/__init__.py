"""Stage: find the causes of the errors on val, and their slices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ladder_ray.auditing.discover.baselines import by_baseline
from ladder_ray.auditing.discover.subgroups import propose_subgroups
from ladder_ray.auditing.records import AuxiliaryModels, Discovery, Output, Reading, Survey
from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Cause, Finding, Suggestion
from ladder_ray.core.splits import random_stream
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.causes import Words, find_causes
from ladder_ray.discover.concepts import concept_attributes, possible_names
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.prompts import captions
from ladder_ray.discover.propose.from_language import propose_from_language
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.discover.subgroups.decomposition import REVISION, Decomposition
from ladder_ray.engine.feature_set import ImageFeatures, StoredClasses
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.engine.projection import cached_projection
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.stages import Stage


@dataclass(frozen=True)
class _Stored:
    """The subgroups of a class share their weights, which are stored once, in its decomposition."""

    causes: tuple[Cause, ...]
    findings: tuple[Finding, ...]
    suggestions: tuple[Suggestion, ...]
    decompositions: tuple[Decomposition, ...]
    projection: Projection | None


def discover(
    runtime: Runtime, output: Output, survey: Survey, reading: Reading, models: AuxiliaryModels, settings: Settings
) -> Discovery:
    """The result is stored whole, so a command that changes only the repair searches and tests nothing again."""
    features, halves, sample, classes = output.features, output.halves, output.sample, output.classifier.classes.names
    table, val, progress, seed = features.table, features.val, runtime.progress, settings.seed
    whole, concepts = StoredClasses(features, val, seed), possible_names(reading.concepts, classes)
    own = {one.phrase: reading.reported(one.phrase, table, whole.rows_of(None), models.corpus) for one in concepts}
    reported = {phrase: values for phrase, values in own.items() if values is not None}
    inputs = digest(
        *(features.key[0], classes, tuple(vars(features.head).values()), val, table.labels[val], table.groups_of(val)),
        [(name, values[val]) for name, values in table.columns.items()],
        *(halves.first, halves.sampled, sample.embeddings, vocabulary(), seed, settings.discover),
        *(models.corpus.sentences, models.corpus.is_clinical, models.corpus.concepts, models.may_quote),
        *(reading.can_read, repr(concepts), [*reported.values()], [one[val] for one in features.concepts.values()]),
        *(model and model.fingerprint for model in (models.encoder, models.llm)),
    )

    def search() -> _Stored:
        rng = random_stream(seed, "confirm")
        bank, projection, words, suggestions = None, None, None, list[Suggestion]()
        if models.encoder:
            with progress.stage("project", "Projecting features onto words"):
                projection = cached_projection(runtime, sample)
            texts = _captions(runtime, models.vlm, features, val, settings) if reading.can_read else []
            bank = models.phrase_bank(output.classifier.classes, texts)
        subgroups, decompositions = propose_subgroups(runtime, whole, projection, bank, classes, models.vlm, settings)
        if models.vlm:
            models.vlm.release()
        if settings.discover.finder != "ladder":
            readable = bank if bank and reading.can_read and (bank.vocabulary or bank.corpus) else None
            found = by_baseline(runtime, features, halves, sample, projection, readable, settings, rng)
            return _Stored(*found, (), (), projection)
        if bank and projection and reading.can_read and (bank.vocabulary or bank.corpus or bank.quoted):
            with progress.stage("propose", "Reading the images for phrases"):
                arguments = (projection, bank, models.llm, settings.discover)
                phrases, suggestions = propose_from_language(sample, halves.sampled_in_second, *arguments)
                words = Words(sample, bank, phrases)
        if models.llm:
            models.llm.release()
        with progress.stage("confirm", "Testing what goes with errors"):
            gap = settings.confirm.min_gap
            named = concept_attributes(concepts, whole.of(None), classes, reported, gap) if concepts else []
            causes, findings = find_causes(whole, words, subgroups, settings, rng, survey.confounders, named)
        return _Stored(causes, _with_weights_of((), findings), tuple(suggestions), decompositions, projection)

    vlm = models.vlm and (models.vlm.fingerprint, settings.corpus.captions)
    key = digest(inputs, features.key, survey.key, vlm, settings.subgroups, settings.confirm, REVISION)
    found = Stage(runtime.out.stages, "causes", _Stored, key).load_or(search)
    findings = _with_weights_of(found.decompositions, found.findings)
    rest = (found.suggestions, found.decompositions, found.projection)
    return Discovery(key, halves, sample, found.causes, findings, *rest, survey)


def _with_weights_of(decompositions: Sequence[Decomposition], findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Give each subgroup's rule the weight of its class's decomposition, or no weight if there is none."""
    weights: dict[int | None, Floats] = {one.label: one.weight for one in decompositions}

    def changed(finding: Finding) -> Finding:
        rule = replace(finding.candidate.rule, weight=weights.get(finding.candidate.label))
        return replace(finding, candidate=replace(finding.candidate, rule=rule))

    return tuple(changed(one) if one.candidate.source == "subgroups" else one for one in findings)


def _captions(
    runtime: Runtime, vlm: CachedLanguageModel | None, features: ImageFeatures, rows: Ints, settings: Settings
) -> list[str]:
    """A VLM's captions of some of these rows. The errors have no say in which, so the captions need no split."""
    if vlm is None or not settings.corpus.captions:
        return []
    table, rng, texts = features.table, random_stream(settings.seed, "captions"), list[str]()
    chosen = rows[uniform_sample(table.labels[rows], settings.corpus.captions, rng)]
    with runtime.progress.stage("caption", "Captioning a sample"):
        for at in chunks(len(chosen), vlm.batch_size):
            runtime.progress.advance(at.start, len(chosen), "images")
            texts += captions(vlm, map(table.image, chosen[at]))
    return [text for text in texts if text]
