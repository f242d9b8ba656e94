"""What a training script recorded beside a checkpoint's weights: its arguments, preprocessing and class names."""

import argparse
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

_Namespace = argparse.Namespace | types.SimpleNamespace
MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]
# The keys under which training scripts nest their settings.
_SECTIONS = {"args", "opt", "hyper_parameters", "hparams", "init_args", "config", "cfg", "meta", "metadata", "model"}
_SECTIONS |= {"model_config", "data", "dataset", "data_config", "preprocess", "preprocessing"}
_SECTIONS |= {"normalize", "normalization"}
_ARCHITECTURE = ("arch", "architecture", "model", "model_name", "backbone")
_POOLING = ("gp", "global_pool", "pool", "pooling", "pool_type")
_LAYER_OPTIONS = ("bn_eps", "output_stride", "act_layer", "norm_layer")
# The weights show these, or they matter only in training.
_NO_ARGUMENTS = ("num_classes", "in_chans", "pretrained", "weights", "checkpoint_path", "progress")
_BY_NAME = ("class_to_idx", "class_to_index", "label2id", "label_to_idx")
_BY_INDEX = ("classes", "class_names", "label_names", "idx_to_class", "id2label", "labels")


@dataclass(frozen=True)
class Metadata:
    values: Mapping[str, Any] = field(default_factory=dict)  # by path, such as "args.gp"

    def named(self, *names: str) -> dict[str, Any]:
        """The entries, by path, that have one of these names."""
        return {path: one for path, one in self.values.items() if path.rpartition(".")[2] in names}

    @property
    def architectures(self) -> dict[str, str]:
        return {path: one for path, one in self.named(*_ARCHITECTURE).items() if isinstance(one, str)}

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that change the output and leave the weights' shapes as they are, under timm's names."""
        found = {path.rpartition(".")[2]: one for path, one in self.named(*_LAYER_OPTIONS).items()}
        for pooling in self.named(*_POOLING).values():
            if isinstance(pooling, str) and pooling:
                found["global_pool"] = "avg" if pooling in ("mean", "average", "gap", "fast") else pooling
        for more in self.named("model_kwargs", "model_args").values():
            found |= more if isinstance(more, Mapping) else {}
        return {name: one for name, one in found.items() if name not in _NO_ARGUMENTS and "drop" not in name}

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of the outputs."""
        by_name = [one for one in self.named(*_BY_NAME).values() if isinstance(one, Mapping)]
        lists: list[Any] = [{str(at): name for name, at in one.items()} for one in by_name]
        of_images = list(self.named("labels").values())  # may be, if its names repeat
        for names in (*lists, *self.named(*_BY_INDEX).values()):
            if isinstance(names, Mapping):
                names = [names.get(at, names.get(str(at))) for at in range(len(names))]
            are_texts = isinstance(names, list | tuple) and all(isinstance(one, str) for one in names)
            if are_texts and len({*names}) > 1 and (len({*names}) == len(names) or names not in of_images):
                return tuple(names)
        return ()

    @property
    def size(self) -> tuple[int, int] | None:
        for one in self.named("input_size", "img_size", "image_size", "crop_size").values():
            if sides := tuple(int(side) for side in _numbers(one)[-2:]):
                return sides[0], sides[-1]
        return None

    @property
    def normalisation(self) -> MeanAndStd | None:
        """The mean and std, for pixels from 0 to 1."""
        starts = ("", "img_", "image_", "pixel_", "norm_")
        entries = (self.named(*(start + name for start in starts)).values() for name in ("mean", "std"))
        mean, std = (next(map(_numbers, values), ()) for values in entries)
        if len(mean) not in (1, 3, 4) or len(std) != len(mean) or min(std) <= 0:
            return None
        full = 255 if max(*mean, *std) > 10 else 1
        return tuple(round(one / full, 6) for one in mean), tuple(round(one / full, 6) for one in std)

    def number(self, *paths: str) -> float | None:
        """The first of these whole paths that holds one number."""
        return next((found[0] for path in paths if len(found := _numbers(self.values.get(path))) == 1), None)


def metadata_entries(part: object, path: str = "") -> Iterator[tuple[str, Any]]:
    part = vars(part) if isinstance(part, _Namespace) else part
    for key, value in part.items() if isinstance(part, Mapping) else ():
        if key in _SECTIONS and isinstance(value, Mapping | _Namespace):
            yield from metadata_entries(value, f"{path}{key}.")
        elif value is not None and not isinstance(value, Tensor):
            yield f"{path}{key}", value.tolist() if isinstance(value, np.ndarray) else value


def _numbers(value: object) -> tuple[float, ...]:
    values: Any = value if isinstance(value, list | tuple) else [value]
    return tuple(map(float, values)) if all(isinstance(one, int | float | np.number) for one in values) else ()
