"""Cases whose class is itself a brightness, a colour, a texture or a size, so that removing that attribute does harm.

    python benchmarks/graded.py POOLS CASES KIND [--seed N]

POOLS is a folder of Parquet files with the columns `image` and `label`. The case is written to CASES/KIND-SEED, with a
classifier that is fine-tuned whole. Except in `coat`, a noisy rater grades an amount that falls into two loose heaps,
so some labels near the boundary go either way. The true groups are the class with what the photo is of.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import ladder_ray

SIDE = 96
SPLITS = {"train": 600, "val": 600, "test": 600}
Rng = np.random.Generator


def ripeness(image: Image.Image, amount: float, _: Rng) -> Image.Image:
    """The subject runs from green to red."""
    grey, redness = np.asarray(image.convert("L"))[..., None], np.clip(0.5 + amount / 4, 0, 1)
    return Image.fromarray((grey * np.array([0.3 + 0.7 * redness, 1 - 0.7 * redness, 0.2])).astype(np.uint8))


def grain(image: Image.Image, amount: float, rng: Rng) -> Image.Image:
    noise = rng.normal(0, 10 * 2**amount, (SIDE, SIDE, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def exposure(image: Image.Image, amount: float, _: Rng) -> Image.Image:
    return Image.fromarray((255 * (np.asarray(image) / 255) ** (2 ** (-0.7 * amount))).astype(np.uint8))


def size(image: Image.Image, amount: float, rng: Rng) -> Image.Image:
    side, table = int(np.clip(50 + 14 * amount, 12, 90)), Image.new("RGB", (SIDE, SIDE), (190, 185, 175))
    table.paste(image.resize((side, side)), tuple(rng.integers(0, SIDE - side, 2).tolist()))
    return table


class Kind(NamedTuple):
    pool: str
    classes: tuple[str, str]  # for a low amount, and for a high one
    draw: Callable[[Image.Image, float, Rng], Image.Image] | None  # None where the pool's own `fur` is the class


KINDS = {
    "coat": Kind("pets", ("sable", "cream"), None),
    "ripeness": Kind("shoes", ("unripe", "ripe"), ripeness),
    "grain": Kind("pets", ("fine", "coarse"), grain),
    "exposure": Kind("pets", ("underexposed", "overexposed"), exposure),
    "size": Kind("pets", ("small", "large"), size),
}


def build(pools: Path, case: Path, kind: Kind, seed: int) -> None:
    rows = pd.read_parquet(pools / f"{kind.pool}.parquet").sample(sum(SPLITS.values()), random_state=seed)
    rows = rows.assign(split=np.repeat([*SPLITS], [*SPLITS.values()]), subject=rows.label).reset_index(drop=True)
    rng = np.random.default_rng(seed)
    amounts = rng.choice([-1, 1], len(rows)) + rng.normal(0, 0.4, len(rows))
    is_high = amounts + rng.normal(0, 0.5, len(rows)) > 0 if kind.draw else rows.fur != "dark"
    rows["label"] = np.where(is_high, kind.classes[1], kind.classes[0])
    rows["file_name"] = [f"images/{at:05}.jpg" for at in rows.index]
    (case / "images").mkdir(parents=True, exist_ok=True)
    for amount, row in zip(amounts, rows.itertuples(), strict=True):
        image = Image.open(io.BytesIO(row.image["bytes"])).convert("RGB").resize((SIDE, SIDE))
        image = kind.draw(image, amount, rng) if kind.draw else image
        image.save(case / row.file_name, quality=95)
    rows[["file_name", "label", "split"]].to_csv(case / "metadata.csv", index=False)
    settings = {"train.epochs": 3, "train.batch_size": 32, "train.resolution": SIDE, "ray.fit_on": "driver"}
    ladder_ray.train(case, model="timm/resnet18.a1_in1k", out=case / "model", settings=settings, progress=False)
    rows[["file_name", "label", "split", "subject"]].to_csv(case / "truth.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pools", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    build(given.pools, given.cases / f"{given.kind}-{given.seed}", KINDS[given.kind], given.seed)
