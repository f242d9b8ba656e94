"""Running a graph with ONNX Runtime, on the CPU."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter
from torch import Tensor

from ladder_ray.core.arrays import chunks
from ladder_ray.models.architecture import Architecture, Form
from ladder_ray.models.preprocessing import Pixels, Preprocessing
from ladder_ray.models.running import ImageModel

GRAPH, DATA = "graph", "data"  # their names among a backbone's weights. The graph names its external data so too
Layout = Literal["NCHW", "NHWC", "NHW"]
_ONLY_FATAL = 4  # ONNX Runtime would log each error that it also raises


@dataclass(frozen=True)
class Feed:
    """How a graph takes its images."""

    name: str
    dtype: str
    layout: Layout
    batch: int  # how many it takes at a time, or 0 for any number
    bgr: bool

    def arrays(self, inputs: Tensor, preprocessing: Preprocessing) -> NDArray[Any]:
        """Normalised (n, channels, height, width) -> the graph's input. One that takes bytes is given the pixels."""
        images = preprocessing.denormalise(inputs) if self.dtype == "uint8" else inputs
        if self.bgr:
            images = torch.cat([images[:, :3].flip(1), images[:, 3:]], 1)
        if self.layout != "NCHW":
            images = images.permute(0, 2, 3, 1) if self.layout == "NHWC" else images[:, 0]
        return np.ascontiguousarray(images.cpu().numpy(), self.dtype)


@dataclass(frozen=True)
class Scores:
    """The tensor that a repair replaces: the logits or, where the graph has none, the probabilities."""

    name: str
    form: Form
    dtype: str
    shape: tuple[int, ...]  # with -1 for the batch


@dataclass(frozen=True)
class Interface:
    """The arguments of an `Architecture` whose library is "onnx"."""

    feed: Feed
    features: str  # an output that was added to the graph, after its own
    scores: Scores

    @staticmethod
    def of(architecture: Architecture) -> "Interface":
        return TypeAdapter(Interface).validate_python(architecture.arguments)


class Session:
    def __init__(self, graph: bytes, data: NDArray[np.uint8]) -> None:
        runtime = quiet_runtime()
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch shares the cores
        # This also keeps the graph, which may be someone else's, from reading any file on this machine.
        options.add_external_initializers_from_files_in_memory([DATA], [data], [len(data)])
        self._data = data  # which the session may go on reading
        self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def once(self, names: list[str], images: NDArray[Any], feed: Feed) -> list[NDArray[Any]]:
        """These tensors, for one batch. The images are repeated to fill one of a fixed size."""
        batch = np.resize(images, (feed.batch, *images.shape[1:])) if feed.batch else images
        return list(self._session.run(names, {feed.name: batch}))

    def rows(self, name: str, images: NDArray[Any], feed: Feed) -> Tensor:
        """A tensor for any number of images. -> (n, width)"""
        size = feed.batch or len(images)
        parts = [self.once([name], images[at], feed)[0].reshape(size, -1) for at in chunks(len(images), size)]
        return torch.from_numpy(np.concatenate(parts, dtype=np.float32)[: len(images)])


class OnnxNetwork(ImageModel):
    def __init__(
        self, architecture: Architecture, preprocessing: Preprocessing, weights: bytes, device: torch.device
    ) -> None:
        self.preprocessing, self.device, self._interface = preprocessing, device, Interface.of(architecture)
        stored = safetensors.numpy.load(weights)
        self._session = Session(stored[GRAPH].tobytes(), stored[DATA])

    def vectors(self, inputs: Tensor) -> Tensor:
        feed = self._interface.feed
        images = feed.arrays(inputs, self.preprocessing)
        return self._session.rows(self._interface.features, images, feed).to(inputs.device)

    def compile(self, batch: Pixels | Tensor) -> bool:
        return False


def quiet_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to Microsoft once it is imported
    import onnxruntime

    return onnxruntime
