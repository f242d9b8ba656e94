"""A user's checkpoint: where in it an architecture's weights lie, and how to put others in their place."""

import argparse
import io
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.models.network import first_convolution, layers_in_use, reshape
from ladder_ray.models.view import View

_DEEPEST = 3  # dictionaries within dictionaries
_NO_LAYER = re.compile(
    r"loss|criterion|metric|(^|[._])(acc|accuracy|auc|auroc|f1|optimizer)[._]|\.(mean|std)$", re.IGNORECASE
)
_SCALAR = np.float64().__reduce__()[0]
# Training scripts save their arguments and their best score beside the weights. These build data and run nothing.
_HARMLESS: list[Any] = [argparse.Namespace, np.dtype, _SCALAR, (_SCALAR, "numpy.core.multiarray.scalar")]
_HARMLESS += [type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int32, np.int64)]


@dataclass(frozen=True)
class Checkpoint:
    file: Location
    whole: Any  # all that the file holds
    tensors: Mapping[str, Tensor]  # by their whole path in it, such as "state_dict.net.conv1.weight"
    homes: Mapping[str, str]  # the path of the dictionary that each is in

    @classmethod
    def read(cls, file: Location, *, trust_pickle: bool) -> Self:
        if not file.is_file():
            raise InputError(f"The checkpoint {file} does not exist.")
        try:
            if file.name.endswith(".safetensors"):
                whole = safetensors.torch.load(file.read())
            else:
                with torch.serialization.safe_globals(_HARMLESS):
                    whole = torch.load(io.BytesIO(file.read()), "cpu", weights_only=not trust_pickle)
        except Exception as error:  # torch, pickle and safetensors raise many kinds
            if isinstance(error, pickle.UnpicklingError) and not trust_pickle:
                raise InputError(
                    f"{file} is not a checkpoint of weights alone, and loading the rest could run any code. If you "
                    "trust where it came from, set model.trust_pickle=true."
                ) from error
            raise InputError(f"{file} cannot be read as a checkpoint: {first_line(error)}") from error
        if not (found := list(_tensors(whole, "", _DEEPEST))):
            raise InputError(f"{file} holds no weights.")
        return cls(file, whole, {key: values for key, values, _ in found}, {key: home for key, _, home in found})

    def load_into(self, module: nn.Module, view: View, prefix: str | None) -> dict[str, str]:
        """Every weight is set, or it is refused. Returns the checkpoint's key for each of the module's."""
        prefix, scope = self._find(module, prefix)
        keys = {key.removeprefix(prefix): key for key in scope if key.startswith(prefix)}
        first = first_convolution(module)
        if f"{first}.weight" in keys and self.tensors[keys[f"{first}.weight"]].shape[1:2] == (1,):
            reshape(module, str(first), {own: self.tensors[key] for own, key in keys.items()})
            if view.input_size[0] != 1:
                raise InputError(f"{self.file} takes grey images. Give preprocess.mean and std one number each.")
        head = layers_in_use(module.eval(), view.input_size)[-1]
        width = module.get_parameter(f"{head}.weight").shape[1]
        if f"{head}.weight" not in keys:
            keys |= self._head_apart(module, head, width, scope, keys)
        if self.tensors[keys[f"{head}.weight"]].shape[1:2] == (width,):
            reshape(module, head, {own: self.tensors[key] for own, key in keys.items()})
        wanted = module.state_dict()
        for own, values in wanted.items():
            if own not in keys and not own.endswith("num_batches_tracked"):
                raise self._misfit(f'it has no "{prefix}{own}"')
            if own in keys and (shape := self.tensors[keys[own]].shape) != values.shape:
                raise self._misfit(f'"{keys[own]}" is {list(shape)} in it, and {list(values.shape)} in the model')
        keys = {own: key for own, key in keys.items() if own in wanted}
        self._refuse_spare_layers(module, keys, prefix, scope)
        module.load_state_dict(wanted | {own: self.tensors[key] for own, key in keys.items()})
        return keys

    def last_layer(self, width: int, prefix: str | None) -> tuple[Floats, Floats]:
        """The weight and bias of the one linear layer that takes `width` features, for an audit of features alone."""
        layers = [
            key.removesuffix("weight")
            for key, values in self.tensors.items()
            if key.rpartition(".")[2] == "weight" and values.shape[1:] == (width,)
        ]
        chosen = [one for one in layers if prefix is None or f".{prefix.strip('.')}." in f".{one}"]
        if len(chosen) != 1:
            found = f"It has {_quoted(layers[:8])}: choose with model.prefix" if layers else "It has none"
            raise InputError(f"{self.file} must hold one linear layer that takes the {width} features. {found}.")
        weight = self.tensors[f"{chosen[0]}weight"].detach()
        if not weight.is_floating_point():
            raise InputError(f'{self.file}: "{chosen[0]}weight" is {weight.dtype}. It must not be quantised.')
        later = [key for key, one in self.tensors.items() if one.shape[1:] == (len(weight),) and key.endswith("weight")]
        if prefix is None and len(weight) != width and later:
            raise InputError(
                f'{self.file}: "{chosen[0]}weight" takes the {width} features, but may not be the last layer, since '
                f'"{later[0]}" could follow it. If it is the last, name it with model.prefix. If not, give logits.'
            )
        weight = weight.float()
        bias = self.tensors.get(f"{chosen[0]}bias", torch.zeros(len(weight))).detach().float()
        if bias.shape != weight.shape[:1] or not (weight.isfinite().all() and bias.isfinite().all()):
            raise InputError(f'{self.file}: "{chosen[0]}weight" and its bias differ in length, or are not finite.')
        return weight.numpy(), bias.numpy()

    @torch.no_grad()
    def rewritten(self, weights: Mapping[str, Tensor]) -> bytes:
        """The same file with other values under these keys, and under any that is a copy of one."""
        changed = [key for key, new in weights.items() if not torch.equal(self.tensors[key].to(new), new)]
        copies = {
            name: key for key in changed for name in self.tensors if name not in weights and self._same(name, key)
        }
        for name, key in {**copies, **{key: key for key in changed}}.items():
            self.tensors[name].copy_(weights[key])
        if self.file.name.endswith(".safetensors"):
            return safetensors.torch.save(self.whole, {"format": "pt"})
        torch.save(self.whole, buffer := io.BytesIO())
        return buffer.getvalue()

    def _find(self, module: nn.Module, stated: str | None) -> tuple[str, list[str]]:
        """What is before the module's keys, such as "state_dict.module.", and all the keys that are of that model."""
        own, counts = set(module.state_dict()), Counter[str]()
        for key in self.tensors:
            starts = [0, *(at + 1 for at, letter in enumerate(key) if letter == ".")]
            counts.update(key[:start] for start in starts if key[start:] in own)
        if not counts:
            raise self._misfit(f'its keys are such as "{max(self.tensors, key=len)}", not "{min(own)}"')
        whole = [prefix for prefix, count in counts.items() if count >= max(counts.values()) - 2]  # all but a head
        chosen = sorted(whole, key=lambda prefix: -counts[prefix])
        if stated is not None:
            part = stated.strip(".")
            exact = [prefix for prefix in chosen if prefix.strip(".") == part]
            if not (chosen := exact or [prefix for prefix in chosen if f".{part}." in f".{prefix}"]):
                raise InputError(
                    f'model.prefix: {self.file} has no such model under "{stated}", only {_quoted(whole)}.'
                )
        best = chosen[0]
        rivals = [
            one
            for one in whole
            if not all(
                self._same(best + key, one + key)
                for key in own
                if best + key in self.tensors and one + key in self.tensors
            )
        ]
        if set(rivals) & set(chosen):
            raise InputError(f"{self.file} holds several such models: {_quoted(chosen)}. Choose with model.prefix.")
        home = self.homes[next(best + key for key in sorted(own) if best + key in self.tensors)]
        others = tuple(_branch(rival, best) for rival in rivals)
        nearer = tuple(other for other in others if other.startswith(best))
        scope = [key for key in self.tensors if self.homes[key] == home]
        return best, [key for key in scope if not key.startswith(nearer if key.startswith(best) else others)]

    def _head_apart(
        self, module: nn.Module, head: str, width: int, scope: list[str], keys: Mapping[str, str]
    ) -> dict[str, str]:
        """The last layer, where training put one of its own in the architecture's place."""
        used = {keys[own] for own in module.state_dict() if own in keys}
        fitting = [key for key in scope if key.endswith(".weight") and self.tensors[key].shape[1:] == (width,)]
        found = [key for key in fitting if not any(self._same(key, one) for one in used)]
        if not found or not all(self._same(found[0], other) for other in found):
            raise self._misfit(f'it has no "{head}.weight", and not one other last layer for {width} features')
        parts = {f"{head}.{part}": found[0].removesuffix("weight") + part for part in ("weight", "bias")}
        return {own: key for own, key in parts.items() if key in self.tensors}

    def _refuse_spare_layers(self, module: nn.Module, keys: Mapping[str, str], prefix: str, scope: list[str]) -> None:
        """A deeper network has all of a shallower one's keys. A loss's weights or a wrapper's own counts do no harm."""
        used, parts = set(keys.values()), tuple(f"{prefix}{name}." for name, _ in module.named_children())
        for key in scope:
            name = key.removeprefix(self.homes[key])
            is_layer = "." in name and self.tensors[key].is_floating_point() and not _NO_LAYER.search(name)
            if (
                (is_layer or key.startswith(parts))
                and key not in used
                and not any(self._same(key, one) for one in used)
            ):
                raise self._misfit(
                    f'the model has no place for "{key}". For layers of your own, use python:MODULE:NAME'
                )

    def _same(self, one: str, other: str) -> bool:
        return one == other or torch.equal(self.tensors[one], self.tensors[other])

    def _misfit(self, why: str) -> InputError:
        return InputError(f"The checkpoint {self.file} does not fit the architecture: {why}.")


def _tensors(part: object, path: str, depth: int) -> Iterator[tuple[str, Tensor, str]]:
    """Each one's whole path, itself, and the path of its dictionary."""
    part = part.state_dict() if isinstance(part, nn.Module) else part
    for key, value in part.items() if isinstance(part, Mapping) and depth else ():
        if isinstance(value, Tensor):
            yield f"{path}{key}", value, path
        elif isinstance(key, str):
            yield from _tensors(value, f"{path}{key}.", depth - 1)


def _branch(prefix: str, other: str) -> str:
    """The shortest start of one prefix that is no start of the other: "teacher." of "teacher.net." """
    starts = (prefix[: at + 1] for at, letter in enumerate(prefix) if letter == ".")
    return next((start for start in starts if not other.startswith(start)), prefix)


def _quoted(prefixes: list[str]) -> str:
    return ", ".join(f'"{prefix or "."}"' for prefix in prefixes)
