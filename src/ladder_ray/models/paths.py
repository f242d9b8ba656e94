"""What can be told from a model's path without PyTorch, so that a refusal is quick."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError


class _PlainTimmConfig(BaseModel):
    architecture: str
    num_classes: int
    label_names: tuple[str, ...]
    label_descriptions: None = None


def plain_classes(model: str) -> Classes | None:
    """Those of a timm folder that simply lists them. Any other model has to be loaded first."""
    try:
        config = _PlainTimmConfig.model_validate_json(Path(model, "config.json").read_bytes())
    except (OSError, ValidationError):
        return None
    names = config.label_names
    return Classes(names) if len(set(names)) == len(names) == config.num_classes > 1 else None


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
