"""A repaired model written as ONNX, or back into the form that the classifier came in."""

import io
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from scipy.special import logit
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.hub import model_file
from ladder_ray.models.loading import explained, located
from ladder_ray.models.onnx import write_onnx
from ladder_ray.models.onnx_classifier.files import write_with_head
from ladder_ray.models.preprocessing import image_processor
from ladder_ray.run import training_record
from ladder_ray.run.bundle import Bundle, BundledTask, read_bundle
from ladder_ray.run.command_results import Exported
from ladder_ray.run.models import timm_config
from ladder_ray.run.runs import RunFolder

_TORCH_FILES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pth.tar")
_ENDING = re.compile(r"\.(?!v\d$)[a-z]+\d?$", re.IGNORECASE)  # of a file, as opposed to "model.v2" or "run-0.5"
_OR_ONNX = "Export it as ONNX, with a name that ends in .onnx, or use the bundle."


def write_export(run: RunFolder, out: Location, settings: Settings, code: nn.Module | str | None) -> Exported:
    _require_vacant(out)
    _require_vacant(training_record.beside(out))
    exported = _write_model(run, out, settings, code)
    if (record := training_record.record_of(run.bundle)).is_file():
        training_record.record_of(out).write(record.read())
    return exported


def _write_model(run: RunFolder, out: Location, settings: Settings, code: nn.Module | str | None) -> Exported:
    findings, bundle = run.read_findings(), read_bundle(run.bundle, code)
    came_as_onnx = bundle.backbone and bundle.backbone.architecture.library == "onnx"
    as_onnx = out.name.lower().endswith(".onnx")
    if came_as_onnx and not as_onnx:
        raise InputError("The classifier came as ONNX, and so does its repair. Give --out a name that ends in .onnx.")
    if as_onnx and not came_as_onnx:
        _write_onnx(out, bundle)
        return Exported(path=str(out), form="onnx", threshold=None)
    if bundle.backbone and bundle.backbone.architecture.readout and not came_as_onnx:
        raise InputError(
            f"The model's output is not that of one last linear layer, so no layer can take the repair. {_OR_ONNX}"
        )
    if routed := [one for one in bundle.tasks if len(one.heads.bias) > 1]:
        raise InputError(
            f"The repair ({routed[0].method}) has {len(routed[0].heads.bias)} heads, and a model has room for one. "
            f"For one head, first run: ladder repair {run.root} --method auto --set repair.experts=0. {_OR_ONNX}"
        )
    threshold = findings.threshold.original if findings.threshold else None
    own = {one.name: one.threshold.original for one in findings.outputs if one.threshold}
    # An output that was not audited still has its original threshold.
    layers = [
        _last_layer(one, own.get(one.classes[1], one.heads.threshold) if own else threshold) for one in bundle.tasks
    ]
    weight, bias = map(np.concatenate, zip(*layers, strict=True))
    backbone, source = bundle.backbone, run.resolve(findings.models.classifier or "")

    def done(form: Any) -> Exported:
        return Exported(path=str(out), form=form, threshold=threshold)

    if backbone is None or backbone.architecture.library == "zero-shot":
        if bundle.precomputed:  # so that it reads the table's logits as they are
            weight[:, bundle.precomputed.features :] *= bundle.precomputed.scale
        _write_state(out, {"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return done("head")
    weights = _with_head(backbone, weight, bias, _rows(bundle))
    if came_as_onnx:
        weight, bias = (weights[f"{backbone.architecture.head}.{part}"].numpy() for part in ("weight", "bias"))
        _write_with_data(out, partial(write_with_head, backbone, weight, bias, bundle.decoding))
        return done("onnx")
    if settings.model.checkpoint:
        _write_checkpoint(out, backbone, weights, settings)
        return done("checkpoint")
    is_a_file = _ENDING.search(out.name) and not out.is_folder()
    if is_a_file or source == str(run.classifier) or backbone.architecture.library in ("torchvision", "python"):
        _write_state(out, weights)
        return done("state dict")
    if backbone.architecture.library == "timm":
        count = len(weights[f"{backbone.architecture.head}.weight"])
        config = _own_config(source) or timm_config(backbone, _label_names(bundle, count))
        (out / "model.safetensors").write(safetensors.torch.save(weights))
        (out / "config.json").write(config)
    else:
        _write_transformers(out, backbone, weights)
    return done(backbone.architecture.library)


def _rows(bundle: Bundle) -> list[int] | slice:
    """Which rows of the model's last layer the bundle's heads stand for."""
    return [head.output for head in bundle.tasks if head.output is not None] or slice(None)


def _output_names(bundle: Bundle) -> list[str]:
    return [one.classes[1] for one in bundle.tasks] if bundle.is_multi_label else []


def _label_names(bundle: Bundle, count: int) -> Sequence[str]:
    """A name for each of the model's `count` outputs, which is blank for one that was never trained."""
    if bundle.tasks[0].output is None:
        return bundle.tasks[0].classes
    names = {head.output: head.classes[1] for head in bundle.tasks}
    return [names.get(at, "") for at in range(count)] if bundle.is_multi_label else []


def _require_vacant(place: Location) -> None:
    if not place.is_vacant():
        raise InputError(f"{place} exists already. Give --out a new place.")


def _write_onnx(out: Location, bundle: Bundle) -> None:
    if bundle.backbone is None:
        raise InputError("This run was made from features alone, so it has no network to write as ONNX.")
    heads, classes = [one.heads for one in bundle.tasks], _output_names(bundle) or bundle.tasks[0].classes
    _write_with_data(out, partial(write_onnx, bundle.backbone, heads, classes, decoding=bundle.decoding))


def _write_with_data(out: Location, write: Callable[[Path], None]) -> None:
    """`write` makes a file on this machine, and perhaps one of external data beside it."""
    with tempfile.TemporaryDirectory(prefix="ladder-export-") as folder:
        write(Path(folder, out.name))
        _copy(Path(folder), out.parent, out.name)


def _copy(folder: Path, out: Location, last: str) -> None:
    """The file that a library opens first is written last, so that it never loads half a model."""
    files = sorted(folder.iterdir(), key=lambda one: one.name == last)
    for file in files:
        _require_vacant(out / file.name)
    for file in files:
        (out / file.name).write(file.read_bytes())


def _last_layer(task: BundledTask, threshold: float | None) -> tuple[Floats, Floats]:
    """The user's code has its threshold written in, so the bias moves until that one gives the repair's answers."""
    weight, bias = task.heads.weight[0].astype(np.float64), task.heads.bias[0].astype(np.float64)
    if threshold:
        bias[1] += logit(threshold) - task.heads.cutoff
    if task.output is not None:
        weight, bias = np.diff(weight, axis=0), np.diff(bias)
    return weight.astype(np.float32), bias.astype(np.float32)


def _with_head(backbone: Backbone, weight: Floats, bias: Floats, rows: list[int] | slice) -> dict[str, Tensor]:
    """Of a multi-label model, the other labels' rows stay as they were."""
    weights, head = safetensors.torch.load(backbone.weights), backbone.architecture.head
    weights[f"{head}.weight"][rows] = torch.tensor(weight).view_as(weights[f"{head}.weight"][rows])
    if f"{head}.bias" in weights:
        weights[f"{head}.bias"][rows] = torch.tensor(bias)
    elif bias.any():
        raise InputError(f'The repair has a bias, and the model\'s last layer, "{head}", has none. {_OR_ONNX}')
    return weights


def _write_state(out: Location, weights: dict[str, Tensor]) -> None:
    if out.name.endswith(".safetensors"):
        return out.write(safetensors.torch.save(weights))
    if not out.name.endswith(_TORCH_FILES):
        raise InputError(
            f"{out.name} names no format that this model can be written in. Give --out a name that ends in "
            ".safetensors, .pt or .onnx. A timm or transformers model also takes a folder's name, with no ending."
        )
    torch.save(weights, buffer := io.BytesIO())
    return out.write(buffer.getvalue())


def _write_checkpoint(out: Location, backbone: Backbone, weights: Mapping[str, Tensor], settings: Settings) -> None:
    checkpoint = Checkpoint.read(Location.of(str(settings.model.checkpoint)), trust_pickle=settings.model.trust_pickle)
    own_ending = Path(checkpoint.file.name).suffix
    if Path(out.name).suffix != own_ending and (own_ending == ".safetensors" or not out.name.endswith(_TORCH_FILES)):
        raise InputError(
            f"The export is a file like {checkpoint.file.name}. Give --out a name with the same ending, or with .onnx."
        )
    with explained(str(checkpoint.file)):
        placed = checkpoint.load_into(backbone.module(), backbone.preprocessing, settings.model.prefix)
    # The file keeps its temperature, which the bundle's last layer has folded in.
    head = [own for own in weights if own.rpartition(".")[0] == backbone.architecture.head]
    weights = {**weights, **{own: weights[own] * placed.temperature for own in head}}
    out.write(checkpoint.rewritten({key: weights[own] for own, key in placed.keys.items()}))


def _own_config(source: str) -> bytes | None:
    """The classifier's own, if it is still to be had, since it may hold more than a bundle does."""
    try:
        with located(source) as (_, name):
            return model_file(name, "config.json").read_bytes() if "/" in name else None
    except (InputError, OSError, ValueError):
        return None


def _write_transformers(out: Location, backbone: Backbone, weights: Mapping[str, Tensor]) -> None:
    module = backbone.module()
    module.load_state_dict(weights)
    with tempfile.TemporaryDirectory(prefix="ladder-export-") as folder:
        module.save_pretrained(folder)
        if backbone.preprocessing.processor:
            image_processor(backbone.preprocessing.processor).save_pretrained(folder)
        _copy(Path(folder), out, "config.json")
