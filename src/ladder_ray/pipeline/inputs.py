"""Everything that an audit starts from, read and checked before Ray starts or a file is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import Team
from ladder_ray.core.settings import LanguageSettings, Settings
from ladder_ray.data.corpus import read_corpus
from ladder_ray.data.table import Table, read_table, read_train_rows
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.train import fit
from ladder_ray.models.classifier import Classifier, load_classifier
from ladder_ray.models.language import language_model
from ladder_ray.models.surrogate import Surrogate, load_surrogate
from ladder_ray.pipeline.tools import LazyEncoder, RememberingModel, choose_language_model
from ladder_ray.repairs.fisher import adaptable_layers
from ladder_ray.store.runs import RunFolder

_GPU_SURROGATES = ("facebook/dinov2-base",)
# Apache-licensed and not gated, and each fits a GPU of 24 GB.
_GPU_LLM, _GPU_VLM = "Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-VL-4B-Instruct"
T = TypeVar("T")


@dataclass(frozen=True)
class Inputs:
    run: RunFolder
    settings: Settings
    data: Location
    table: Table
    train_table: Table | None  # read only for a repair that changes the backbone
    classifier: Classifier
    sentences: list[str]  # the user's corpus
    encoder: LazyEncoder | None
    cluster: Cluster
    progress: Progress

    @property
    def thrifty(self) -> bool:
        return _is_thrifty(self.settings, self.cluster)

    @property
    def settled(self) -> Settings:
        """With what the hardware decided written in, so that a repair on other hardware keeps the same findings."""
        settings = self.settings
        return settings.model_copy(
            update={
                "effort": "light" if self.thrifty else "full",
                "llm": settings.llm.model_copy(update={"model": self.llm and self.llm.name}),
                "vlm": settings.vlm.model_copy(update={"model": self.vlm and self.vlm.name}),
                "ray": settings.ray.model_copy(update={"gpus": None}),
            }
        )

    @cached_property
    def surrogates(self) -> dict[str, Surrogate]:
        """By name. At light effort there are none unless the user asks, and they see no more than the classifier."""
        names, settings = self.settings.surrogates, self.settings.subgroups
        if not settings.enabled or names == ():
            return {}
        side = max(self.classifier.backbone.view.input_size[1:]) if self.thrifty else None
        names = names or (() if side else _GPU_SURROGATES)
        return {name: load_surrogate(name, settings.resolution, side) for name in names}

    @cached_property
    def llm(self) -> RememberingModel | None:
        return self._language_model(self.settings.llm, _GPU_LLM)

    @cached_property
    def vlm(self) -> RememberingModel | None:
        return self._language_model(self.settings.vlm, _GPU_VLM)

    def _language_model(self, settings: LanguageSettings, default: str) -> RememberingModel | None:
        """Without an encoder, nothing that it said could be checked."""
        wanted = self.encoder and not self.thrifty
        return choose_language_model(settings, default if wanted else None, self.cluster, self.run.stages)

    def prepare(self) -> None:
        """What depends on the cluster, checked before the long work."""
        settings = self.settings
        models = [settings.encoder.model, *(settings.surrogates or ())]
        models += [one.named for one in (settings.llm, settings.vlm) if not one.endpoint]
        folders = {f"the model {name}": Location.of(name) for name in models if name and Path(name).is_dir()}
        self.cluster.require(self.run, {**self.table.witness, **folders}, self.progress)
        _ = self.llm, self.vlm

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a cached stage does not shift the draws of the next."""
        return np.random.default_rng([self.settings.seed, int(digest(purpose), 16)])

    def fit(self, job: Callable[[Team], T], numbers: int) -> T:
        return fit(self.cluster, job, numbers, self.settings.ray, self.run.scratch)


def gather(data: Location, model: str, run: RunFolder, settings: Settings, progress: Progress) -> Inputs:
    corpus = settings.corpus
    sentences = read_corpus(Location.of(corpus.file), corpus.column) if corpus.file else []
    if corpus.file:  # a later `ladder repair` may be run from another folder
        corpus = corpus.model_copy(update={"file": str(Location.of(corpus.file))})
    encoder = settings.encoder.model_copy(
        update={"model": settings.encoder.model and _anchored(settings.encoder.model)}
    )
    surrogates = settings.surrogates and tuple(map(_anchored, settings.surrogates))
    llm, vlm = (
        one.model_copy(update={"model": _anchored(one.named)}) if one.named and not one.endpoint else one
        for one in (settings.llm, settings.vlm)
    )
    for named in (one for one in (llm, vlm) if one.named):
        language_model(named).check()
    classifier = load_classifier(model)
    table = read_table(data, classifier.classes, settings.data, settings.seed, classifier.aliases)
    train_table, cluster = None, Cluster(run.log, settings.ray.gpus)
    if settings.repair.method == "lora":
        if not adaptable_layers(classifier.backbone.module(), classifier.backbone.view.input_size):
            raise InputError(f"LoRA needs plain convolutions or linear layers, and the model {model} has none.")
        train_table = read_train_rows(data, classifier.classes, settings.data, classifier.aliases)
    anchored = {"corpus": corpus, "encoder": encoder, "llm": llm, "vlm": vlm, "surrogates": surrogates}
    return Inputs(
        run=run,
        settings=settings.model_copy(update=anchored),
        data=data,
        table=table,
        train_table=train_table,
        classifier=classifier,
        sentences=sentences,
        encoder=LazyEncoder(encoder, partial(_is_thrifty, settings, cluster), progress) if encoder.model else None,
        cluster=cluster,
        progress=progress,
    )


def _is_thrifty(settings: Settings, cluster: Cluster) -> bool:
    return not cluster.gpus if settings.effort == "auto" else settings.effort == "light"


def _anchored(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model
