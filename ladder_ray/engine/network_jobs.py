"""What a Train worker does to a network. These are plain callables: they run, and are tested, without Ray."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, chunks
from ladder_ray.core.classes import Classes
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import LoraSettings
from ladder_ray.data.images import UnreadableImageError, read_image
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.models.backbone import Backbone, weights_of
from ladder_ray.models.descent import Checkpoints, Schedule
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import best_device
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers, fisher_sums
from ladder_ray.repairs.backbone.lora import Adapted, Targets
from ladder_ray.repairs.backbone.training_loop import train_network
from ladder_ray.repairs.baselines.methods import Trainer

_LOADERS_PER_GPU = 6  # processes that decode images for one GPU
_BATCH = 32  # images at a time, where nothing is trained


@dataclass(frozen=True)
class ImageFiles(torch.utils.data.Dataset[Tensor]):
    """A data set whose items are (channels, height, width) bytes, decoded as in extraction."""

    root: Location
    paths: Texts
    preprocessing: Preprocessing
    decoding: Decoding = USUAL_DECODING

    def __getitem__(self, row: int) -> Tensor:
        file = self.root / self.paths[row]
        try:
            return torch.from_numpy(self.preprocessing.cropper()(read_image(file, decoding=self.decoding)))
        except UnreadableImageError as error:
            raise InputError(f"{file} could be read when training began, but not now: {error}") from error

    def batches(self, plan: Iterable[Ints], device: torch.device) -> Iterator[Tensor]:
        for pixels in self.pixels(plan, _loaders(device)):
            yield self.preprocessing.normalise(pixels.numpy(), device)

    def pixels(self, plan: Iterable[Ints], loaders: int) -> Iterable[Tensor]:
        start = "spawn" if loaders and self.root.is_remote else None  # forked, they would share the open connections
        return torch.utils.data.DataLoader(
            self, batch_sampler=map(list, plan), num_workers=loaders, multiprocessing_context=start
        )

    def labelled(self, rows: Ints, labels: Ints, process_group: ProcessGroup) -> Iterator[tuple[Tensor, Tensor]]:
        """This worker's share of `rows`, in batches."""
        mine, device = rows[process_group.rank :: process_group.size], best_device()
        plan = [mine[at] for at in chunks(len(mine), _BATCH)]
        for batch, inputs in zip(plan, self.batches(plan, device), strict=True):
            yield inputs, torch.tensor(labels[batch], device=device)

    def unreadable(self, process_group: ProcessGroup) -> dict[int, str]:
        """Why each unreadable row cannot be read. The workers share the images between them."""
        bad = np.zeros(len(self.paths), np.float32)
        for row in range(process_group.rank, len(bad), process_group.size):
            bad[row] = bool(self._problem(row))
        return {row: self._problem(row) for row in np.flatnonzero(process_group.all_reduce(bad)).tolist()}

    def _problem(self, row: int) -> str:
        try:
            read_image(self.root / self.paths[row], decoding=self.decoding)
        except UnreadableImageError as error:
            return str(error)
        return ""


@dataclass(frozen=True, kw_only=True)
class EditedFiles(ImageFiles):
    """The images with each edit's attribute put in or taken out, so that it says nothing of the class."""

    edits: Sequence[Edit]
    members: Bools  # (edits, n): which images have each attribute
    unedited: Floats  # (n,): the chance that an image is left as it is
    seed: int
    wanted: Bools | None = None  # (edits, n): the side to put each on. If None, it is drawn anew for each batch

    def batches(self, plan: Iterable[Ints], device: torch.device) -> Iterator[Tensor]:
        own, loaded = tee(plan)
        for rows, pixels in zip(own, self.pixels(loaded, _loaders(device)), strict=True):
            rng, edited = np.random.default_rng([self.seed, *rows]), pixels  # so that a resumed training draws the same
            wanted = rng.random((len(self.edits), len(rows))) < 0.5 if self.wanted is None else self.wanted[:, rows]
            for edit, members, sides in zip(self.edits, self.members[:, rows], wanted, strict=True):
                edited = edit.towards(edited, members, sides, rng)
            real = rng.random(len(rows)) < self.unedited[rows]
            yield self.preprocessing.normalise(np.where(real[:, None, None, None], pixels, edited.byte()), device)


def _loaders(device: torch.device) -> int:
    return _LOADERS_PER_GPU if device.type == "cuda" else 0  # on a CPU the network needs the cores


@dataclass(frozen=True)
class Fisher:
    """Computes each layer's Fisher information on each set of rows. -> (sets, layers)"""

    backbone: Backbone
    layers: Sequence[str]
    images: ImageFiles
    labels: Ints
    sets: Sequence[Ints]

    def __call__(self, process_group: ProcessGroup) -> Floats:
        network = self.backbone.hooked().to(best_device())
        batches = (self.images.labelled(rows, self.labels, process_group) for rows in self.sets)
        sums = [fisher_sums(network, self.layers, one) for one in batches]
        return np.asarray(process_group.all_reduce(np.stack(sums)) / [[len(rows)] for rows in self.sets])


@dataclass(frozen=True)
class Lora:
    """Trains the adapters, and returns the merged weights as a safetensors file."""

    backbone: Backbone
    layers: Sequence[Layer]
    images: ImageFiles
    targets: Targets
    settings: LoraSettings
    seed: int
    checkpoints: Checkpoints

    def __call__(self, process_group: ProcessGroup) -> bytes:
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            adapted = _placed(Adapted(self.backbone.hooked(), self.layers, self.targets, self.settings), self.backbone)
        schedule = Schedule(np.arange(len(self.images.paths)), self.settings, self.seed)
        train_network(adapted, adapted.rates(), schedule, self.images, self.checkpoints, process_group)
        return weights_of(adapted.merged())


@dataclass(frozen=True)
class FineTune:
    """Trains the network. Returns its weights as a safetensors file, and how many `val` rows it gets right."""

    backbone: Backbone
    trainer: Trainer
    images: ImageFiles
    val: Ints
    checkpoints: Checkpoints

    def __call__(self, process_group: ProcessGroup) -> tuple[bytes, int]:
        hooked = _placed(self.backbone.hooked(), self.backbone)
        self.trainer.fit(hooked, self.images, self.checkpoints, process_group)
        errors = self.trainer.errors(hooked, self.images, self.val, process_group)
        return weights_of(hooked.network), int((errors == 0).sum())


def check_adaptable(backbone: Backbone, classes: Classes, *, lora: bool) -> None:
    """Refuse a classifier whose backbone cannot be trained."""
    hooked = backbone.hooked()
    if classes.output is not None and len(hooked.head.weight) > 1:
        raise InputError(
            "A new backbone would change what a multi-label model says of its other labels. Repair the head instead."
        )
    if lora and not adaptable_layers(hooked.network, backbone.preprocessing.input_size):
        raise InputError("LoRA needs plain convolutions or linear layers, and the classifier has none.")


def _placed(module: Any, backbone: Backbone) -> Any:
    return module.to(best_device(), memory_format=backbone.architecture.layout)
