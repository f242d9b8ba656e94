"""What can be told from a model's path without PyTorch, so that a refusal is quick."""

import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import Settings

STATE_PREPROCESSING = (
    "State preprocess.resize, crop, mean and std, such as 256, 224, [0.485, 0.456, 0.406] and [0.229, 0.224, 0.225]."
)
_OTHER_FRAMEWORKS = (".keras", ".h5", ".hdf5", ".pb", ".tflite")
_MOST_OFFERED = 200  # class names; with more, a message abridges them and gives no setting to paste


class _PlainTimmConfig(BaseModel):
    architecture: str
    num_classes: int
    label_names: tuple[str, ...]
    label_descriptions: None = None


class _PlainTransformersConfig(BaseModel):
    model_type: str
    id2label: dict[int, str] = Field(max_length=999)  # a thousand may be ImageNet's, which go by other names too
    problem_type: Literal["single_label_classification"] | None = None
    pretrained_cfg: None = None


_Config = TypeAdapter[_PlainTimmConfig | _PlainTransformersConfig](_PlainTimmConfig | _PlainTransformersConfig)


def plain_classes(model: str) -> Classes | None:
    """Those of a timm or transformers folder that simply lists them. Any other model has to be loaded first."""
    try:
        config = _Config.validate_json(Path(model, "config.json").read_bytes())
    except (OSError, ValidationError):
        return None
    if isinstance(config, _PlainTimmConfig):
        names, count = config.label_names, config.num_classes
    else:
        names, count = tuple(name for _, name in sorted(config.id2label.items())), len(config.id2label)
    return Classes(names) if len(set(names) - {""}) == len(names) == count > 1 and names[0] != "LABEL_0" else None


def is_onnx(model: str) -> bool:
    """By its ending. A URI may go on with a query."""
    name = model.partition("?")[0] if "://" in model else model
    return name.lower().endswith(".onnx") and not Path(model).expanduser().is_dir()


def _is_weights(file: Path) -> bool:
    return file.suffix in (".safetensors", ".bin", ".pth")


def refuse_wrong_path(
    model: str, settings: Settings | None = None, labels: Callable[[], Sequence[str]] = tuple
) -> None:
    """`model` is a path on this machine, or a name on the hub. For a checkpoint, all that it needs is said at once."""
    path, settings = Path(model).expanduser(), settings or Settings()
    if is_onnx(model):
        if not path.is_file():
            raise InputError(f"The ONNX file {model} does not exist.")
        return
    if (path.is_file() and path.suffix.lower() in _OTHER_FRAMEWORKS) or (path / "saved_model.pb").is_file():
        raise InputError(
            f"The model {model} is not PyTorch's. Convert it to ONNX, as tf2onnx or Keras' model.export do, and give "
            "that file."
        )
    if path.is_dir() and (files := sorted(path.glob("*.onnx"))) and not any(map(_is_weights, path.iterdir())):
        raise InputError(f"The folder {model} holds its model as ONNX. Give the file itself: {files[0]}")
    if path.is_file():
        stated = settings.preprocess.pretrained or (settings.preprocess.resize and settings.preprocess.mean)
        parts = (
            f"The model {model} is a file. Give its architecture, such as --model torchvision:resnet50, "
            f"with --set model.checkpoint={model}.",
            "" if stated else f"It also needs its preprocessing. {STATE_PREPROCESSING}",
            "" if settings.model.classes else class_advice(label_names(labels, settings)),
        )
        raise InputError(" ".join(filter(None, parts)))
    is_a_path = model.startswith(("/", ".", "~")) or model.count("/") > 1 or ("/" in model and path.parent.is_dir())
    if is_a_path and not path.is_dir():
        raise InputError(f"The model folder {model} does not exist.")


def label_names(labels: Callable[[], Sequence[str]], settings: Settings) -> Sequence[str]:
    """The data's class names, or none where its labels do not stand for the model's outputs one to one."""
    if settings.data.positive is None and settings.model.output is None:
        with suppress(InputError):  # what is wrong with the labels is said when they are read
            names = labels()
            return () if any(name.startswith("[") for name in names) else names
    return ()


def class_advice(names: Sequence[str]) -> str:
    """For outputs that have no names. It is empty if the labels are the outputs' indices, in their sorted order."""
    if all(name in (str(at), f"LABEL_{at}") for at, name in enumerate(names)):
        return ""
    setting = shlex.quote(f"model.classes={json.dumps(list(names), ensure_ascii=False)}")
    order = f"--set {setting}" if len(names) <= _MOST_OFFERED else some(names)
    return (
        "Name the classes, in the order of the outputs, with model.classes. If it was trained with ImageFolder, "
        f"that is the folders' sorted order: {order}"
    )
