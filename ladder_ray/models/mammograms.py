"""The paper's crop of a mammogram to the breast (LADDER, appendix B.7.1)."""

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from ladder_ray.core.arrays import Bools
from ladder_ray.models.preprocessing import Preprocessing

_BACKGROUND = 40  # of 255. Darker pixels count as black


def crop_to_breast(image: Image.Image) -> Image.Image:
    """Drop the columns and then the rows that are constant. Of the rest the longest run stays, so a label goes too."""
    grey = np.asarray(image.convert("L"))
    grey = np.where(grey < _BACKGROUND, 0, grey)
    columns = _longest_run(np.ptp(grey, axis=0) > 0)
    rows = _longest_run((np.ptp(grey, axis=1) > 0) & grey[:, columns].any(axis=1))
    return image.crop((columns.start, rows.start, columns.stop, rows.stop))


def _longest_run(varies: Bools) -> slice:
    runs = [run for (run,) in scipy.ndimage.find_objects(scipy.ndimage.label(varies)[0])]
    return max(runs, key=lambda run: run.stop - run.start, default=slice(0, len(varies)))


@dataclass(frozen=True)
class BreastPreprocessing(Preprocessing):
    def crop(self, image: Image.Image | torch.Tensor) -> torch.Tensor:
        if isinstance(image, torch.Tensor):
            return self.crop(to_pil_image(image.cpu())).to(image.device)
        return super().crop(crop_to_breast(image))
