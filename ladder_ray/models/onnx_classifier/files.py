"""From an ONNX file to a backbone, and from a repaired backbone to a file with the same inputs and outputs."""

import json
import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper
from scipy.special import logit

from ladder_ray.core.arrays import Floats
from ladder_ray.core.decoding import Decoding
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.models import preprocessing_choice
from ladder_ray.models.architecture import Architecture, Form, Loaded
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.checkpoint_metadata import Metadata
from ladder_ray.models.layers import is_one_row
from ladder_ray.models.onnx_classifier.graph import Graph
from ladder_ray.models.onnx_classifier.head import find_head, has_activation, put_head
from ladder_ray.models.onnx_classifier.metadata import FileMetadata, image_metadata
from ladder_ray.models.onnx_classifier.network import Feed, Interface, Layout, Session
from ladder_ray.models.outputs import ACTIVATIONS, close
from ladder_ray.models.preprocessing import Preprocessing

_HEAD = "head"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_MOST_CHANNELS = 4
_TOLERANCE = 1e-2  # relative to the scores: above the rounding of 16 bits, and far below a wrong graph


@dataclass(frozen=True)
class OnnxClassifier:
    loaded: Loaded
    backbone: Backbone
    logits: int
    form: Form
    metadata: FileMetadata


@dataclass(frozen=True)
class _Input:
    """A way to read the shape of a graph's input. A size that it leaves open is 0."""

    layout: Layout
    batch: int
    size: tuple[int, int, int]  # channels, height, width


def load_onnx(model: str, settings: Settings, classes: int, class_advice: str) -> OnnxClassifier:
    """`classes` is how many the data or the user has. `class_advice` is for a file that names none."""
    graph = Graph.read(file := Location.of(model))
    inputs, dtype = _inputs(graph)
    metadata = FileMetadata.of(graph.metadata, inputs[0].size[0] or 3)
    loaded = Loaded(str(file), None, Architecture("onnx", "", {}), metadata.preprocessing, None)
    if dtype == "uint8":  # it is given the pixels as they are, so there is no scaling to state
        channels = inputs[0].size[0] or 3
        plain = settings.preprocess.model_copy(update={"mean": (0.0,) * channels, "std": (1 / 255,) * channels})
        settings = settings.model_copy(update={"preprocess": plain})
    if (preprocessing := preprocessing_choice.choose(loaded, settings, Metadata())) is None:
        named = settings.model.classes or metadata.recorded.classes
        raise InputError(f"{_advice(file, inputs[0], dtype)} {'' if named else class_advice}".strip())
    if metadata.thresholds and {"logits", "probabilities"} <= {value.name for value in graph.model.graph.output}:
        _join_outputs(graph, metadata.thresholds)
    session, bgr = graph.session(), settings.preprocess.bgr or metadata.bgr
    feed = _feed(graph, session, inputs, preprocessing, Feed(graph.input.name, dtype, "NCHW", 0, bgr))
    images, classes = _trial_images(feed, preprocessing), len(metadata.recorded.classes) or classes
    output = _output(graph, session, images, feed, classes)
    if not feed.batch and not _takes_batches(session, output, images, feed):
        feed = replace(feed, batch=1)
    head = find_head(graph, output, images, feed, classes)
    architecture = Architecture("onnx", output, asdict(head.interface), _HEAD, head.readout)
    architecture = replace(architecture, arguments=json.loads(json.dumps(architecture.arguments)))  # as it is read back
    weights = safetensors.numpy.save(graph.tensors() | {f"{_HEAD}.weight": head.weight, f"{_HEAD}.bias": head.bias})
    loaded = replace(loaded, multi_label=bool(metadata.thresholds))
    return OnnxClassifier(loaded, Backbone(architecture, preprocessing, weights), len(head.bias), head.form, metadata)


def write_with_head(backbone: Backbone, weight: Floats, bias: Floats, decoding: Decoding, file: Path) -> None:
    """The classifier's own graph with another last layer. It is run before it is handed out."""
    graph, interface = Graph.of_weights(backbone.weights), Interface.of(backbone.architecture)
    preprocessing, feed, scores = backbone.preprocessing, interface.feed, interface.scores
    put_head(graph, interface, weight, bias)
    described = image_metadata(preprocessing, decoding) | {"bgr": json.dumps(feed.bgr)}
    helper.set_model_props(graph.model, graph.metadata | described)
    features = backbone.build(torch.device("cpu")).embed_images(preprocessing.trial_images())
    activation = next(activation for form, activation in ACTIVATIONS if form == scores.form)
    expected = activation(torch.tensor(features @ weight.T + bias))
    found = graph.session([scores.name]).rows(scores.name, _trial_images(feed, preprocessing), feed)
    if not close(expected, found, _TOLERANCE):
        raise InputError(
            "The repair cannot be written into the ONNX file: it would give other answers. Use the bundle."
        )
    graph.write(file)


