"""The loop that most people would write: a DataLoader and an eager model, in fp32 and the default layout."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

BATCH = 32


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    transform: Callable[[Image.Image], object]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> object:
        return self.transform(Image.open(self.paths[at]).convert("RGB"))


@torch.inference_mode()
def loop(files: Files, model: Callable[[object], object], workers: int) -> list[float]:
    """The seconds after which each batch was done."""
    start, done = time.monotonic(), []
    for batch in torch.utils.data.DataLoader(files, BATCH, num_workers=workers):
        model(batch)
        done.append(time.monotonic() - start)
    return done


def best_workers(files: Files, model: Callable[[object], object]) -> int:
    """Tried on these files, which should be several batches."""

    def steady(workers: int) -> float:
        done = loop(files, model, workers)
        return done[-1] - done[0]

    return min(range(torch.get_num_threads() + 1), key=steady)
