"""Stage: choose the encoder, the language models and the surrogates for the hardware that the audit runs on."""

from collections.abc import Iterator
from dataclasses import replace

from ladder_ray.auditing.foreign_run import require_audited_inputs
from ladder_ray.auditing.records import AuxiliaryModels, Model
from ladder_ray.core.settings import Settings
from ladder_ray.data.corpus import Corpus
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.language import choose_language_model
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.worker_check import model_places
from ladder_ray.models.surrogate import load_surrogate
from ladder_ray.run.encoders import MISSING_KEY, Seen
from ladder_ray.run.findings import Skipped
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

# The defaults at full effort. They are Apache-licensed and not gated, and each fits a GPU of 24 GB.
_GPU_LLM, _GPU_VLM = "Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-VL-4B-Instruct"
_FEWEST_UNSEEN = 40  # val images that are new to the encoder, without which it is of no use


def choose_models(
    runtime: Runtime, data: Data, table: Table, model: Model, corpus: Corpus, settings: Settings
) -> AuxiliaryModels:
    """First checks that every worker can reach the images and the models that are folders."""
    if isinstance(runtime.out, RunFolder):
        require_audited_inputs(runtime.out, table, model.classifier)
    cluster, names = runtime.cluster, [settings.encoder.model, *(settings.surrogates or ())]
    names += [one.named for one in (settings.llm, settings.vlm) if not (one.endpoint or one.replies)]
    cluster.require(runtime.out, {**table.sample_file, **model_places(*names)}, runtime.progress)
    light = not cluster.gpus if settings.effort == "auto" else settings.effort == "light"
    encoder = LazyEncoder(settings.encoder, runtime.progress, light=light) if settings.encoder.model else None
    seen, unnamed = table.ids[:0], list[Skipped]()
    if encoder and encoder.record:
        patients = data.patients(table.rows.tolist())
        evidence = encoder.record.seen(table, patients, other_patients=settings.encoder.other_patients)
        seen, unnamed = table.ids[evidence.rows], list(_unnamed(evidence))
        if len(seen) and (~table.is_test & ~evidence.rows).sum() < _FEWEST_UNSEEN:
            encoder = None
            unnamed = [reason.model_copy(update={"what": "Slices and names in words"}) for reason in unnamed]
        if evidence.unchecked.any():  # which is quickly put right, so it is said before the long pass
            runtime.progress.say(MISSING_KEY)
    # Without an encoder, nothing that a language model said could be checked. With reports, concepts take its place.
    wanted = encoder and not (light or encoder.record or corpus.concepts)
    in_driver = settings.ray.extract_on == "driver"
    llm, vlm = (
        choose_language_model(chosen, default if wanted else None, cluster, runtime.out.stages, in_driver=in_driver)
        for chosen, default in ((settings.llm, _GPU_LLM), (settings.vlm, _GPU_VLM))
    )
    surrogates = {}
    if settings.surrogates and settings.subgroups.enabled and settings.discover.finder == "ladder":
        side = max(model.classifier.network.preprocessing.input_size[1:]) if light else None  # no more than it sees
        surrogates = {name: load_surrogate(name, settings.subgroups.resolution, side) for name in settings.surrogates}
    may_quote = _may_quote(runtime, corpus, settings)
    models = AuxiliaryModels(encoder, corpus, llm, vlm, surrogates, light, may_quote, frozenset(seen), tuple(unnamed))
    if encoder and (corpus.is_clinical or encoder.record or not settings.encoder.cache_gb):
        bank = models.phrase_bank(model.tasks[0].classes)
        if bank.vocabulary and settings.encoder.cache_gb:  # Ladder's own phrases are slow to embed, and are no secret
            with runtime.progress.stage("vocabulary", "Reading the vocabulary"):
                replace(bank, corpus=(), quoted=()).embed_all()
        encoder.texts.keep_in(runtime.out.stages)
    return models


def _unnamed(seen: Seen) -> Iterator[Skipped]:
    trained_on = "The encoder was trained on their reports, or their patients'. Train it on the train split alone."
    same_ids = (
        "Their patients have the ids of patients that the encoder was trained on, though none of their images is the "
        "same. If they are other people, set encoder.other_patients=true."
    )
    for rows, why in ((seen.by_image, trained_on), (seen.by_id, same_ids), (seen.unchecked, MISSING_KEY)):
        if rows.any():
            yield Skipped(what=f"Names in words for {rows.sum():,} images", why=why)


def _may_quote(runtime: Runtime, corpus: Corpus, settings: Settings) -> bool:
    """Whether the LLM reads the corpus. No endpoint does without leave, since any text may be about a person."""
    llm = settings.llm
    if not corpus.sentences or not (llm.endpoint or (llm.replies and llm.named)):
        return True
    stage = Stage(runtime.out.stages / "replies", "quoted", bool, llm.served_key if llm.endpoint else llm.replies)
    if llm.endpoint:
        return stage.commit(settings.corpus.send_reports)
    # Nothing is sent, and only the same questions find the run's replies.
    return not corpus.is_clinical if (earlier := stage.load()) is None else earlier
