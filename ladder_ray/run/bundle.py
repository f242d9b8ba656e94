"""The repaired model as a folder of safetensors and JSON.

Tensor files are named for their content and `bundle.json` is written last, so a reader never sees half a bundle.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, Field
from torch import nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.flags import AbstentionRule, KnownSlice
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.scorers import Cell, Linear, Measure, Observed, Partition, Scorer
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run import migrate
from ladder_ray.run.findings import Record
from ladder_ray.run.formats import BUNDLE_FORMAT, read_decoding, read_record

_HEAD_TENSORS = ("weight", "bias", "router_weight", "router_bias")
_FileName = Annotated[str, Field(pattern=r"^[a-z]+-[0-9a-f]{16}\.safetensors$")]


@dataclass(frozen=True)
class KnownCause:
    id: str
    name: str
    scorer: Scorer | None  # of its attribute. A cause that is made of subgroups has none
    slices: tuple[str, ...]  # the names of those subgroups


@dataclass(frozen=True)
class BundledTask:
    classes: tuple[str, ...]
    heads: Heads
    method: str
    output: int | None = None  # where the classes stand for one of the backbone's logits, which
    slices: tuple[KnownSlice, ...] = ()
    causes: tuple[KnownCause, ...] = ()
    abstain: AbstentionRule | None = None

    def slices_of(self, observed: Observed) -> list[list[tuple[str, bool]]]:
        """For each image, the names of the weak slices that it may well be in, each with whether it is flagged."""
        found: list[list[tuple[str, bool]]] = [[] for _ in observed.features]
        if not self.slices:
            return found
        probabilities = self.heads.leanings(observed.features)
        for known in self.slices:
            chances = known.chances(probabilities)
            rows, in_doubt = np.flatnonzero(chances >= known.doubtful[0]), known.in_doubt(chances)
            for row in rows[known.scorer.holds(observed.take(rows))] if len(rows) else ():
                found[row].append((known.name, bool(in_doubt[row])))
        return found

    def causes_of(self, observed: Observed, slices: Sequence[Sequence[tuple[str, bool]]]) -> list[tuple[str, ...]]:
        """For each image, the ids of the causes whose attribute it has. `slices` is from `slices_of`."""
        having = [
            one.scorer.holds(observed) if one.scorer else [any(name in one.slices for name, _ in own) for own in slices]
            for one in self.causes
        ]
        return [
            tuple(one.id for one, has in zip(self.causes, having, strict=True) if has[at]) for at in range(len(slices))
        ]


@dataclass(frozen=True)
class Bundle:
    backbone: Backbone | None
    tasks: tuple[BundledTask, ...]
    precomputed: Precomputed | None = None  # in place of a backbone
    decoding: Decoding = USUAL_DECODING

    @property
    def is_multi_label(self) -> bool:
        return len(self.tasks) > 1

    def names_of(self, task: BundledTask, slices: Iterable[str]) -> list[str]:
        """Slices of two tasks may have one name, so in a multi-label model each starts with its output's."""
        return [f"{task.classes[1]}: {name}" if self.is_multi_label else name for name in slices]

    @property
    def fingerprint(self) -> str:
        parts = [
            (
                task.classes,
                tuple(vars(task.heads).values()),
                [(known.name, known.label, known.doubtful, known.scorer.key) for known in task.slices],
                *([repr(task.abstain)] if task.abstain else []),
            )
            for task in self.tasks
        ]
        return digest(self.backbone and self.backbone.fingerprint, self.decoding.key, parts)


def can_store(scorer: Scorer) -> bool:
    """A bundle has only its own features and the measures to go by, and only linear functions of those."""
    if isinstance(scorer, Cell):
        return scorer.partition.weight is not None and not scorer.partition.with_surrogates
    return isinstance(scorer, Linear | Measure)


class _Rule(Record):
    """A scorer as docs/formats.md describes it for other programs. Its arrays lie among the tensors."""

    needs: Literal["features", "pixels", "measures"]
    threshold: float
    key: str = ""
    sign: int = 1
    cell: int | None = None

    @classmethod
    def of(cls, scorer: Scorer, name: str, tensors: dict[str, Floats]) -> "_Rule":
        if isinstance(scorer, Measure):
            sign, bound = (-1, scorer.under) if scorer.over is None else (1, scorer.over)
            return _Rule(needs="pixels", threshold=sign * (bound or 0), key=scorer.measure, sign=sign)
        if isinstance(scorer, Linear):
            tensors[name] = scorer.weights
            return _Rule(needs=scorer.kind, threshold=-scorer.bias)
        assert isinstance(scorer, Cell)
        tensors.update({name: np.asarray(scorer.partition.weight), f"{name}.bias": scorer.partition.bias})
        return _Rule(needs="features", threshold=scorer.threshold, sign=scorer.sign, cell=scorer.index)

    def scorer(self, name: str, tensors: Mapping[str, Floats]) -> Scorer:
        if self.needs == "pixels":
            scorer = Measure(measure=self.key, over=self.sign * self.threshold)
            return scorer if self.sign > 0 else scorer.opposite()
        if self.cell is None:
            return Linear(kind=self.needs, weights=tensors[name], bias=-self.threshold)
        partition = Partition.linear(tensors[name], tensors[f"{name}.bias"])
        return Cell(partition=partition, index=self.cell, sign=self.sign, threshold=self.threshold)


