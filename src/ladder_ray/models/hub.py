"""What the models that come from the Hugging Face hub, or a folder in its layout, have in common."""

from pathlib import Path
from typing import Any

import huggingface_hub
from PIL import Image

from ladder_ray.models.view import View

_FEWEST_PATCHES = 7


def quiet_transformers() -> Any:
    """Imported late because it takes seconds, and without its progress bars over ours."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def model_file(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(huggingface_hub.hf_hub_download(model, name))


def revision(model: str, config: str = "config.json") -> tuple[object, ...]:
    """Changes when the weights do, and is known without loading them."""
    if Path(model).is_dir():
        files = sorted(file for file in Path(model).iterdir() if file.is_file())
        return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return model, model_file(model, config).parent.name


def halved(side: int, patch: int) -> int:
    """The side at which a transformer costs a quarter as much, in whole patches."""
    return min(side, max(_FEWEST_PATCHES, side // patch // 2) * patch)


def processor_view(processor: Any, side: int) -> View:
    """How a transformers image processor would show an image, at this side."""
    return View(
        input_size=(3, side, side),
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=tuple(processor.image_mean),
        std=tuple(processor.image_std),
        crop_mode="center" if getattr(processor, "do_center_crop", False) or processor.size.shortest_edge else "squash",
    )
