"""Pieces of two real photos, and marks to plant on them. Pixels are (n, 3, SIDE, SIDE) bytes."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_sample_images

from ladder_ray.core.appearance import Appearance
from ladder_ray.core.views import Viewed
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.discover.sources.confounders.confounder import confounders_of
from ladder_ray.discover.sources.confounders.groups import Searched, find_groups
from ladder_ray.models.appearance import appearance_of

SIDE, COUNT = 64, 480
LABELS = np.arange(COUNT) % 2


@cache
def _pieces():
    rng, photos, found = np.random.default_rng(0), [Image.fromarray(one) for one in load_sample_images().images], []
    for _ in range(COUNT):
        side = rng.integers(120, 400)
        corner = rng.integers(0, (640 - side, 427 - side))
        piece = photos[rng.integers(2)].resize((SIDE, SIDE), box=(*corner, *(corner + side)))
        found.append(np.rot90(np.asarray(piece), rng.integers(4)).transpose(2, 0, 1))
    return np.stack(found)


def square(pixels, rng):
    pixels[:, :, 54:60, 4:10] = 255
    pixels[:, :, 56:58, 6:8] = 0
    return pixels


def bars(pixels, rng):
    pixels[:, :, :8], pixels[:, :, -8:] = 0, 0
    return pixels


def dot(pixels, rng):
    for image, (top, left) in zip(pixels, rng.integers(0, SIDE - 6, (len(pixels), 2)), strict=True):
        image[:, top : top + 6, left : left + 6] = np.array([150, 20, 230])[:, None, None]
    return pixels


def grey(pixels, rng):
    return pixels.mean(axis=1, keepdims=True).repeat(3, axis=1)


def blur(pixels, rng):
    return ndimage.gaussian_filter(pixels, (0, 0, 1.2, 1.2))


def planted(*marks):
    """Each mark is a function and the (n,) images that get it."""
    pixels, rng = _pieces().astype(float), np.random.default_rng(1)
    for mark, where in marks:
        pixels[where] = mark(pixels[where], rng)
    return pixels.round().clip(0, 255).astype(np.uint8)


def skewed(own=0.95, others=0.05, seed=2):
    """Which images are marked: a share of the second class, and of the first."""
    return np.random.default_rng(seed).random(COUNT) < np.where(LABELS, own, others)


def appearance(pixels, dimensions=None, headers=None):
    files = (np.ones((len(pixels), 2)) if one is None else one for one in (dimensions, headers))
    return Appearance.of_vectors(appearance_of(torch.from_numpy(pixels)).vectors(), *files)


def groups_in(images, labels=LABELS, groups=None, answers=None):
    known = Searched(labels, labels if answers is None else answers, groups, np.arange(len(labels)) % 4 < 2)
    return find_groups(Viewed.of(images), known, 0.001, np.random.default_rng(0))


@dataclass
class Files:
    pixels: object
    headers: object

    def donors(self, order, members, labels):
        return Donors(self.pixels[order[:160]], 1 * members[:160], 1 * np.isin(LABELS[order[:160]], labels))

    def header(self, image):
        return self.headers[image]


def confounders_in(pixels, images=None, headers=None):
    images = images or appearance(pixels)
    return confounders_of(groups_in(images), images, LABELS, Files(pixels, headers))


def jaccard(one, other):
    return (one & other).sum() / (one | other).sum()