class _Slice(_Rule):
    id: str
    name: str
    class_name: str | None = Field(alias="class")
    doubtful: tuple[float, float]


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
    routing: Literal["hard", "soft"] = "hard"
    slices: tuple[_Slice, ...]
    causes: tuple[_Cause, ...] = ()
    abstain: AbstentionRule | None = None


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
    backbone, stored = bundle.backbone, list(map(_stored, bundle.tasks))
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


def _stored(task: BundledTask) -> tuple[_Output, bytes]:
    """One task's record and its tensors."""
    tensors, slices, causes = {name: getattr(task.heads, name) for name in _HEAD_TENSORS}, [], []
    for known in task.slices:
        rule = _Rule.of(known.scorer, f"slice.{known.id}", tensors)
        class_name = None if known.label is None else task.classes[known.label]
        slices.append(
            _Slice(**dict(rule), id=known.id, name=known.name, class_name=class_name, doubtful=known.doubtful)
        )
    for cause in task.causes:
        if cause.scorer or set(cause.slices) & {known.name for known in slices}:
            its_rule = cause.scorer and _Rule.of(cause.scorer, f"cause.{cause.id}", tensors)
            causes.append(_Cause(id=cause.id, name=cause.name, rule=its_rule, slices=cause.slices))
    heads = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in tensors.items()})
    stored = _Output(
        classes=task.classes,
        method=task.method,
        output=task.output,
        threshold=task.heads.threshold,
        heads=_name("heads", heads),
        routing="soft" if task.heads.soft else "hard",
        slices=slices,
        causes=causes,
        abstain=task.abstain,
    )
    return stored, heads


def read_bundle(folder: Location, code: nn.Module | str | None = None) -> Bundle:
    """Open a bundle, or the one in a run. `code` is the user's, for a backbone that needs it."""
    place = next((place for place in (folder, folder / "model") if (place / "bundle.json").is_file()), None)
    if place is None:
        raise InputError(f"{folder} is not a bundle: it has no bundle.json. A run keeps its bundle in model/.")
    manifest = read_record(place / "bundle.json", _Manifest, BUNDLE_FORMAT, migrate.bundle)
    if manifest.checksum not in (None, _checksum((place / "bundle.json").read())):
        raise InputError(f"The bundle is damaged: {place / 'bundle.json'} is not the file that was written.")
    tasks, backbone = tuple(_read_task(stored, place) for stored in (manifest, *manifest.others)), None
    if (stored := manifest.backbone) and manifest.preprocessing:
        backbone = Backbone(stored.architecture, manifest.preprocessing, _read(place / stored.weights), code)
    if not (backbone or manifest.given):
        raise InputError(f"{place / 'bundle.json'} is damaged: it has no backbone, or no preprocessing.")
    return Bundle(backbone, tasks, manifest.given, read_decoding(place / "bundle.json"))


def _read_task(stored: _Output, place: Location) -> BundledTask:
    tensors = safetensors.numpy.load(_read(place / stored.heads))
    weight, bias, router_weight, router_bias = (tensors[name] for name in _HEAD_TENSORS)
    heads = Heads(weight, bias, router_weight, router_bias, stored.threshold, stored.routing == "soft")
    named = {one.class_name for one in stored.slices}
    if bias.shape[1] != len(stored.classes) or named - {None, *stored.classes}:
        raise InputError(f"{place / 'bundle.json'} is damaged: its classes do not match its heads and slices.")
    blank = Observed(np.zeros((1, weight.shape[2])), by_name(np.zeros((1, MEASURES))))

    def scorer_of(rule: _Rule, kind: str, key: str) -> Scorer:
        try:
            scorer = rule.scorer(f"{kind}.{key}", tensors)
            scorer(blank)
        except (LookupError, ValueError) as error:
            raise InputError(f"The bundle is damaged: the rule of {kind} {key} cannot be applied.") from error
        return scorer

    labels: dict[str | None, int] = {name: label for label, name in enumerate(stored.classes)}
    slices = tuple(
        KnownSlice(
            known.id, known.name, labels.get(known.class_name), scorer_of(known, "slice", known.id), known.doubtful
        )
        for known in stored.slices
    )
    causes = tuple(
        KnownCause(cause.id, cause.name, scorer_of(cause.rule, "cause", cause.id) if cause.rule else None, cause.slices)
        for cause in stored.causes
    )
    return BundledTask(stored.classes, heads, stored.method, stored.output, slices, causes, stored.abstain)


def _checksum(manifest: str | bytes) -> str:
    return hashlib.sha256(json.dumps(json.loads(manifest) | {"checksum": None}, sort_keys=True).encode()).hexdigest()


def _name(kind: str, content: bytes) -> str:
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _read(file: Location) -> bytes:
    content = file.read() if file.is_file() else b""
    if _name(file.name.partition("-")[0], content) != file.name:
        raise InputError(f"The bundle is damaged: {file} is missing, or is not the file that was written.")
    return content
