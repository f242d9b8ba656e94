"""A case to try Ladder on: handwritten digits, odd or even, and a classifier that learns the colour of the ink.

The digits are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998).
"""

import io
from collections.abc import Iterator

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.progress import Progress
from ladder_ray.models.backbone import timm_backbone
from ladder_ray.models.preprocessing import Pixels, Preprocessing
from ladder_ray.run.models import timm_files

_CLASSES = ("even digit", "odd digit")
_INKS = {"red": (205, 30, 30), "blue": (25, 60, 205)}  # the usual ink of each class
_SPLITS = {"train": (497, 0.03), "val": (900, 0.15), "test": (400, 0.5)}  # images, and the share in the other ink
_SIDE = 96
_ARCHITECTURE = "resnet10t"
_PREPROCESSING = Preprocessing((3, 32, 32), "bilinear", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
_EPOCHS = 3


def case_files(seed: int, progress: Progress) -> Iterator[tuple[str, bytes]]:
    """The path and the content of each: the images, `model/`, `truth.csv` and, last, `metadata.csv`."""
    digits, rng = load_digits(), np.random.default_rng(seed)
    order = rng.permutation(len(digits.target))
    labels = digits.target[order] % 2
    splits = [name for name, (count, _) in _SPLITS.items() for _ in range(count)]
    unusual = [rng.random() < _SPLITS[split][1] for split in splits]
    inks = [list(_INKS)[label ^ swapped] for label, swapped in zip(labels, unusual, strict=True)]
    images = [_written(digits.images[at], ink) for at, ink in zip(order, inks, strict=True)]
    rows = [f"images/{at:04}.png,{_CLASSES[label]},{splits[at]}" for at, label in enumerate(labels)]
    for at, image in enumerate(images):
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        yield f"images/{at:04}.png", buffer.getvalue()
    count, crop = _SPLITS["train"][0], _PREPROCESSING.cropper()
    network = _train(np.stack([crop(image) for image in images[:count]]), labels[:count], seed, progress)
    for name, content in timm_files(timm_backbone(network, _PREPROCESSING), _CLASSES).items():
        yield f"model/{name}", content
    truth = [f"{row},{ink}" for row, ink in zip(rows, inks, strict=True)]
    yield "truth.csv", ("\n".join(["file_name,label,split,ink", *truth, ""]).encode())
    yield "metadata.csv", ("\n".join(["file_name,label,split", *rows, ""]).encode())


def _written(strokes: Floats, ink: str) -> Image.Image:
    """(8, 8) values up to 16 -> the digit in ink on paper"""
    padded = Image.fromarray(np.pad(strokes / 16, 1).astype(np.float32))
    cover = np.clip(2 * np.asarray(padded.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) - 0.4, 0, 1)[..., None]
    return Image.fromarray((cover * _INKS[ink] + (1 - cover) * 250).astype(np.uint8))


def _train(pixels: Pixels, labels: Ints, seed: int, progress: Progress) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network: torch.nn.Module = timm.create_model(_ARCHITECTURE, num_classes=len(_CLASSES))
        inputs, targets = _PREPROCESSING.normalise(pixels, torch.device("cpu")), torch.tensor(labels)
        optimiser = torch.optim.AdamW(network.parameters(), lr=3e-4)
        for epoch in range(_EPOCHS):
            progress.advance(epoch, _EPOCHS, "epochs")
            order = torch.randperm(len(labels))
            for at in chunks(len(labels), 32):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(inputs[order[at]]), targets[order[at]]).backward()
                optimiser.step()
    return network
