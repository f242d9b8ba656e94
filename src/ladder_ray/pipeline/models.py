"""Stage: choose the encoder, the language models and the surrogates for the hardware that the audit runs on."""

from pathlib import Path

from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.corpus import Corpus
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.language import choose_language_model
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.surrogate import load_surrogate
from ladder_ray.pipeline.records import AuxiliaryModels

# The defaults at full effort. They are Apache-licensed and not gated, and each fits a GPU of 24 GB.
_GPU_LLM, _GPU_VLM = "Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-VL-4B-Instruct"
_FEWEST_UNSEEN = 40  # val images that are new to the encoder, without which it is of no use


def choose_models(
    runtime: Runtime, data: Data, table: Table, classifier: Classifier, corpus: Corpus, settings: Settings
) -> AuxiliaryModels:
    """First checks that every worker can reach the images and the models that are local folders."""
    cluster, names = runtime.cluster, [settings.encoder.model, *(settings.surrogates or ())]
    names += [one.named for one in (settings.llm, settings.vlm) if not one.endpoint]
    folders = {f"the model {name}": Location.of(name) for name in names if name and Path(name).is_dir()}
    cluster.require(runtime.out, {**table.sample_file, **folders}, runtime.progress)
    light = not cluster.gpus if settings.effort == "auto" else settings.effort == "light"
    encoder = LazyEncoder(settings.encoder, runtime.progress, light=light) if settings.encoder.model else None
    record = encoder.record if encoder else None
    seen = table.ids[record.has_seen(table, data.patients(table.rows.tolist()))] if record else table.ids[:0]
    if len(seen) and len(set(table.ids[~table.is_test]) - set(seen)) < _FEWEST_UNSEEN:
        encoder = None
    # Without an encoder, nothing that a language model said could be checked. With reports, concepts take its place.
    wanted = encoder and not (light or encoder.record or corpus.concepts)
    llm, vlm = (
        choose_language_model(chosen, default if wanted else None, cluster, runtime.out.stages)
        for chosen, default in ((settings.llm, _GPU_LLM), (settings.vlm, _GPU_VLM))
    )
    surrogates = {}
    if settings.surrogates and settings.subgroups.enabled and settings.discover.finder == "ladder":
        side = max(classifier.network.preprocessing.input_size[1:]) if light else None  # no more than it sees
        surrogates = {name: load_surrogate(name, settings.subgroups.resolution, side) for name in settings.surrogates}
    may_quote = settings.corpus.send_reports or not (corpus.is_clinical and settings.llm.endpoint)
    return AuxiliaryModels(encoder, corpus, llm, vlm, surrogates, light, may_quote, frozenset(seen))
