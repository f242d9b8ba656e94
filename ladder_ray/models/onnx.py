"""A backbone and its heads as an ONNX file, which is run before it is handed out."""

import io
import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.heads import Heads
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.network import Features
from ladder_ray.models.onnx_classifier.metadata import image_metadata
from ladder_ray.models.onnx_classifier.network import quiet_runtime

INPUT, OUTPUTS = "pixel_values", ("logits", "probabilities")
_TOLERANCE = 1e-3  # relative to the logits: above the rounding of another runtime, and far below a wrong graph


class _ExportedModel(nn.Module):
    def __init__(self, backbone: Backbone, outputs: Sequence[Heads]) -> None:
        super().__init__()
        self.features = Features(backbone.module(), backbone.architecture)
        self.outputs = nn.ModuleList(map(_ExportedHeads, outputs))

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(pixel_values).flatten(1)
        logits, probabilities = zip(*(heads(features) for heads in self.outputs), strict=True)
        return _joined(logits), probabilities[0] if len(logits) == 1 else torch.stack(probabilities, 1)[..., 1]


def _joined(logits: Sequence[Tensor]) -> Tensor:
    """A multi-label model has one logit for each output, which is over 0 where the answer is yes."""
    return logits[0] if len(logits) == 1 else torch.stack([one[:, 1] - one[:, 0] for one in logits], 1)


class _ExportedHeads(nn.Module):
    """`Heads.logits` and `Heads.answers` in PyTorch."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()
        self.weight, self.bias = _buffer(np.concatenate(heads.weight)), _buffer(heads.bias.ravel())
        self.router_weight, self.router_bias = _buffer(heads.router_weight), _buffer(heads.router_bias)
        self.cutoff = _buffer([0.0] * (heads.bias.shape[1] - 1) + [heads.cutoff])
        self.soft = heads.soft

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = nn.functional.linear(features, self.weight, self.bias)
        if len(self.router_bias) > 1:
            scores = nn.functional.linear(features, self.router_weight, self.router_bias)
            each = logits.unflatten(1, (len(self.router_bias), -1))
            if self.soft:
                logits = each[:, 0] + (scores.sigmoid()[..., None] * (each - each[:, :1])).sum(1)
            else:
                logits = each[torch.arange(scores.shape[0]), scores.argmax(1)]
        return logits - self.cutoff, logits.softmax(1)


def _buffer(values: Floats | list[float]) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.float32))


def write_onnx(
    backbone: Backbone, heads: Sequence[Heads], classes: Sequence[str], file: Path, decoding: Decoding = USUAL_DECODING
) -> None:
    """`heads` has one for each output. Weights too large for one file go into a second beside it."""
    preprocessing, module = backbone.preprocessing, _ExportedModel(backbone, heads).eval()
    pixels = preprocessing.trial_images()
    inputs = preprocessing.cpu_inputs(pixels)
    quiet_from = logging.root.manager.disable
    try:
        logging.disable(logging.ERROR)  # the exporter reports at length on its own workings
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module,
                (inputs[:2].clone(),),
                input_names=[INPUT],
                output_names=OUTPUTS,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        assert program
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the paths of this machine
        threshold = heads[0].threshold if len(heads) == 1 else [one.threshold for one in heads]
        described = {"classes": json.dumps(classes), "threshold": json.dumps(threshold)}
        program.model.metadata_props.update(described | image_metadata(preprocessing, decoding))
        program.save(file)
        logits = _logits(file, inputs)
    except Exception as error:  # PyTorch and ONNX Runtime raise many kinds, and put the cause last
        raise InputError(f"The model cannot be written as ONNX: {first_line(error.__cause__ or error)}") from error
    finally:
        logging.disable(quiet_from)
    features = backbone.build(torch.device("cpu")).embed_images(pixels)
    expected = _joined([torch.tensor(one.logits(features)) for one in heads]).numpy()
    if not np.linalg.norm(logits - expected) <= _TOLERANCE * np.linalg.norm(expected):
        raise InputError("The model cannot be written as ONNX: ONNX Runtime gives other answers. Use the bundle.")


def _logits(file: Path, inputs: Tensor) -> Floats:
    session = quiet_runtime().InferenceSession(file, providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {INPUT: inputs.numpy()})[0])
