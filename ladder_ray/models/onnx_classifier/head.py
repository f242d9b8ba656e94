"""Where a graph's scores come from: one last linear layer, or some other way that has to be read out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from ladder_ray.core.arrays import Floats
from ladder_ray.models.architecture import Form, Readout
from ladder_ray.models.layers import is_one_row
from ladder_ray.models.onnx_classifier.graph import Graph
from ladder_ray.models.onnx_classifier.network import Feed, Interface, Scores
from ladder_ray.models.outputs import MOST_HEADS, WIDEST, close, features_refusal, logit_scale

_RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Dropout")
_ROUNDING = ("QuantizeLinear", "DequantizeLinear")
_ACTIVATIONS: Mapping[str, Form] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_LINEAR = ("Gemm", "MatMul", "Conv")
_WEIGHTED = (*_LINEAR, "QGemm", "QLinearMatMul", "QLinearConv", "DynamicQuantizeLinear")
_Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Head:
    interface: Interface
    weight: Floats  # (logits, features)
    bias: Floats
    readout: Readout | None
    form: Form  # of the graph's own output


def find_head(graph: Graph, output: str, images: NDArray[Any], feed: Feed, classes: int) -> Head:
    """Add the features to the graph as its last output. `classes` is how many are expected, if that is known."""
    scores, activation = _before_activation(graph, output)
    layers, steps = _last_layers(graph, scores), _linear_steps(graph, scores)
    names = [scores, *(node.input[0] for node in layers), *(name for node in steps for name in node.input if name)]
    session = graph.session(names)
    values = dict(zip(names, session.once(names, images, feed), strict=True))
    own = session.rows(scores, images, feed)
    if not own.isfinite().all():
        raise ValueError("its output is NaN or infinite")
    count, batch = own.shape[1], feed.batch or len(images)
    form = "logits" if activation else _form(graph, scores, own, layers)
    replaced = Scores(scores, form, values[scores].dtype.name, (-1, *values[scores].shape[1:]))

    def head(features: str, weight: Floats, bias: Floats, readout: Readout | None) -> Head:
        graph.model.graph.output.add(name=features)
        return Head(Interface(feed, features, replaced), weight, bias, readout, activation or form)

    if steps and (layer := _linear_layer(steps, values, graph.variables(), count)):
        weight, bias = layer
        seen = session.rows(source := steps[-1].input[0], images, feed)
        if seen.shape[1] == weight.shape[1] and close(own, seen @ torch.tensor(weight).T + torch.tensor(bias)):
            return head(graph.as_rows(source, weight.shape[1]), weight, bias, None)
    if 1 < classes < count and (activation or form) == "logits" and all("Conv" in node.op_type for node in layers):
        raise features_refusal(count, classes)
    hidden = [name for node in layers if (name := _pooled(graph, node, values[node.input[0]], batch))]
    logits = _logits(graph, graph.as_rows(scores, count), form)
    session = graph.session([*hidden, logits])
    features = torch.cat([own[:, :0], *(session.rows(name, images, feed) for name in hidden)], 1)
    width, scale = features.shape[1], logit_scale(features, session.rows(logits, images, feed))
    joined = graph.add("Concat", *hidden, graph.add("Mul", logits, _number(scale)), axis=1)
    weight = np.eye(count, width + count, width, np.float32) / scale
    return head(joined, weight, np.zeros(count, np.float32), Readout((), None, form, width, count, scale))


def put_head(graph: Graph, interface: Interface, weight: Floats, bias: Floats) -> None:
    """Make the graph's scores those of another head, and take away the output that `find_head` added."""
    scores = interface.scores
    new = graph.add("Gemm", interface.features, weight, bias, transB=1)
    if scores.form != "logits":
        new = graph.add("Softmax" if scores.form == "softmax" else "Sigmoid", new)
    new = graph.add("Reshape", new, np.array(scores.shape, np.int64))
    graph.redefine(scores.name, graph.add("Cast", new, to=helper.np_dtype_to_tensor_dtype(np.dtype(scores.dtype))))
    del graph.model.graph.output[-1]
    graph.prune()


def has_activation(graph: Graph, output: str) -> bool:
    return _before_activation(graph, output)[1] is not None


def _before_activation(graph: Graph, output: str) -> tuple[str, Form | None]:
    """The input of the softmax or sigmoid that gives an output, and which it is. Without one, the output itself."""
    node = graph.producers().get(graph.source(output, (*_RESHAPING, *_ROUNDING)))
    activation = _ACTIVATIONS.get(node.op_type) if node else None
    return graph.source(node.input[0] if node and activation else output, ("Identity",)), activation


