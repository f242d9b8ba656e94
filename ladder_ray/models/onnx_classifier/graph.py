"""An ONNX graph that can be searched and changed. Its large weights lie apart, since protobuf holds at most 2 GB."""

import posixpath
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnx.inliner
import safetensors.numpy
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

from ladder_ray.core.location import Location
from ladder_ray.models.onnx_classifier.network import DATA, GRAPH, Session

_LARGE = 1024  # bytes. A smaller tensor may be a shape, which has to stand in the graph
_ALIGNMENT = 64
_MOST_IN_ONE_FILE = 3 * 2**29


class Graph:
    def __init__(self, model: ModelProto, data: NDArray[np.uint8]) -> None:
        self.model, self._data = model, data

    @classmethod
    def read(cls, file: Location) -> Self:
        model, data = ModelProto.FromString(file.read()), bytearray(_ALIGNMENT)
        if not model.graph.node:
            raise ValueError("it holds no ONNX graph")
        _inline(model.graph, cache(lambda name: _beside(file, name).read()))
        for tensor in model.graph.initializer:
            if len(content := tensor.raw_data) >= _LARGE:
                set_external_data(tensor, DATA, len(data), len(content))
                tensor.ClearField("raw_data")
                data += content + bytes(-len(content) % _ALIGNMENT)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        return cls(model, np.frombuffer(data, np.uint8))

    @classmethod
    def of_weights(cls, weights: bytes) -> Self:
        stored = safetensors.numpy.load(weights)
        return cls(ModelProto.FromString(stored[GRAPH].tobytes()), stored[DATA])

    def tensors(self) -> dict[str, NDArray[Any]]:
        """What `of_weights` reads back from a safetensors file."""
        return {GRAPH: np.frombuffer(self.model.SerializeToString(deterministic=True), np.uint8), DATA: self._data}

    def write(self, file: Path) -> None:
        """Weights too large for one file go into a second beside it."""
        model = ModelProto.FromString(self.model.SerializeToString())
        _inline(model.graph, lambda _: self._data.data)
        is_large = len(self._data) > _MOST_IN_ONE_FILE
        onnx.save(model, file, "protobuf", save_as_external_data=is_large, location=f"{file.name}.data")

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}

    @property
    def input(self) -> ValueInfoProto:
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [value for value in self.model.graph.input if value.name not in weights]
        if len(inputs) != 1:
            names = ", ".join(value.name for value in inputs)
            raise ValueError(f"it has {len(inputs)} inputs ({names}), and Ladder gives only images. Export it with one")
        only: ValueInfoProto = inputs[0]
        return only

    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.model.graph.node for name in node.output}

    def source(self, name: str, through: Container[str]) -> str:
        """The tensor that this one was made from by operators of those kinds alone."""
        producers = self.producers()
        while name in producers and producers[name].op_type in through:
            name = producers[name].input[0]
        return name

    def variables(self) -> set[str]:
        """The tensors that depend on the images. All others are constants."""
        found = {self.input.name}
        for node in self.model.graph.node:
            if not found.isdisjoint(_inputs(node)):
                found.update(filter(None, node.output))
        return found

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        found = set(names)
        for node in reversed(self.model.graph.node):
            if not found.isdisjoint(node.output):
                found.update(filter(None, _inputs(node)))
        return found

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node, whose inputs are tensors' names or constants. Returns the name of its output."""
        names = [
            value if isinstance(value, str) else self.add("Constant", value=numpy_helper.from_array(value))
            for value in inputs
        ]
        name = self._unused_name()
        self.model.graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def as_rows(self, name: str, width: int) -> str:
        """The same values as (n, width) floats."""
        return self.add("Reshape", self.add("Cast", name, to=TensorProto.FLOAT), np.array([-1, width], np.int64))

    def redefine(self, name: str, new: str) -> None:
        """Give a tensor the values of `new`, which may itself be computed from the tensor's former values."""
        needed, former = self.upstream([new]), self._unused_name()
        before, after = list[NodeProto](), list[NodeProto]()
        for node in self.model.graph.node:
            (after if needed.isdisjoint(node.output) else before).append(node)
        for names in (self.producers()[name].output, *(node.input for node in before)):
            names[:] = [former if own == name else own for own in names]
        _replace(self.model.graph.node, [*before, helper.make_node("Identity", [new], [name]), *after])

    def prune(self) -> None:
        """Drop whatever no output depends on."""
        graph = self.model.graph
        needed = self.upstream(value.name for value in graph.output)
        _replace(graph.node, [node for node in graph.node if not needed.isdisjoint(node.output)])
        for values in (graph.initializer, graph.input, graph.value_info):
            _replace(values, [value for value in values if value.name in needed])

    def session(self, exposed: Iterable[str] = ()) -> Session:
        """One that gives these tensors too."""
        model = ModelProto.FromString(self.model.SerializeToString())
        for name in sorted(set(exposed) - {value.name for value in model.graph.output}):
            model.graph.output.add(name=name)
        return Session(model.SerializeToString(), self._data)

    def _unused_name(self) -> str:
        graph = self.model.graph
        taken = {*self.producers(), *(value.name for value in (*graph.initializer, *graph.value_info))}
        return next(name for number in count(len(graph.node)) if (name := f"ladder_{number}") not in taken)


def _beside(file: Location, name: str) -> Location:
    """A file of external data. The graph names it, so it may lead nowhere but into the graph's own folder."""
    place = file.parent / name
    is_outside = posixpath.isabs(name) or ".." in name.split("/")
    if is_outside or not (
        file.is_remote or Path(place.path).resolve().is_relative_to(Path(file.path).resolve().parent)
    ):
        raise ValueError(f'it takes weights from "{name}", which is outside its folder')
    if not place.is_file():
        raise ValueError(f"its weights are in {place}, which does not exist. Keep that file beside it")
    return place


def _inline(graph: GraphProto, read: Callable[[str], bytes | memoryview]) -> None:
    """Put external data into the graph, in place."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in filter(uses_external_data, (*graph.initializer, *(attribute.t for attribute in attributes))):
        place = ExternalDataInfo(tensor)
        content = memoryview(read(place.location))[place.offset :][: place.length]
        if place.length not in (None, len(content)):
            raise ValueError(f'its file of weights, "{place.location}", is cut short')
        tensor.raw_data = bytes(content)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    for attribute in attributes:
        if attribute.HasField("g"):
            _inline(attribute.g, read)


def _inputs(node: NodeProto) -> Iterator[str]:
    """With those that the body of an If or a Loop reads."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def _replace(field: Any, messages: Sequence[Any]) -> None:
    copies = [type(message).FromString(message.SerializeToString()) for message in messages]
    del field[:]
    field.extend(copies)
