"""What can be told from a model's path without PyTorch, so that a refusal is quick."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError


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
    return Classes(names) if len(set(names)) == len(names) == count > 1 and names[0] != "LABEL_0" else None


def refuse_wrong_path(model: str) -> None:
    """`model` is a folder on this machine, or a name on the hub."""
    path = Path(model).expanduser()
    if path.is_file():
        raise InputError(
            f"The model {model} is a file. Give its architecture, such as --model torchvision:resnet50, "
            f"with --set model.checkpoint={model}."
        )
    if not path.is_dir() and (
        model.startswith(("/", ".", "~")) or model.count("/") > 1 or ("/" in model and path.parent.is_dir())
    ):
        raise InputError(f"The model folder {model} does not exist.")
