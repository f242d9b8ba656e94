"""Paths that cannot be a model. This needs no PyTorch, so the refusal is quick."""

from pathlib import Path

from ladder_ray.core.errors import InputError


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
