"""Both kinds of error of the test for copies, on Parquet files with a column `image`.

python benchmarks/copies.py shoes.parquet fundus.parquet
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from ladder_ray.core.copies import SketchIndex, same_picture, sketch
from ladder_ray.data.images import decode

COPIED = 100  # images, in each way


def saved(image: Image.Image, kind: str, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), kind, quality=quality)
    return decode(file.getvalue())


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(factor * image.width), round(factor * image.height)), Image.Resampling.BILINEAR)


WAYS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 90": lambda image: saved(image, "JPEG", 90),
    "JPEG 75": lambda image: saved(image, "JPEG", 75),
    "JPEG 50": lambda image: saved(image, "JPEG", 50),
    "WebP 80": lambda image: saved(image, "WEBP", 80),
    "Half size": lambda image: scaled(image, 0.5),
    "70%, JPEG 85": lambda image: saved(scaled(image, 0.7), "JPEG", 85),
    "224 x 224, JPEG 75": lambda image: saved(image.resize((224, 224)), "JPEG", 75),
}


def row(file: Path) -> list[str]:
    """The share of the copies that are found, and the pairs of the file's own images that are taken for copies."""
    files = [cell["bytes"] for cell in pq.read_table(file, columns=["image"])["image"].to_pylist()]
    sketches = np.array([sketch(decode(content)) for content in files])
    index, shares = SketchIndex(sketches), []

    def is_found(copy: Image.Image) -> bool:
        return any(same_picture(copy, decode(files[near])) for _, near in index.pairs(sketch(copy)[None]))

    for way in WAYS.values():
        shares.append(np.mean([is_found(way(decode(content))) for content in files[:: len(files) // COPIED]]))
    near = {(min(pair), max(pair)) for pair in index.pairs(sketches).tolist() if files[pair[0]] != files[pair[1]]}
    taken = sorted(pair for pair in near if same_picture(*(decode(files[place]) for place in pair)))
    return [file.stem, f"{len(files):,}", *(f"{share:.0%}" for share in shares), str(len(near)), str(taken)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    print("| Data | Images |", " | ".join(WAYS), "| Pairs compared | Pairs taken for copies |")
    for file in parser.parse_args().files:
        print("|", " | ".join(row(file)), "|", flush=True)


if __name__ == "__main__":
    main()