def _inputs(graph: Graph) -> tuple[list[_Input], str]:
    """The layouts that the input's shape allows, and its type."""
    described = graph.input.type.tensor_type
    shape = [max(axis.dim_value, 0) for axis in described.shape.dim] if described.HasField("shape") else [0] * 4
    found = []
    if len(shape) == 4:
        found.append(_Input("NCHW", shape[0], (shape[1], shape[2], shape[3])))
        found.append(_Input("NHWC", shape[0], (shape[3], shape[1], shape[2])))
    elif len(shape) == 3:
        found.append(_Input("NHW", shape[0], (1, shape[1], shape[2])))
    found = sorted((own for own in found if own.size[0] <= _MOST_CHANNELS), key=lambda own: not own.size[0])
    if not found or described.elem_type not in (*_FLOATS, TensorProto.UINT8):
        kind = TensorProto.DataType.Name(described.elem_type).lower()
        raise ValueError(f"its ONNX input is {kind} of shape {shape}, and not a batch of images as floats or bytes")
    return found, helper.tensor_dtype_to_np_dtype(described.elem_type).name


def _advice(file: Location, own: _Input, dtype: str) -> str:
    channels, sides = own.size[0] or 3, [side or 224 for side in own.size[1:]]
    resize = shlex.quote(f"preprocess.resize={json.dumps(sides)}")
    advice = (
        f"The ONNX file {file} does not say how images are prepared. State how they are resized, as with --set "
        f"{resize} for the whole image, or with preprocess.crop too."
    )
    if dtype == "uint8":
        return advice
    return (
        f"{advice} State preprocess.mean and std, for pixels from 0 to 1. If the graph scales the pixels itself, as "
        f"Keras models often do, it takes them from 0 to 255: give {[0] * channels} and {[0.00392157] * channels}."
    )


def _join_outputs(graph: Graph, thresholds: tuple[float, ...]) -> None:
    """Make both outputs of Ladder's own multi-label export follow from one tensor, which a repair can replace."""
    cutoffs = logit(thresholds).astype(np.float32)
    logits = graph.add("Add", "logits", cutoffs)
    graph.redefine("probabilities", graph.add("Sigmoid", logits))
    graph.redefine("logits", graph.add("Sub", logits, cutoffs))
    graph.prune()


def _feed(graph: Graph, session: Session, inputs: list[_Input], preprocessing: Preprocessing, feed: Feed) -> Feed:
    """In the first layout that fits and runs. A graph may leave its batch open, and yet take only one image."""
    size = preprocessing.input_size
    fitting = [own for own in inputs if all(side in (0, stated) for side, stated in zip(own.size, size, strict=True))]
    if not fitting:
        own = " x ".join(str(side or "any") for side in inputs[0].size)
        raise InputError(
            f"The ONNX file takes images of {own} (channels, height and width), and the preprocessing gives "
            f"{' x '.join(map(str, size))}. Change preprocess.resize, crop, or the number of values in mean and std."
        )
    failures, outputs = [], [value.name for value in graph.model.graph.output]
    for tried in (replace(feed, layout=own.layout, batch=own.batch or batch) for own in fitting for batch in (0, 1)):
        try:
            session.once(outputs, _trial_images(tried, preprocessing), tried)
            return tried
        except Exception as error:  # ONNX Runtime's errors share no class
            failures.append(error)
    raise ValueError(f"ONNX Runtime cannot run it on images of {size}: {first_line(failures[0])}")


def _output(graph: Graph, session: Session, images: NDArray[Any], feed: Feed, classes: int) -> str:
    """The one that holds the scores. A graph often gives its features, or both logits and probabilities."""
    names = [value.name for value in graph.model.graph.output if value.type.tensor_type.elem_type in _FLOATS]
    single = replace(feed, batch=feed.batch or 1)
    values = dict(zip(names, session.once(names, images, single), strict=True)) if names else {}
    widths = {name: own.size // single.batch for name, own in values.items() if is_one_row(torch.from_numpy(own))}
    if not widths:
        raise ValueError("its ONNX outputs hold no row of scores for each image")

    def rank(name: str) -> tuple[bool, ...]:
        feeds_another = name in graph.upstream(set(widths) - {name})
        return widths[name] == classes, has_activation(graph, name), name == "logits", not feeds_another

    return str(max(widths, key=rank))


def _takes_batches(session: Session, output: str, images: NDArray[Any], feed: Feed) -> bool:
    """Whether an image's scores are the same among others as alone. Dynamic quantisation makes them differ."""
    alone = session.rows(output, images, replace(feed, batch=1))
    (together,) = session.once([output], images, feed)
    return together.size == alone.numel() and close(alone, torch.from_numpy(together).float().view_as(alone))


def _trial_images(feed: Feed, preprocessing: Preprocessing) -> NDArray[Any]:
    return feed.arrays(preprocessing.cpu_inputs(preprocessing.trial_images()), preprocessing)
