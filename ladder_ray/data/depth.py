"""How many bits a data set's 16-bit images use, which no header says."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Texts
from ladder_ray.core.decoding import FULL_DEPTH
from ladder_ray.core.errors import InputError
from ladder_ray.data.images import Traits

_USUAL_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)  # of cameras and scanners
_FEW = 0.1  # the share of the images that may be odd
_DARK = 4  # bits under the depth, which leave an image 16 grey levels


def depth_of(files: Sequence[Traits], ids: Texts) -> int:
    """The least usual depth that holds most images, and those that are only a little brighter."""
    bits, usual_bits = (np.array([getattr(file, name) for file in files], int) for name in ("bits", "usual_bits"))
    if not (deep := bits > 0).any():
        return FULL_DEPTH
    bits, usual_bits, ids = bits[deep], usual_bits[deep], ids[deep]
    depth = _least_depth(np.median(bits))
    while depth + 1 in bits:
        depth = _least_depth(depth + 1)
    brighter, dark = usual_bits > depth, np.maximum(usual_bits, _USUAL_DEPTHS[0]) <= depth - _DARK
    # Dark images of the same depth shade into the others, with no gap.
    is_apart = dark.any() and usual_bits[dark].max() + 1 not in usual_bits
    odd = brighter | (dark & (is_apart or dark.mean() > 0.5))
    if odd.mean() > _FEW:
        row = int(np.argmax(odd))
        raise InputError(
            f"The 16-bit images do not agree on a depth. Most have their highest value within {depth} bits, but "
            f"{odd.sum():,} of the {len(odd):,} use {'more' if brighter[row] else 'far fewer'}. But for a few pixels, "
            f"{ids[row]} uses {usual_bits[row]}. Set data.bit_depth to the depth that the classifier was trained on, "
            "or save the images with one depth."
        )
    return depth


def _least_depth(bits: float) -> int:
    return next(depth for depth in _USUAL_DEPTHS if depth >= bits)
