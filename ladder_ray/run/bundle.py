"""The repaired model as a folder of safetensors and JSON.

Tensor files are named for their content and `bundle.json` is written last, so a reader never sees half a bundle.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, Field
from torch import nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.flags import KnownSlice
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.rules import Observed, Rule
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.findings import Record
from ladder_ray.run.formats import BUNDLE_FORMAT, read_decoding, read_record

_HEAD_TENSORS = ("weight", "bias", "router_weight", "router_bias")
_FileName = Annotated[str, Field(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]


@dataclass(frozen=True)
class KnownCause:
    id: str
    name: str
    rule: Rule | None  # of its attribute. A cause that is made of subgroups has none
    slices: tuple[str, ...]  # the names of those subgroups


@dataclass(frozen=True)
class Bundle:
    backbone: Backbone | None
    classes: tuple[str, ...]
    heads: Heads
    method: str
    slices: tuple[KnownSlice, ...]
    output: int | None = None  # where the classes stand for one of the backbone's logits, which
    precomputed: Precomputed | None = None  # in place of a backbone
    decoding: Decoding = USUAL_DECODING
    others: tuple["Bundle", ...] = ()  # a multi-label model's further outputs, on the same backbone
    causes: tuple[KnownCause, ...] = ()

    @property
    def outputs(self) -> tuple["Bundle", ...]:
        return (self, *self.others)

    def names_of(self, output: "Bundle", slices: Iterable[str]) -> list[str]:
        """Slices of two outputs may have one name, so in a multi-label model each starts with its output's."""
        return [f"{output.classes[1]}: {name}" if self.others else name for name in slices]

    @property
    def fingerprint(self) -> str:
        parts = [
            (
                one.classes,
                tuple(vars(one.heads).values()),
                [(known.name, known.label, known.doubtful, *vars(known.rule).values()) for known in one.slices],
            )
            for one in self.outputs
        ]
        return digest(self.backbone and self.backbone.fingerprint, self.decoding.key, parts)

    def slices_of(self, observed: Observed) -> list[list[tuple[str, bool]]]:
        """For each image, the names of the weak slices that it may well be in, each with whether it is flagged."""
        found: list[list[tuple[str, bool]]] = [[] for _ in observed.features]
        if not self.slices:
            return found
        probabilities = self.heads.leanings(observed.features)
        for known in self.slices:
            chances = known.chances(probabilities)
            rows, in_doubt = np.flatnonzero(chances >= known.doubtful[0]), known.in_doubt(chances)
            for row in rows[known.rule.holds(observed.take(rows))] if len(rows) else ():
                found[row].append((known.name, bool(in_doubt[row])))
        return found

    def causes_of(self, observed: Observed, slices: Sequence[Sequence[tuple[str, bool]]]) -> list[tuple[str, ...]]:
        """For each image, the ids of the causes whose attribute it has. `slices` is from `slices_of`."""
        having = [
            one.rule.holds(observed) if one.rule else [any(name in one.slices for name, _ in own) for own in slices]
            for one in self.causes
        ]
        return [
            tuple(one.id for one, has in zip(self.causes, having, strict=True) if has[at]) for at in range(len(slices))
        ]


def can_store(rule: Rule) -> bool:
    """A bundle has only its own features and the pixels to go by."""
    return rule.needs in ("features", "pixels")


class _Rule(Record):
    needs: Literal["features", "pixels"]
    threshold: float
    key: str
    sign: int
    cell: int | None = None


class _Slice(_Rule):
    id: str
    name: str
    class_name: str | None = Field(alias="class")
    doubtful: tuple[float, float] = (0.02, 1)  # formats before 4 have none, so only a remote class is passed over


class _Cause(Record):
    id: str
    name: str
    rule: _Rule | None
    slices: tuple[str, ...]


class _Backbone(Record):
    architecture: Architecture
    weights: _FileName


class _Output(Record):
    classes: tuple[str, ...]
    method: str
    output: int | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    heads: _FileName
    slices: tuple[_Slice, ...]
    causes: tuple[_Cause, ...] = ()


class _Manifest(_Output):
    """The fields of the `Decoding` stand beside these."""

    model_config = ConfigDict(extra="allow")

    format: Literal[1, 2, 3, 4] = 2
    backbone: _Backbone | None
    preprocessing: Preprocessing | None
    given: Precomputed | None = None
    others: tuple[_Output, ...] = ()
    checksum: str | None = None  # of the other fields


def write_bundle(bundle: Bundle, folder: Location) -> None:
    """Into a new folder. A run's bundle is replaced with its other results."""
    for name, content in bundle_files(bundle).items():
        (folder / name).write(content)


def bundle_files(bundle: Bundle) -> dict[str, bytes]:
    """By name, in the order to write them."""
    backbone, stored = bundle.backbone, list(map(_stored, bundle.outputs))
    network = backbone and _Backbone(architecture=backbone.architecture, weights=_name("backbone", backbone.weights))
    manifest = _Manifest(
        **dict(stored[0][0]),
        format=BUNDLE_FORMAT,
        backbone=network,
        preprocessing=backbone and backbone.preprocessing,
        given=bundle.precomputed,
        **asdict(bundle.decoding),
        others=tuple(output for output, _ in stored[1:]),
    )
    manifest = manifest.model_copy(update={"checksum": _checksum(manifest.model_dump_json())})
    files = {network.weights: backbone.weights} if network and backbone else {}
    files |= {output.heads: heads for output, heads in stored}
    return {**files, "bundle.json": manifest.model_dump_json(indent=2).encode() + b"\n"}


