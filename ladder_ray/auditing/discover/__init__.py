"""Stage: find the causes of the errors on val, and their slices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ladder_ray.auditing.discover.baselines import by_baseline
from ladder_ray.auditing.discover.subgroups import propose_subgroups
from ladder_ray.auditing.discover.words import looks_of, with_members
from ladder_ray.auditing.records import AuxiliaryModels, Discovery, Reading, Survey, TaskData
from ladder_ray.core.arrays import Ints, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.data.vocabulary import nouns, vocabulary
from ladder_ray.discover.causes import Candidates, find_causes, propose, select_effects
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import ScorerFitter
from ladder_ray.discover.prompts import captions
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.discover.sources import SOURCES
from ladder_ray.discover.sources.concepts import possible_names
from ladder_ray.discover.sources.kinds import propose_kinds
from ladder_ray.discover.sources.language_model import SuggestedPhrase
from ladder_ray.discover.sources.subgroups.decomposition import REVISION as SUBGROUPS_REVISION
from ladder_ray.discover.val import ReportedConcept, Val, Words
from ladder_ray.engine.feature_set import FeatureSet, StoredClasses
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.engine.projection import cached_projection
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.stages import Stage

REVISION = 7  # raise it when the same inputs would give other causes
_CAPTIONS_AT_ONCE = 8192  # the driver holds their images as small JPEGs, and a pool of actors is started for them


def discover(
    runtime: Runtime, data: TaskData, survey: Survey, reading: Reading, models: AuxiliaryModels, settings: Settings
) -> Discovery:
    """The result is stored whole, so a command that changes only the repair searches and tests nothing again."""
    features, progress = data.features, runtime.progress
    whole = StoredClasses(features, features.val, settings.seed)
    concepts = [
        ReportedConcept(
            concept,
            reading.scorers[concept.phrase],
            reading.reported(concept.phrase, features.table, whole.rows_of(None), models.corpus),
        )
        for concept in possible_names(reading.concepts, data.classes)
    ]
    key = digest(_inputs(data, concepts, models, settings), reading.can_read, survey.key, repr(survey.preprocessing))

    def search() -> Discovery:
        rng, bank, projection = random_stream(settings.seed, "confirm"), None, None
        if models.encoder:
            with progress.stage("project", "Matching the classifier's features to words"):
                projection = cached_projection(runtime, models.encoder, features, data.halves.sampled, data.sample)
            texts = _captions(runtime, models.vlm, features, features.val, settings) if reading.can_read else []
            bank = models.phrase_bank(data.task.classes, texts)
        by_class = propose_subgroups(runtime, whole, projection, bank, data.classes, models.vlm, settings)
        if models.vlm:
            models.vlm.release()
        words = None
        if bank and projection:
            can_read = reading.can_read and bool(bank.vocabulary or bank.corpus or bank.quoted)
            words = Words(
                data.sample,
                data.halves.sampled_in_second,
                bank if can_read else PhraseBank(bank.classes, bank.encoder, ()),
                ScorerFitter(data.sample, projection),
                models.llm,
                partial(looks_of, runtime, data, survey.preprocessing),
                partial(with_members, runtime, data, whole, models),
                can_read,
                settings.confirm.false_discovery_rate,
            )
        val = Val(whole, data.classes, settings, words, concepts)
        if settings.discover.finder != "ladder":
            found = by_baseline(runtime, data, val, rng)
            return Discovery(key, found.causes, found.others, projection=projection)
        with progress.stage("propose", "Listing possible causes"):
            proposals = propose(val)
        if models.llm:
            models.llm.release()
        with progress.stage("confirm", "Testing what goes with errors"):
            subgroups = [*propose_kinds(val), *(subgroup for divided in by_class for subgroup in divided.slices)]
            found = find_causes(
                val, Candidates(select_effects(val, proposals, rng), subgroups, survey.confounders), rng
            )
        suggestions = dict.fromkeys(phrase.suggestion for phrase in proposals if isinstance(phrase, SuggestedPhrase))
        undivided = {divided.label: divided.problem for divided in by_class if divided.problem}
        return Discovery(key, found.causes, found.others, tuple(suggestions), undivided, projection, easy=found.easy)

    return replace(Stage(runtime.out.stages, "causes", Discovery, key).load_or(search), untested=survey.untested)


def _inputs(data: TaskData, concepts: Sequence[ReportedConcept], models: AuxiliaryModels, settings: Settings) -> str:
    features, corpus = data.features, models.corpus
    table, val = features.table, features.val
    return digest(
        (
            REVISION,
            SUBGROUPS_REVISION,
            repr(THRESHOLDS),
            [source.__module__ for source in SOURCES],
            vocabulary(),
            nouns(),
        ),
        (features.key, data.classes, tuple(vars(features.head).values()), val, table.labels[val], table.groups_of(val)),
        [(name, values[val]) for name, values in table.columns.items()],
        (data.halves.first, data.halves.sampled, data.sample.embeddings),
        (corpus.sentences, corpus.is_clinical, corpus.concepts, models.may_quote, settings.corpus.captions),
        [(repr(found.concept), found.reported, features.scored[found.scorer.key][val]) for found in concepts],
        [model and model.fingerprint for model in (models.encoder, models.llm, models.vlm)],
        (settings.seed, settings.discover, settings.subgroups, settings.confirm),
    )


def _captions(
    runtime: Runtime, vlm: CachedLanguageModel | None, features: FeatureSet, rows: Ints, settings: Settings
) -> list[str]:
    """A VLM's captions of some of these rows. The errors have no say in which, so the captions need no split."""
    if vlm is None or not settings.corpus.captions:
        return []
    table, rng, texts = features.table, random_stream(settings.seed, "captions"), list[str]()
    chosen = rows[uniform_sample(table.labels[rows], settings.corpus.captions, rng)]
    progress = runtime.progress
    with progress.stage("caption", "Captioning a sample"), vlm.counting(progress, len(chosen), "images"):
        for at in chunks(len(chosen), _CAPTIONS_AT_ONCE):
            texts += captions(vlm, map(table.image, chosen[at]))
    return [text for text in texts if text]
