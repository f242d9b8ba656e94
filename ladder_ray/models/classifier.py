"""The audited classifier, split into a backbone that gives features and a linear head."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch

from ladder_ray.core.classes import Classes, audited_classes, threshold_of
from ladder_ray.core.decoding import Decoding
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.models import preprocessing_choice
from ladder_ray.models.apply_checkpoint import Applied, apply_checkpoint
from ladder_ray.models.architecture import Form, Loaded
from ladder_ray.models.backbone import Backbone, weights_of
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.checkpoint_metadata import Metadata
from ladder_ray.models.hub import load_errors
from ladder_ray.models.imagenet import imagenet
from ladder_ray.models.loading import explained, load_model
from ladder_ray.models.network import Features
from ladder_ray.models.outputs import find_output
from ladder_ray.models.paths import class_advice, is_onnx, label_names
from ladder_ray.models.preprocessing import Preprocessing

_READ_OUT = (
    "The model's output is not that of one last linear layer, so its own logits were audited and joined its features. "
    "Its head can be repaired, but not its backbone, and it can be exported only as ONNX."
)
_SIGMOIDS = (
    "The model ends in a sigmoid for each output, so each was audited as a yes or a no of its own. If you take the "
    "highest as the answer, set model.multi_label=false."
)


@dataclass(frozen=True)
class Classifier:
    source: str | None  # None, as is the backbone, where the data holds the features
    backbone: Backbone | None
    head: Heads
    classes: Classes
    output: int | None = None  # where one logit is audited, its place among the model's
    notes: tuple[str, ...] = ()  # what the user must be told, without any path
    says_multi_label: bool = False  # in its own config, or by ending in a sigmoid for each output
    thresholds: tuple[float, ...] = ()  # those that its file records for several outputs
    decoding: Decoding | None = None  # that which its file records

    @property
    def network(self) -> Backbone:
        assert self.backbone, "this is asked only of an audit of images"
        return self.backbone


@dataclass(frozen=True)
class _Opened:
    """A model with its weights, and all that its files say of it."""

    loaded: Loaded
    backbone: Backbone
    logits: int
    sigmoid: bool  # whether one follows the logits
    metadata: Metadata
    notes: tuple[str, ...]
    thresholds: tuple[float, ...] = ()
    decoding: Decoding | None = None


def load_classifier(
    model: str | Loaded,
    settings: Settings | None = None,
    labels: Callable[[], Sequence[str]] = tuple,
    *,
    labels_are_words: bool = False,
) -> Classifier:
    """`labels` gives the data's class names, sorted. A zero-shot model takes them for its classes.

    `labels_are_words` says that the data has no index for them, so that a model whose outputs have no names is refused.
    """
    settings = settings or Settings()
    chosen, names = settings.model, label_names(labels, settings)
    if isinstance(model, str) and is_onnx(model):
        opened = _open_onnx(model, settings, names)
    else:
        opened = _open_module(model, settings, labels, names)
    loaded, backbone, metadata, notes = opened.loaded, opened.backbone, opened.metadata, opened.notes
    count, file = opened.logits, "checkpoint" if chosen.checkpoint else "file"
    if recorded_names := _recorded_classes(metadata, count, chosen.classes, file):
        renamed = chosen.model_copy(update={"classes": recorded_names})
        classes, output = audited_classes(Classes.numbered(count), renamed)
    else:
        classes, output = audited_classes(_outputs(loaded, count, settings), chosen)
    unknown = [name for name in names if name[:1].isalpha() and name not in classes.aliases]
    if labels_are_words and not chosen.multi_label and unknown and len(names) == count and not classes.are_named:
        raise InputError(f"The model's {count:,} outputs have no names. {class_advice(names)}")
    sigmoids = output is None and opened.sigmoid
    if sigmoids and chosen.multi_label is None and not loaded.multi_label:
        notes += (_SIGMOIDS,)
    thresholds = opened.thresholds if len(opened.thresholds) == count else ()
    threshold, stored = threshold_of(output, count, chosen), metadata.number("threshold", "best_threshold")
    if threshold is None and thresholds and output is not None:
        threshold = thresholds[output]
    if threshold is None and stored and 0 < stored < 1 and count <= 2:
        threshold, notes = stored, (*notes, f"The threshold is the {file}'s, {stored:.4g}.")
    notes += (_READ_OUT,) if backbone.architecture.readout else ()
    head, multi_label = head_of(backbone, output, threshold), loaded.multi_label or sigmoids
    return Classifier(loaded.source, backbone, head, classes, output, notes, multi_label, thresholds, opened.decoding)


def _open_module(
    model: str | Loaded, settings: Settings, labels: Callable[[], Sequence[str]], names: Sequence[str]
) -> _Opened:
    chosen, checkpoint = settings.model, None
    if settings.preprocess.bgr:
        raise InputError("preprocess.bgr is for an ONNX file. In PyTorch, swap the channels in the module itself.")
    if chosen.checkpoint:
        checkpoint = Checkpoint.read(Location.of(chosen.checkpoint), trust_pickle=chosen.trust_pickle)
    metadata = checkpoint.metadata() if checkpoint else Metadata()
    with explained(model if isinstance(model, str) else model.source):
        size = preprocessing_choice.stated_size(settings.preprocess) or metadata.size
        loaded = load_model(model, chosen, size, labels, metadata.arguments) if isinstance(model, str) else model
        if getattr(loaded.module, "num_classes", None) == 0:
            raise ValueError("it has no head, and gives features alone")
        metadata = checkpoint.metadata(loaded.module) if checkpoint else metadata
        if (preprocessing := preprocessing_choice.choose(loaded, settings, metadata)) is None:
            named = chosen.classes or metadata.classes or (loaded.outputs and not checkpoint)
            advice = "" if named else class_advice(names)
            raise InputError(f"{preprocessing_choice.advice(loaded, settings)} {advice}".strip())
        notes = preprocessing_choice.notes(loaded, preprocessing, settings, metadata)
        applied = Applied((), sigmoid=False)
        if checkpoint:
            applied = apply_checkpoint(checkpoint, loaded, preprocessing, chosen.prefix)
        elif loaded.architecture.library == "python" and isinstance(model, str):
            again = load_model(model, chosen, None, labels)
            if weights_of(loaded.module) != weights_of(again.module):
                raise InputError(f"{model} gives other weights each time, so they are random. Set model.checkpoint.")
        backbone, form = _backbone(loaded, preprocessing, model, len(chosen.classes or metadata.classes or names))
    readout = backbone.architecture.readout
    count = readout.logits if readout else len(loaded.module.get_submodule(backbone.architecture.head).weight)
    return _Opened(loaded, backbone, count, applied.sigmoid or form == "sigmoid", metadata, notes + applied.notes)


def _open_onnx(model: str, settings: Settings, names: Sequence[str]) -> _Opened:
    from ladder_ray.models.onnx_classifier.files import load_onnx  # few audits need the time that it takes to import

    if settings.model.checkpoint:
        raise InputError("An ONNX file holds its own weights. Leave out model.checkpoint.")
    if not Location.of(model).is_file():
        raise InputError(f"The ONNX file {model} does not exist.")
    with load_errors(f"The ONNX file {model} does not load as a classifier"):
        file = load_onnx(model, settings, len(settings.model.classes or names), class_advice(names))
    own, sigmoid = file.metadata, file.form == "sigmoid"
    return _Opened(
        file.loaded, file.backbone, file.logits, sigmoid, own.recorded, own.notes, own.thresholds, own.decoding
    )


def head_of(backbone: Backbone, output: int | None, threshold: float | None) -> Heads:
    if readout := backbone.architecture.readout:
        weight = np.eye(readout.logits, readout.features + readout.logits, readout.features, np.float32) / readout.scale
        return Heads.of_layer(weight, np.zeros(readout.logits, np.float32), output, threshold)
    weights, layer = safetensors.torch.load(backbone.weights), backbone.architecture.head
    weight = weights[f"{layer}.weight"].flatten(1).numpy()
    bias = weights[f"{layer}.bias"].numpy() if f"{layer}.bias" in weights else np.zeros(len(weight), weight.dtype)
    return Heads.of_layer(weight, bias, output, threshold)


def _backbone(
    loaded: Loaded, preprocessing: Preprocessing, source: str | Loaded, classes: int
) -> tuple[Backbone, Form]:
    module, is_own_code = loaded.module, loaded.architecture.library == "python"
    # A library's classifier is known to give scores. The user's code may give features, which the class count reveals.
    head, readout, form = find_output(module, preprocessing, classes if is_own_code else 0)
    architecture = replace(loaded.architecture, head=head, readout=readout)
    if not is_own_code:
        return Backbone(architecture, preprocessing, weights_of(module)), form
    # Weights do not show a change to the code, so what it makes of two images is part of the fingerprint too.
    with torch.no_grad():
        trial = Features(copy.deepcopy(module), architecture)(preprocessing.cpu_inputs(preprocessing.noise())).numpy()
    architecture = replace(architecture, arguments={"trial": digest(f"{np.abs(trial).sum():.4g}", repr(type(module)))})
    code = source if isinstance(source, str) else module
    return Backbone(architecture, preprocessing, weights_of(module), code), form


def _recorded_classes(metadata: Metadata, count: int, stated: tuple[str, ...], file: str) -> tuple[str, ...]:
    """The names in the model's file, which the user may replace but not reorder. One logit has two classes."""
    if len(metadata.classes) != max(count, 2):
        return ()
    pairs = zip(stated, metadata.classes, strict=False)
    if len(stated) > 1 and any(one in metadata.classes and one != own for one, own in pairs):
        raise InputError(
            f"model.classes is in another order than the {file}'s own classes ({some(metadata.classes)}). "
            "Leave it out to use those."
        )
    return stated or metadata.classes


def _outputs(loaded: Loaded, count: int, settings: Settings) -> Classes:
    """A checkpoint's classes need not be those of its architecture's pretrained weights."""
    own, known = loaded.outputs, imagenet()
    if own and len(own.names) == count and not (settings.model.classes and settings.model.checkpoint):
        return own
    aliases = known.aliases if count == len(known.names) else {}
    synsets = {name: at for name, at in aliases.items() if name[1:].isdigit()}
    return Classes(Classes.numbered(count).names, synsets | {f"LABEL_{at}": at for at in range(count)})