def _last_layers(graph: Graph, scores: str) -> list[NodeProto]:
    """The layers with weights that have no other between them and the scores, one for each input."""
    producers, variables = graph.producers(), graph.variables()
    layers, waiting = dict[str, NodeProto](), [scores]
    for name in waiting:
        node = producers.get(name)
        if node is None or name not in variables or node.op_type == "Shape":
            continue
        if node.op_type in _WEIGHTED and variables.isdisjoint(node.input[1:]):
            layers[node.input[0]] = node
        else:
            waiting += [source for source in node.input if source not in waiting]
    return list(layers.values())[:MOST_HEADS]


def _linear_steps(graph: Graph, scores: str) -> list[NodeProto]:
    """The arithmetic with constants that gives the scores, last first, and then the linear layer. Else it is empty."""
    producers, variables, steps, name = graph.producers(), graph.variables(), [], scores
    while node := producers.get(graph.source(name, _RESHAPING)):
        varying = [at for at, source in enumerate(node.input) if source in variables]
        steps.append(node)
        if node.op_type in _LINEAR and varying == [0]:
            return steps
        commutes = node.op_type in ("Add", "Mul")
        if node.op_type not in _ARITHMETIC or not (varying == [0] or (varying == [1] and commutes)):
            break
        name = node.input[varying[0]]
    return []


def _linear_layer(
    steps: Sequence[NodeProto], values: _Values, variables: set[str], count: int
) -> tuple[Floats, Floats] | None:
    """The weight and the bias that the steps amount to, if each constant has one number or one for each output."""
    *arithmetic, layer = steps
    options = {attribute.name: helper.get_attribute_value(attribute) for attribute in layer.attribute}
    weight, *biases = (values[name].astype(np.float32) for name in layer.input[1:] if name)
    weight = weight.reshape(len(weight), -1) if layer.op_type == "Conv" or options.get("transB") else weight.T
    constants = [values[name].ravel() for node in arithmetic for name in node.input if name not in variables]
    if weight.shape[:-1] != (count,) or any(constant.size not in (1, count) for constant in (*biases, *constants)):
        return None
    weight = options.get("alpha", 1) * weight.T
    bias = options.get("beta", 1) * sum((constant.ravel() for constant in biases), np.zeros(count))
    for node, constant in reversed(list(zip(arithmetic, constants, strict=True))):
        bias = _ARITHMETIC[node.op_type](bias, constant)
        weight = _ARITHMETIC[node.op_type](weight, constant) if node.op_type in ("Mul", "Div") else weight
    return np.ascontiguousarray(weight.T, np.float32), bias.astype(np.float32)


def _form(graph: Graph, scores: str, values: torch.Tensor, layers: Sequence[NodeProto]) -> Form:
    """Of scores that no one activation gives, such as a mean of two softmaxes. Small logits may lie in 0 to 1 too."""
    last = graph.upstream([scores]) - graph.upstream(node.input[0] for node in layers)
    squashed = any(node.op_type in _ACTIVATIONS for name, node in graph.producers().items() if name in last)
    if values.min() < 0 or values.max() > 1 + 1e-3:
        return "logits"
    if values.shape[1] > 1 and close(torch.ones(len(values)), values.sum(1), 1e-3):
        return "softmax"
    return "sigmoid" if squashed else "logits"


def _logits(graph: Graph, scores: str, form: Form) -> str:
    """`ladder_ray.models.layers.logits_of`, in the graph."""
    if form == "logits":
        return scores
    logits = graph.add("Log", graph.add("Add", scores, _number(1e-30)))
    if form == "softmax":
        return logits
    rest = graph.add("Relu", graph.add("Sub", _number(1), scores))
    return graph.add("Sub", logits, graph.add("Log", graph.add("Add", rest, _number(1e-8))))


def _pooled(graph: Graph, layer: NodeProto, values: NDArray[Any], batch: int) -> str | None:
    """A layer's input as (n, width), averaged over any places or tokens. None if it has no such row for each image."""
    name = layer.input[0]
    if values.ndim < 2 or len(values) != batch:
        return None
    if is_one_row(torch.from_numpy(values)):
        return graph.as_rows(name, values[0].size) if values[0].size <= WIDEST else None
    floats, width = graph.add("Cast", name, to=TensorProto.FLOAT), values.shape[1]
    if "Conv" not in layer.op_type:  # its channels come last
        width = values.shape[-1]
        floats = graph.add(
            "Transpose", graph.add("Reshape", floats, np.array([0, -1, width], np.int64)), perm=[0, 2, 1]
        )
    return graph.as_rows(graph.add("GlobalAveragePool", floats), width)


def _number(value: float) -> NDArray[np.float32]:
    return np.array(value, np.float32)
