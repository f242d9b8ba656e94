"""A user's checkpoint: where in it an architecture's weights lie, and how to put others in their place."""

import io
import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError, first_line, some
from ladder_ray.core.location import Location
from ladder_ray.models.checkpoint_metadata import Metadata, metadata_entries
from ladder_ray.models.layers import first_convolution, layers_in_use, layers_like_head, reshape
from ladder_ray.models.paths import is_onnx
from ladder_ray.models.plain_data import load_plain_data, other_types
from ladder_ray.models.preprocessing import Preprocessing

_DEEPEST = 3  # dictionaries within dictionaries
_OF_TRAINING = re.compile(
    r"loss|criterion|metric|(^|[._])(acc\d?|accuracy|auc|auroc|f1|optimizer|best|epoch|step|lr)($|[._])"
    r"|(^|\.)(pos|class)_weights?$",
    re.IGNORECASE,
)
# Outside the model's own dictionary a checkpoint holds all sorts of things. These would act on its output.
_OF_THE_OUTPUT = re.compile(
    r"calib|platt|temperature|prototype|(^|[._])(logits?_(scale|bias|adjust\w*)|head|classifier|fc|lora_?[ab]?)($|[._])",
    re.IGNORECASE,
)
_NORMALISATION = re.compile(r"(?:^|[._])(mean|std)$")
# A block's name, and what torch.compile, DataParallel, FSDP and activation checkpointing put after it in a key.
_WRAPPED = re.compile(r"([^.]+)(?:\.(?:_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module))+(?=\.)")


@dataclass(frozen=True)
class LoadedKeys:
    """Where a module's weights were in a checkpoint."""

    keys: Mapping[str, str]  # the checkpoint's key for each of the module's
    temperature: float  # by which the checkpoint divides the logits