def _stored(bundle: Bundle) -> tuple[_Output, bytes]:
    """One output's record and its tensors. It keeps the slices that need only linear features or the pixels."""
    tensors, slices = {name: getattr(bundle.heads, name) for name in _HEAD_TENSORS}, []

    def stored(rule: Rule | None, name: str) -> _Rule | None:
        if rule is None or not can_store(rule):
            return None
        arrays = {name: rule.weight, f"{name}.bias": rule.bias}
        tensors.update({key: values for key, values in arrays.items() if values is not None})
        return _Rule.model_validate(vars(rule))

    for known in bundle.slices:
        if rule := stored(known.rule, f"slice.{known.id}"):
            class_name = None if known.label is None else bundle.classes[known.label]
            slices.append(
                _Slice(**dict(rule), id=known.id, name=known.name, class_name=class_name, doubtful=known.doubtful)
            )
    listed = (_Cause(**vars(one) | {"rule": stored(one.rule, f"cause.{one.id}")}) for one in bundle.causes)
    causes = [one for one in listed if one.rule or set(one.slices) & {known.name for known in slices}]
    heads = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in tensors.items()})
    own = {"classes": bundle.classes, "method": bundle.method, "output": bundle.output, "causes": causes}
    return _Output(**own, threshold=bundle.heads.threshold, heads=_name("heads", heads), slices=slices), heads


def read_bundle(folder: Location, code: nn.Module | str | None = None) -> Bundle:
    """Open a bundle, or the one in a run. `code` is the user's, for a backbone that needs it."""
    place = next((place for place in (folder, folder / "model") if (place / "bundle.json").is_file()), None)
    if place is None:
        raise InputError(f"{folder} is not a bundle: it has no bundle.json. A run keeps its bundle in model/.")
    manifest = read_record(place / "bundle.json", _Manifest, BUNDLE_FORMAT)
    if manifest.checksum not in (None, _checksum((place / "bundle.json").read())):
        raise InputError(f"The bundle is damaged: {place / 'bundle.json'} is not the file that was written.")
    outputs, backbone = [_read_output(one, place) for one in (manifest, *manifest.others)], None
    if (stored := manifest.backbone) and manifest.preprocessing:
        backbone = Backbone(stored.architecture, manifest.preprocessing, _read(place / stored.weights), code)
    if not (backbone or manifest.given):
        raise InputError(f"{place / 'bundle.json'} is damaged: it has no backbone, or no preprocessing.")
    decoding = read_decoding(place / "bundle.json")
    first, *others = (replace(one, backbone=backbone, precomputed=manifest.given, decoding=decoding) for one in outputs)
    return replace(first, others=tuple(others))


def _read_output(stored: _Output, place: Location) -> Bundle:
    """As yet with no backbone."""
    tensors = safetensors.numpy.load(_read(place / stored.heads))
    weight, bias, router_weight, router_bias = (tensors[name] for name in _HEAD_TENSORS)
    heads = Heads(weight, bias, router_weight, router_bias, stored.threshold)
    named = {one.class_name for one in stored.slices}
    if bias.shape[1] != len(stored.classes) or named - {None, *stored.classes}:
        raise InputError(f"{place / 'bundle.json'} is damaged: its classes do not match its heads and slices.")
    slices = tuple(_known_slice(one, stored.classes, tensors) for one in stored.slices)
    blank = Observed(np.zeros((1, weight.shape[2])), by_name(np.zeros((1, MEASURES))))
    causes = tuple(
        KnownCause(one.id, one.name, _rule(one.rule, f"cause.{one.id}", tensors) if one.rule else None, one.slices)
        for one in stored.causes
    )
    for key, rule in (*((f"slice {one.id}", one.rule) for one in slices), *((one.id, one.rule) for one in causes)):
        try:
            _ = rule and rule.holds(blank)
        except (AssertionError, LookupError, ValueError) as error:
            raise InputError(f"The bundle is damaged: the rule of {key} cannot be applied.") from error
    return Bundle(None, stored.classes, heads, stored.method, slices, stored.output, causes=causes)


def _rule(stored: _Rule, name: str, tensors: dict[str, Floats]) -> Rule:
    weight, bias = tensors.get(name), tensors.get(f"{name}.bias")
    return Rule(stored.needs, stored.threshold, weight, stored.key, stored.sign, bias=bias, cell=stored.cell)


def _known_slice(stored: _Slice, classes: tuple[str, ...], tensors: dict[str, Floats]) -> KnownSlice:
    rule = _rule(stored, f"slice.{stored.id}", tensors)
    label = None if stored.class_name is None else classes.index(stored.class_name)
    return KnownSlice(stored.id, stored.name, label, rule, stored.doubtful)


def _checksum(manifest: str | bytes) -> str:
    return hashlib.sha256(json.dumps(json.loads(manifest) | {"checksum": None}, sort_keys=True).encode()).hexdigest()


def _name(kind: str, content: bytes) -> str:
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _read(file: Location) -> bytes:
    content = file.read() if file.is_file() else b""
    if _name(file.name.partition("-")[0], content) != file.name:
        raise InputError(f"The bundle is damaged: {file} is missing, or is not the file that was written.")
    return content
