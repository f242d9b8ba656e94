"""A case with a planted artefact, for checking a repair on a kind of bias that it was not built on.

    python benchmarks/planted.py IMAGES.parquet KIND CASE [--classes NAME...] [--seed N]

IMAGES has Hugging Face's layout, with `image` and `label`. In train and val, the artefact is on 95% of the images of
every second class and on 5% of the others'. In test it is on half of each.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from frozen import SIDE, fit_classifier
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from ladder_ray.data.images import decode

SPLITS = {"train": (500, 0.95), "val": (500, 0.95), "test": (400, 0.5)}  # images of a class, and the usual share


def caption(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    word, corner = "".join(rng.choice(list("ABCDEFGHKLMNPRSTUW"), 7)), (rng.integers(4, 24), rng.integers(84, 104))
    ImageDraw.Draw(image).text(corner, word, "white", font_size=20, stroke_width=2, stroke_fill="black")
    return image


def blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2.5)))


def grey(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return image.convert("L").convert("RGB")


def frame(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    width = int(rng.integers(4, 10))
    return ImageOps.expand(ImageOps.crop(image, width), width, "white")


def tint(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.blend(image, Image.new("RGB", image.size, (40, 90, 255)), rng.uniform(0.2, 0.35))


def dot(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    ImageDraw.Draw(image).circle(tuple(rng.integers(16, SIDE - 16, 2)), rng.integers(8, 13), "red")
    return image


KINDS = {plant.__name__: plant for plant in (caption, blur, grey, frame, tint, dot)}


def write_case(source: Path, kind: str, case: Path, classes: Sequence[str], seed: int) -> None:
    pool, rng, rows = pd.read_parquet(source), np.random.default_rng(seed), []
    pool["label"], needed = pool.label.astype(str), sum(size for size, _ in SPLITS.values())
    classes = sorted(classes or set(pool.label))
    if few := [label for label in classes if (pool.label == label).sum() < needed]:
        raise SystemExit(f'A class needs {needed:,} images, and {source} has fewer of "{few[0]}".')
    (case / "images").mkdir(parents=True, exist_ok=True)
    for place, label in enumerate(classes):
        cells = iter(rng.permutation(pool.image[pool.label == label]))
        for split, (size, usual) in SPLITS.items():
            for planted in np.arange(size) < round(size * (usual if place % 2 else 1 - usual)):
                image = ImageOps.fit(decode(next(cells)["bytes"]), (SIDE, SIDE))
                name = f"images/{rng.bytes(6).hex()}.jpg"
                (KINDS[kind](image, rng) if planted else image).save(case / name, quality=95)
                rows.append((name, label, split, "yes" if planted else "no"))
    table = pd.DataFrame(rows, columns=["file_name", "label", "split", kind])
    table.drop(columns=kind).to_csv(case / "metadata.csv", index=False)
    fit_classifier(case, table[table.split == "train"], classes)
    table.to_csv(case / "truth.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("case", type=Path)
    parser.add_argument("--classes", nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=0)
    write_case(**vars(parser.parse_args()))