@dataclass(frozen=True)
class Checkpoint:
    file: Location
    whole: Any  # all that the file holds
    tensors: Mapping[str, Tensor]  # by their whole path in it, such as "state_dict.net.conv1.weight"
    parents: Mapping[str, str]  # the path of the dictionary that each is in

    @classmethod
    def read(cls, file: Location, *, trust_pickle: bool) -> Self:
        if not file.is_file():
            raise InputError(f"The checkpoint {file} does not exist.")
        if is_onnx(str(file)):
            raise InputError(
                f"{file} is an ONNX file, which holds a whole model. Give it as --model, with no checkpoint."
            )
        content = file.read()
        if _is_torchscript(content) and not trust_pickle:
            raise InputError(
                f"{file} is a TorchScript file, which runs code as it loads. If you trust where it came from, set "
                "model.trust_pickle=true."
            )
        try:
            if file.name.endswith(".safetensors"):
                whole = safetensors.torch.load(content)
            elif trust_pickle:
                with warnings.catch_warnings(action="ignore"):
                    whole = torch.load(io.BytesIO(content), "cpu", weights_only=False)
            else:
                whole = load_plain_data(content)
        except Exception as error:  # torch, pickle and safetensors raise many kinds
            if isinstance(error, pickle.UnpicklingError) and not trust_pickle:
                held = f" It holds {some(names, 4)}." if (names := other_types(content)) else ""
                raise InputError(
                    f"{file} is not a checkpoint of weights alone, and loading the rest could run any code.{held} If "
                    "you trust where it came from, set model.trust_pickle=true."
                ) from error
            raise InputError(f"{file} cannot be read as a checkpoint: {first_line(error)}") from error
        if not (found := list(_tensors(whole, "", _DEEPEST))):
            raise InputError(f"{file} holds no weights.")
        return cls(file, whole, {key: values for key, values, _ in found}, {key: home for key, _, home in found})

    def metadata(self, module: nn.Module | None = None) -> Metadata:
        """Given the module, also the mean and std of a wrapper that normalised the images for it."""
        own = tuple(module.state_dict()) if module is not None else None
        buffers = {
            f"weights.{found[1]}": values.flatten().tolist()
            for key, values in self.tensors.items()
            if own is not None and (found := _normalises(key, values)) and not key.endswith(own)
        }
        return Metadata(buffers | dict(metadata_entries(self.whole)))

    def load_into(self, module: nn.Module, preprocessing: Preprocessing, stated: str | None) -> LoadedKeys:
        """Every weight is set and every tensor of the model is accounted for, or it is refused."""
        layers = [(name.rpartition(".")[2], layer) for name, layer in module.named_modules()]
        blocks = {name for name, _ in layers} - {name for name, layer in layers if hasattr(layer, "module")}

        def unwrapped(key: str) -> str:
            return _WRAPPED.sub(lambda found: found[1] if found[1] in blocks else found[0], key)

        saved_as = {unwrapped(key): key for key in self.tensors}
        if len(saved_as) < len(self.tensors):  # it holds a block both in its wrapper and outside it
            return self._load_into(module, preprocessing, stated)
        tensors = {key: self.tensors[saved] for key, saved in saved_as.items()}
        parents = {key: unwrapped(self.parents[saved]) for key, saved in saved_as.items()}
        plain = replace(self, tensors=tensors, parents=parents)
        loaded = plain._load_into(module, preprocessing, stated and unwrapped(f"{stated}.")[:-1])
        return replace(loaded, keys={own: saved_as[key] for own, key in loaded.keys.items()})

    def _load_into(self, module: nn.Module, preprocessing: Preprocessing, stated: str | None) -> LoadedKeys:
        prefix, scope = self._find(module, stated)
        keys = {key.removeprefix(prefix): key for key in scope if key.startswith(prefix)}
        first = first_convolution(module)
        channels = self.tensors[keys[f"{first}.weight"]].shape[1:2] if f"{first}.weight" in keys else ()
        own_weight: Any = first and module.get_submodule(first).weight
        if channels in ((1,), (4,)) and channels != own_weight.shape[1:2]:
            reshape(module, str(first), {own: self.tensors[key] for own, key in keys.items()})
            if channels == (4,) and preprocessing.input_size[0] != 4:
                raise InputError(f"{self.file} takes four channels. Give preprocess.mean and std four numbers each.")
        if channels == (1,) and preprocessing.input_size[0] != 1:
            raise InputError(f"{self.file} takes grey images. Give preprocess.mean and std one number each.")
        for head in layers_in_use(module.eval(), preprocessing.input_size)[-1:]:
            weight: Any = module.get_submodule(head).weight
            if f"{head}.weight" not in keys and f"{head}.weight" in module.state_dict():
                keys |= self._head_apart(module, head, weight.shape[1], scope, keys)
            for layer in layers_like_head(module, head):
                if f"{layer}.weight" in keys and self.tensors[keys[f"{layer}.weight"]].shape[1:2] == weight.shape[1:2]:
                    reshape(module, layer, {own: self.tensors[key] for own, key in keys.items()})
        wanted = module.state_dict()
        for own, values in wanted.items():
            if own not in keys and not own.endswith("num_batches_tracked"):
                raise self._misfit(f'it has no "{prefix}{own}"')
            if own in keys and (shape := self.tensors[keys[own]].shape) != values.shape:
                raise self._misfit(f'"{keys[own]}" is {list(shape)} in it, and {list(values.shape)} in the model')
        keys = {own: key for own, key in keys.items() if own in wanted}
        temperature = self._temperature(self._spare(module, keys, prefix, scope, elsewhere=stated is None))
        module.load_state_dict(wanted | {own: self.tensors[key] for own, key in keys.items()})
        return LoadedKeys(keys, temperature)

    def modules(self) -> list[nn.Module]:
        """The whole modules that it holds, each with a forward pass of its own."""
        parts = self.whole.values() if isinstance(self.whole, Mapping) else [self.whole]
        return [one for one in parts if isinstance(one, nn.Module)]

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
        others = [name for name in self.tensors if name not in weights]
        copies = {name: key for key in changed for name in others if self._same(name, key)}
        for name, key in (copies | {key: key for key in changed}).items():
            self.tensors[name].copy_(weights[key])
        if self.file.name.endswith(".safetensors"):
            return safetensors.torch.save(self.whole, {"format": "pt"})
        save: Any = torch.jit.save if isinstance(self.whole, torch.jit.ScriptModule) else torch.save
        save(self.whole, buffer := io.BytesIO())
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
        present = [key for key in own if best + key in self.tensors]
        rivals = [
            one
            for one in whole
            if not all(self._same(best + key, one + key) for key in present if one + key in self.tensors)
        ]
        if set(rivals) & set(chosen):
            raise InputError(f"{self.file} holds several such models: {_quoted(chosen)}. Choose with model.prefix.")
        home = self.parents[best + min(present)]
        others = tuple(_branch(rival, best) for rival in rivals)
        nearer = tuple(other for other in others if other.startswith(best))
        scope = [key for key in self.tensors if self.parents[key] == home]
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

    def _spare(
        self, module: nn.Module, keys: Mapping[str, str], prefix: str, scope: list[str], *, elsewhere: bool
    ) -> list[str]:
        """The keys that the module has no place for, and that may change the output.

        A deeper network has all of a shallower one's keys. A loss's weights or a wrapper's own counts do no harm.
        """
        used, parts = set(keys.values()), tuple(f"{prefix}{name}." for name, _ in module.named_children())
        normalised, home = self.metadata(module).normalisation, self.parents[scope[0]]

        def matters(key: str) -> bool:
            values, name = self.tensors[key], key.removeprefix(home)
            is_count = not values.is_floating_point() and values.numel() == 1
            is_harmless = is_count or _OF_TRAINING.search(name) or (normalised and _normalises(key, values))
            is_layer = key.endswith("weight") and values.ndim > 1  # ArcFace's head is often called metric_fc
            return key.startswith(parts) or is_layer or not is_harmless

        others = [key for key, place in self.parents.items() if place != home and _OF_THE_OUTPUT.search(key)]
        # A dictionary with the architecture's own keys is another model, which `_find` has dealt with.
        models = {self.parents[key] for key in self.tensors if key.endswith(max(keys, key=len))}
        beside = [key for key in others if self.parents[key] not in models and (elsewhere or not self.parents[key])]
        return [
            key
            for key in (*scope, *beside)
            if key not in used and matters(key)
            if key.endswith("temperature") or not any(self._same(key, one) for one in used)
        ]

    def _temperature(self, unexpected: list[str]) -> float:
        """One positive number named `temperature` divides the logits. No other spare key has a known meaning."""
        found = self.metadata().number("temperature")
        for key in unexpected:
            values = self.tensors[key]
            if key.rpartition(".")[2] != "temperature" or values.numel() != 1 or found not in (None, values.item()):
                raise self._misfit(
                    f'the model has no place for "{key}". For layers of your own, use python:MODULE:NAME'
                )
            found = values.item()
        if found is not None and not 0 < found < np.inf:
            raise self._misfit(f'its "temperature" is {found:g}, by which no logit can be divided')
        return found or 1.0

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


def _is_torchscript(content: bytes) -> bool:
    try:
        return any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(io.BytesIO(content)).namelist())
    except zipfile.BadZipFile:
        return False


def _normalises(key: str, values: Tensor) -> re.Match[str] | None:
    """Whether a tensor is the mean or the std of the images, and which."""
    is_other = values.numel() not in (1, 3, 4) or "running_" in key or _OF_TRAINING.search(key)
    return None if is_other else _NORMALISATION.search(key)


def _branch(prefix: str, other: str) -> str:
    """The shortest start of one prefix that is no start of the other: "teacher." of "teacher.net." """
    starts = (prefix[: at + 1] for at, letter in enumerate(prefix) if letter == ".")
    return next((start for start in starts if not other.startswith(start)), prefix)


def _quoted(prefixes: list[str]) -> str:
    return ", ".join(f'"{prefix or "."}"' for prefix in prefixes)
