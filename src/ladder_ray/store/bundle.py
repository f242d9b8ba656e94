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

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.rules import Observed, Rule
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.store.findings import Record
from ladder_ray.store.formats import BUNDLE_FORMAT, read_decoding, read_record

_LIKELIEST = 10  # a class that is further down an image's answers is not one that it could be of
_HEAD_TENSORS = ("weight", "bias", "router_weight", "router_bias")
_FileName = Annotated[str, Field(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]


@dataclass(frozen=True)
class KnownSlice:
    id: str
    name: str
    label: int | None
    rule: Rule
    taken_for: tuple[int, ...] = ()  # the classes that its errors on val were given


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
                [(known.name, known.label, *vars(known.rule).values()) for known in one.slices],
            )
            for one in self.outputs
        ]
        return digest(self.backbone and self.backbone.fingerprint, self.decoding.key, parts)

    def slices_of(self, observed: Observed, predicted: Ints, probabilities: Floats) -> list[list[str]]:
        """For each image, the names of the weak slices that it would be in if it were of their class.

        A slice's errors are the images that were taken for another class, so the answer does not decide. Among many
        classes, only those that the image could be of are tried. `probabilities` is (n, classes).
        """
        names: list[list[str]] = [[] for _ in predicted]
        bar = np.sort(probabilities, axis=1)[:, -_LIKELIEST:][:, 0]
        for known in self.slices:
            rows = np.arange(len(predicted))
            if known.label is not None:
                rows = rows[(probabilities[:, known.label] >= bar) | np.isin(predicted, known.taken_for)]
            for at in rows[known.rule.holds(observed.take(rows))] if len(rows) else ():
                names[at].append(known.name)
        return [list(dict.fromkeys(some)) for some in names]  # two sources may find one slice

    def causes_of(self, observed: Observed, slices: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
        """For each image, the ids of the causes whose attribute it has. `slices` is from `slices_of`."""
        having = [
            one.rule.holds(observed) if one.rule else [not set(one.slices).isdisjoint(own) for own in slices]
            for one in self.causes
        ]
        return [
            tuple(one.id for one, has in zip(self.causes, having, strict=True) if has[at]) for at in range(len(slices))
        ]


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
    taken_for: tuple[str, ...] = ()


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

    format: Literal[1, 2, 3] = 2  # 3 if it has `others`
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
        format=3 if bundle.others else 2,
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
        if rule is None or rule.needs not in ("features", "pixels"):
            return None
        arrays = {name: rule.weight, f"{name}.bias": rule.bias}
        tensors.update({key: values for key, values in arrays.items() if values is not None})
        return _Rule.model_validate(vars(rule))

    for known in bundle.slices:
        if rule := stored(known.rule, f"slice.{known.id}"):
            class_name = None if known.label is None else bundle.classes[known.label]
            taken_for = [bundle.classes[label] for label in known.taken_for]
            slices.append(
                _Slice(**dict(rule), id=known.id, name=known.name, class_name=class_name, taken_for=taken_for)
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
    named = {name for one in stored.slices for name in (one.class_name, *one.taken_for)}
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
    return KnownSlice(stored.id, stored.name, label, rule, tuple(map(classes.index, stored.taken_for)))


def _checksum(manifest: str | bytes) -> str:
    return hashlib.sha256(json.dumps(json.loads(manifest) | {"checksum": None}, sort_keys=True).encode()).hexdigest()


def _name(kind: str, content: bytes) -> str:
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _read(file: Location) -> bytes:
    content = file.read() if file.is_file() else b""
    if _name(file.name.partition("-")[0], content) != file.name:
        raise InputError(f"The bundle is damaged: {file} is missing, or is not the file that was written.")
    return content
