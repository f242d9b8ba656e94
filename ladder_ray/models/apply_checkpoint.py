"""A checkpoint put into an architecture, once all that it records is seen to agree with that architecture."""

import copy
from typing import NamedTuple

import timm
import torch
import torchvision
from torch import nn

from ladder_ray.core.errors import InputError
from ladder_ray.models.architecture import Form, Loaded
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.layers import part_of
from ladder_ray.models.outputs import ACTIVATIONS, close, find_output
from ladder_ray.models.preprocessing import Preprocessing

_ACTIVATION = ("activation", "act", "act_fn")
_AFTER_THE_HEAD = ("softmax", "logsoftmax", "sigmoid", "none", "identity", "linear", "")
_OWN_CODE = "Build the model yourself with python:MODULE:NAME or, if the entry has no effect, save the weights alone."


class Applied(NamedTuple):
    notes: tuple[str, ...]  # what to tell the user
    sigmoid: bool  # whether the checkpoint shows that one followed the last layer


@torch.no_grad()
def apply_checkpoint(
    checkpoint: Checkpoint, loaded: Loaded, preprocessing: Preprocessing, prefix: str | None
) -> Applied:
    """Set the module's weights, with any temperature folded into its last layer."""
    module, is_own_code = loaded.module, loaded.architecture.library == "python"
    if not is_own_code:
        _check_arguments(checkpoint, loaded)
    temperature = checkpoint.load_into(module, preprocessing, prefix).temperature
    if temperature == 1 and not is_own_code:
        _refuse_unapplied_scale(checkpoint)
    if temperature != 1:
        head, readout, _ = find_output(module, preprocessing)
        if readout:
            raise InputError(f'{checkpoint.file} has a "temperature", and the model has no one last layer to take it.')
        for values in module.get_submodule(head).parameters():
            values /= temperature
    sigmoid = "sigmoid" in (str(name).lower() for name in checkpoint.metadata().named(*_ACTIVATION).values())
    if len(saved := checkpoint.modules()) == 1:
        sigmoid = _saved_form(checkpoint, saved[0], module, preprocessing) == "sigmoid"
    note = f"The logits are divided by the checkpoint's temperature, {temperature:.4g}."
    return Applied((note,) if temperature != 1 else (), sigmoid)


def _check_arguments(checkpoint: Checkpoint, loaded: Loaded) -> None:
    """Two architectures can have the same keys and shapes, and differ in a stride or an activation."""
    metadata, requested = checkpoint.metadata(), loaded.architecture.name
    names = {path: one.rpartition("/")[2].partition(".")[0].lower() for path, one in metadata.architectures.items()}
    known = {path: one for path, one in names.items() if timm.is_model(one) or one in torchvision.models.list_models()}
    if known and requested not in known.values() and loaded.architecture.library != "transformers":
        path, name = next(iter(known.items()))
        raise InputError(
            f"{checkpoint.file} says that it is a {name} ({path}), not a {requested}. Give that as the model."
        )
    layers = {type(one).__name__.lower() for one in loaded.module.modules()}
    for path, one in metadata.named(*_ACTIVATION).items():
        if isinstance(one, str) and one.lower().replace("_", "") not in (*layers, *_AFTER_THE_HEAD):
            raise InputError(f"{checkpoint.file} records {path}={one}, and {requested} has no such layer. {_OWN_CODE}")


def _refuse_unapplied_scale(checkpoint: Checkpoint) -> None:
    """Among the arguments, a temperature may be that of the output or only that of a loss."""
    metadata = checkpoint.metadata()
    for path in metadata.named("temperature", "logit_scale"):
        if metadata.number(path) not in (None, 1):
            raise InputError(f"{checkpoint.file} records {path}, which may scale its logits. {_OWN_CODE}")


def _saved_form(checkpoint: Checkpoint, saved: nn.Module, module: nn.Module, preprocessing: Preprocessing) -> Form:
    """A pickled or TorchScript module has code of its own, which may do what no key shows."""
    inputs = preprocessing.cpu_inputs(preprocessing.trial_images())
    theirs, ours = (_scores(one.eval()(inputs.clone())) for one in (copy.deepcopy(saved).float(), module))
    if not (forms := [form for form, activation in ACTIVATIONS if close(theirs, activation(ours), 1e-3)]):
        raise InputError(
            f"The module in {checkpoint.file} gives other outputs than the architecture does with its weights. "
            "Load it yourself, and hand it over from Python or with python:MODULE:NAME."
        )
    return forms[0]


def _scores(output: object) -> torch.Tensor:
    key = None if isinstance(output, torch.Tensor) else 0 if isinstance(output, tuple | list) else "logits"
    scores = part_of(output, key)
    return scores.reshape(len(scores), -1)
