"""Everything that an audit starts from, read and checked before Ray starts or a file is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import Team
from ladder_ray.core.settings import Settings
from ladder_ray.data.corpus import read_corpus
from ladder_ray.data.table import Table, read_table, read_train_rows
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.train import fit
from ladder_ray.models.classifier import Classifier, load_classifier
from ladder_ray.models.surrogate import Surrogate, load_surrogate
from ladder_ray.pipeline.tools import LazyEncoder, RememberingModel
from ladder_ray.repairs.fisher import adaptable_layers
from ladder_ray.store.runs import RunFolder

_GPU_SURROGATES = ("facebook/dinov2-base",)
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
    llm: RememberingModel | None
    vlm: RememberingModel | None
    cluster: Cluster
    progress: Progress

    @cached_property
    def surrogates(self) -> dict[str, Surrogate]:
        """By name. On a CPU there are none unless the user asks, and they see no more pixels than the classifier."""
        names, settings = self.settings.surrogates, self.settings.subgroups
        if not settings.enabled or names == ():
            return {}
        side = None if self.cluster.gpus else max(self.classifier.backbone.view.input_size[1:])
        names = names or (() if side else _GPU_SURROGATES)
        return {name: load_surrogate(name, settings.resolution, side) for name in names}

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a cached stage does not shift the draws of the next."""
        return np.random.default_rng([self.settings.seed, int(digest(purpose), 16)])

    def fit(self, job: Callable[[Team], T], numbers: int) -> T:
        return fit(self.cluster, job, numbers, self.settings.ray, self.run.stages)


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
        one.model_copy(update={"model": _anchored(one.model)}) if one.model and not one.endpoint else one
        for one in (settings.llm, settings.vlm)
    )
    classifier = load_classifier(model)
    table = read_table(data, classifier.classes, settings.data, settings.seed, classifier.aliases)
    train_table, cluster = None, Cluster.logging_in(run.root)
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
        encoder=LazyEncoder(encoder, lambda: not cluster.gpus, progress) if encoder.model else None,
        llm=RememberingModel(llm, run.stages) if llm.model else None,
        vlm=RememberingModel(vlm, run.stages) if vlm.model else None,
        cluster=cluster,
        progress=progress,
    )


def _anchored(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model
