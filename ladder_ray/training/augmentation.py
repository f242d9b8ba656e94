"""The views of an image and of a report in the paper's recipe (LADDER, appendix B.7.1)."""

from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

_DEGREES, _SHIFT, _SCALES = 20, 0.1, (0.8, 1.2)  # of rotation and of shear; as a share of the side
_ALPHA, _SIGMA = 10, 5  # of the elastic deformation, in pixels


def augmented(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random affine map and then an elastic deformation. (channels, height, width) bytes -> the same"""
    height, width = pixels.shape[1:]
    angle, shear = rng.uniform(-_DEGREES, _DEGREES, 2).tolist()
    shift = (rng.uniform(-_SHIFT, _SHIFT, 2) * (width, height)).tolist()
    moved = functional.affine(pixels, angle, shift, rng.uniform(*_SCALES), [shear, 0], InterpolationMode.BILINEAR)
    # Smoothed uniform noise (Simard et al., 2003). torchvision counts a side as 2.
    field = scipy.ndimage.gaussian_filter(rng.uniform(-1, 1, (height, width, 2)), (_SIGMA, _SIGMA, 0))
    displacement = torch.tensor(_ALPHA * field * 2 / (width, height), dtype=torch.float32)
    return torch.as_tensor(functional.elastic(moved, displacement[None]))


def swapped(statements: Sequence[str], rng: np.random.Generator) -> str:
    """Return a report's sentences in a random order."""
    return ". ".join(statements[at] for at in rng.permutation(len(statements)))
