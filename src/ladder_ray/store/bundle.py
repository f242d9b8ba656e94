"""The repaired model as a folder of safetensors and JSON.

Tensor files are named for their content and `bundle.json` is written last, so a reader never sees half a bundle.
"""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field
from torch import nn

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.rules import Observed, Rule
from ladder_ray.data.vectors import Given
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.view import View
from ladder_ray.store.findings import Record
from ladder_ray.store.formats import read_record

FORMAT = 1
_HEAD_TENSORS = ("weight", "bias", "router_weight", "router_bias")
_FileName = Annotated[str, Field(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]


@dataclass(frozen=True)
class KnownSlice:
    id: str
    name: str
    label: int | None
    rule: Rule


@dataclass(frozen=True)
class Bundle:
    backbone: Backbone | None
    classes: tuple[str, ...]
    heads: Heads
    method: str
    slices: tuple[KnownSlice, ...]
    output: int | None = None  # where the classes stand for one of the backbone's logits, which
    given: Given | None = None  # in place of a backbone

    @property
    def fingerprint(self) -> str:
        rules = [(known.name, known.label, *vars(known.rule).values()) for known in self.slices]
        return digest(
            self.backbone and self.backbone.fingerprint, self.classes, tuple(vars(self.heads).values()), rules
        )

    def slices_of(self, observed: Observed, predicted: Ints) -> list[list[str]]:
        """For each image, the names of the weak slices that it falls in, taking its predicted class as its class."""
        names: list[list[str]] = [[] for _ in predicted]
        for known in self.slices:
            rows = np.arange(len(predicted)) if known.label is None else np.flatnonzero(predicted == known.label)
            for at in rows[known.rule.holds(observed.take(rows))] if len(rows) else ():
                names[at].append(known.name)
        return [list(dict.fromkeys(some)) for some in names]  # two sources may find one slice


class _Slice(Record):
    id: str
    name: str
    class_name: str | None = Field(alias="class")
    needs: Literal["features", "pixels"]
    threshold: float
    key: str
    sign: int
    cell: int | None = None


class _Backbone(Record):
    architecture: Architecture
    weights: _FileName


class _Manifest(Record):
    format: Literal[1] = 1
    classes: tuple[str, ...]
    method: str
    backbone: _Backbone | None
    preprocessing: View | None
    given: Given | None = None
    output: int | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    heads: _FileName
    slices: tuple[_Slice, ...]


def write_bundle(bundle: Bundle, folder: Location) -> None:
    """Only slices that are linear in the features, or measured from the pixels, are kept."""
    tensors, slices, backbone = {name: getattr(bundle.heads, name) for name in _HEAD_TENSORS}, [], bundle.backbone
    for known in bundle.slices:
        rule, class_name = known.rule, None if known.label is None else bundle.classes[known.label]
        if rule.needs in ("features", "pixels"):
            fields = {name: getattr(rule, name) for name in ("needs", "threshold", "key", "sign", "cell")}
            slices.append(_Slice.model_validate({"id": known.id, "name": known.name, "class": class_name, **fields}))
            arrays = {f"slice.{known.id}": rule.weight, f"slice.{known.id}.bias": rule.bias}
            tensors.update({name: values for name, values in arrays.items() if values is not None})
    heads = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in tensors.items()})
    manifest = _Manifest(
        classes=bundle.classes,
        method=bundle.method,
        backbone=backbone
        and _Backbone(architecture=backbone.architecture, weights=_write(folder, "backbone", backbone.weights)),
        preprocessing=backbone and backbone.view,
        given=bundle.given,
        output=bundle.output,
        threshold=bundle.heads.threshold,
        heads=_write(folder, "heads", heads),
        slices=tuple(slices),
    )
    (folder / "bundle.json").write(manifest.model_dump_json(indent=2).encode() + b"\n")
    for name in set(folder.files()) - {manifest.heads, manifest.backbone and manifest.backbone.weights}:
        if name.startswith(("heads-", "backbone-")):
            (folder / name).remove()


def read_bundle(folder: Location, code: nn.Module | str | None = None) -> Bundle:
    """Open a bundle, or the one in a run. `code` is the user's, for a backbone that needs it."""
    place = next((place for place in (folder, folder / "model") if (place / "bundle.json").is_file()), None)
    if place is None:
        raise InputError(f"{folder} is not a bundle: it has no bundle.json. A run keeps its bundle in model/.")
    manifest = read_record(place / "bundle.json", _Manifest, FORMAT)
    tensors = safetensors.numpy.load(_read(place / manifest.heads))
    heads = Heads(
        tensors["weight"], tensors["bias"], tensors["router_weight"], tensors["router_bias"], manifest.threshold
    )
    if heads.bias.shape[1] != len(manifest.classes) or any(
        one.class_name not in (None, *manifest.classes) for one in manifest.slices
    ):
        raise InputError(f"{place / 'bundle.json'} is damaged: its classes do not match its heads and slices.")
    slices = tuple(
        KnownSlice(
            one.id,
            one.name,
            None if one.class_name is None else manifest.classes.index(one.class_name),
            Rule(
                *(one.needs, one.threshold, tensors.get(f"slice.{one.id}"), one.key, one.sign),
                bias=tensors.get(f"slice.{one.id}.bias"),
                cell=one.cell,
            ),
        )
        for one in manifest.slices
    )
    blank = Observed(np.zeros((1, heads.weight.shape[2])), by_name(np.zeros((1, MEASURES))))
    for known in slices:
        try:
            known.rule.holds(blank)
        except (AssertionError, LookupError, ValueError) as error:
            raise InputError(f"The bundle is damaged: the rule of slice {known.id} cannot be applied.") from error
    stored, view = manifest.backbone, manifest.preprocessing
    backbone = Backbone(stored.architecture, view, _read(place / stored.weights), code) if stored and view else None
    if not (backbone or manifest.given):
        raise InputError(f"{place / 'bundle.json'} is damaged: it has no backbone, or no preprocessing.")
    return Bundle(backbone, manifest.classes, heads, manifest.method, slices, manifest.output, manifest.given)


def _name(kind: str, content: bytes) -> str:
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _write(folder: Location, kind: str, content: bytes) -> str:
    file = folder / _name(kind, content)
    file.write(content)
    return file.name


def _read(file: Location) -> bytes:
    content = file.read() if file.is_file() else b""
    if _name(file.name.partition("-")[0], content) != file.name:
        raise InputError(f"The bundle is damaged: {file} is missing, or is not the file that was written.")
    return content
