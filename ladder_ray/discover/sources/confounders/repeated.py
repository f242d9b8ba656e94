"""Marks that repeat at one place in a small share of the images, found with no label and no answer.

The fine detail of photos is much like noise. Where some images share a mark, their detail in that window points one
way, which stands out as a leading principal axis.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg import eigh

from ladder_ray.core.arrays import Bools, unit
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.core.views import fine_detail

_WINDOW, _STEP = 12, 4  # pixels of a thumbnail
_MOST = 4  # sets of images, each of which costs a search
_OUTLYING = 3.5  # robust standard deviations along the axis, from which an image is taken to have the mark


def sharing_a_patch(thumbnails: NDArray[np.uint8]) -> Iterator[Bools]:
    """Yield some distinct sets of the (n, 3, SIDE, SIDE) images, the likeliest to share a mark first. Each is (n,)."""
    detail = fine_detail(thumbnails.mean(axis=1, dtype=np.float32))
    windows = sliding_window_view(detail, (_WINDOW, _WINDOW), axis=(1, 2))[:, ::_STEP, ::_STEP]
    places, size = list(np.ndindex(windows.shape[1:3])), _WINDOW**2
    # What all places have in common, such as level edges, is whitened away.
    usual = unit(windows[:, 2::4, 2::4].reshape(-1, size))
    variances, axes = np.linalg.eigh(usual.T @ usual)
    whitening, found = axes / np.sqrt(variances + variances.mean() / 10 + 1e-9), []
    for row, column in places:
        points = unit(windows[:, row, column].reshape(-1, size) @ whitening)
        scores = points @ eigh(points.T @ points, subset_by_index=(size - 1, size - 1))[1][:, 0]
        scores *= np.sign(np.sum(scores**3))
        members = scores > np.median(scores) + _OUTLYING * 1.48 * np.median(np.abs(scores - np.median(scores)))
        # An edge occurs with either sign, and a mark with one.
        found.append((float(np.sum(scores**3)), members))
    chosen = list[Bools]()
    for _, members in sorted(found, key=lambda pair: -pair[0]):
        is_new = all(np.sum(members & earlier) < members.sum() / 2 for earlier in chosen)
        if is_new and members.sum() >= THRESHOLDS.min_members and len(chosen) < _MOST:
            chosen.append(members)
    yield from chosen
