"""What the stages of an audit work from."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import Team
from ladder_ray.core.settings import LanguageSettings, Settings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.data.vectors import Given
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.tasks import Tasks
from ladder_ray.engine.train import fit
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.classifier import Classifier
from ladder_ray.models.surrogate import Surrogate, load_surrogate
from ladder_ray.pipeline.given import stored
from ladder_ray.pipeline.splits import IN_TRAIN, LEARNT, train_fingerprints, without_seen
from ladder_ray.pipeline.tools import LazyEncoder, RememberingModel, choose_language_model
from ladder_ray.store.fingerprints import fingerprinted
from ladder_ray.store.runs import RunFolder
from ladder_ray.store.shards import Shards
from ladder_ray.store.unpacked import unpacked

# Apache-licensed and not gated, and each fits a GPU of 24 GB.
_GPU_LLM, _GPU_VLM = "Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-VL-4B-Instruct"
_MANY_FILES = 20_000
T = TypeVar("T")


@dataclass(frozen=True)
class Inputs:
    run: RunFolder
    settings: Settings
    data: Data
    table: Table
    train_table: Table | None  # read only for a repair that changes the backbone
    classifier: Classifier
    handed: Loaded | None  # the classifier as it was handed over in Python
    given: Given | None  # where the data holds the features and logits
    sentences: list[str]  # the user's corpus
    learnt: set[str]  # the fingerprints of the images that the classifier is known to have learnt from
    encoder: LazyEncoder | None
    cluster: Cluster
    progress: Progress
    stored: Shards | None = None  # the given features, once placed

    @property
    def thrifty(self) -> bool:
        return is_thrifty(self.settings, self.cluster)

    @property
    def settled(self) -> Settings:
        """With what the hardware decided written in, so that a repair on other hardware keeps the same findings."""
        settings = self.settings.distrustful()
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
        """By name. At light effort they see no more than the classifier does."""
        names, settings = self.settings.surrogates, self.settings.subgroups
        if not settings.enabled or not names or self.settings.discover.finder != "ladder":
            return {}
        side = max(self.classifier.network.view.input_size[1:]) if self.thrifty else None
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

    def placed(self) -> Self:
        """Once the run is claimed: with a file and a fingerprint for every image, and none that the classifier saw."""
        stages, chosen, table, train, shards = self.run.stages, self.settings.data, self.table, self.train_table, None
        # A cluster's workers read files side by side. On one machine, starting them would cost more than it saves.
        far = not self.cluster.is_local and len(self.data.sheet) >= _MANY_FILES
        files = Tasks(self.cluster if far else None, self.progress)
        if table.packs or far:  # reading every image is long
            self.cluster.require(self.run, {} if table.packs else table.witness, self.progress)
        if self.given:
            (table, shards), files = self._stored(self.given), self.spread(table)
        else:
            table, train = unpacked(table, stages, self.progress), train and unpacked(train, stages, self.progress)
        with self.progress.stage("fingerprint", "Looking for images that are not held out"):
            if not self.given:
                table = fingerprinted(table, stages, files, chosen.bit_depth)
                train = train and fingerprinted(train, stages, files, table.bit_depth)
            if chosen.check_train or train:
                table = without_seen(table, train_fingerprints(self.data, table, self.given, stages, files), IN_TRAIN)
            table = without_seen(table, self.learnt, LEARNT)
        shards = shards and replace(shards, images=table.fingerprints)
        return replace(self, table=table, train_table=train, stored=shards)

    def with_table(self, table: Table) -> Self:
        """The models that have been chosen stay."""
        other = copy.copy(self)
        vars(other)["table"] = table
        return other

    def _stored(self, given: Given) -> tuple[Table, Shards]:
        sheet, spread = self.data.sheet.take(self.table.rows.tolist()), self.spread(self.table)
        if sheet.stretches and spread.cluster:
            self.cluster.require(self.run, {f"the data {self.data.place}": self.data.place}, self.progress)
        with self.progress.stage("extract", "Storing the features"):
            return stored(self.table, given, given.parts(sheet), self.run.stages, spread)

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

    def spread(self, table: Table) -> Tasks:
        """For passes over its features."""
        return Tasks.for_numbers(len(table) * self.classifier.head.weight.shape[2], self.cluster, self.progress)

    def fit(self, job: Callable[[Team], T], numbers: int) -> T:
        return fit(self.cluster, job, numbers, self.settings.ray, self.run.scratch)


def is_thrifty(settings: Settings, cluster: Cluster) -> bool:
    return not cluster.gpus if settings.effort == "auto" else settings.effort == "light"
