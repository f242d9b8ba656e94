"""`ladder copies`' search beside imagededup and cleanvision, on Parquet files' images with copies planted in them.

    python benchmarks/planted_copies.py FOLDER IMAGES.parquet... [--images N] [--seed N] [--peers]

A cell has the percentage of each kind of copy that is listed with its original, and the number of listed pairs that
were not planted. Those pairs may be copies that the data had, so others.png in FOLDER shows Ladder's.
"""

import argparse
import itertools
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from quality.tables import markdown

from ladder_ray.core.location import Location
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.images import decode
from ladder_ray.data.reading import Data
from ladder_ray.run.copies import KnownWithCrops
from ladder_ray.run.fingerprints import with_fingerprints

Rng = np.random.Generator
Tool = Callable[[Path], Iterable[Iterable[str]]]  # from a folder to the sets of copies in it
PLANTED = 60  # in each way


def resized(image: Image.Image, rng: Rng) -> Image.Image:
    return image.resize(
        (np.array(image.size) * rng.uniform(0.5, 1.3)).round().astype(int).tolist(), Image.Resampling.BILINEAR
    )


def cropped(image: Image.Image, rng: Rng) -> Image.Image:
    """Up to 8% off each edge."""
    left, top, right, bottom = (rng.uniform(0, 0.08, 4) * np.tile(image.size, 2)).round().astype(int).tolist()
    return image.crop((left, top, image.width - right, image.height - bottom))


WAYS: dict[str, tuple[Callable[[Image.Image, Rng], Image.Image], int]] = {  # a change, and the lowest JPEG quality
    "resized": (resized, 90),
    "saved": (lambda image, _: image, 60),
    "cropped": (cropped, 90),
    "all": (lambda image, rng: resized(cropped(image, rng), rng), 75),
}


def plant(source: Path, images: Path, count: int, rng: Rng) -> dict[str, set[frozenset[str]]]:
    cells = pd.read_parquet(source, columns=["image"]).image
    images.mkdir(parents=True)
    ways, pairs = [way for way in WAYS for _ in range(PLANTED)], {way: set[frozenset[str]]() for way in WAYS}
    for number, (cell, way) in enumerate(itertools.zip_longest(rng.permutation(cells)[:count], ways)):
        image = decode(cell["bytes"])
        image.save(images / f"{number}.jpg", quality=95)
        if way:
            change, lowest = WAYS[way]
            change(image, rng).save(images / f"{number}-{way}.jpg", quality=int(rng.integers(lowest, 95)))
            pairs[way].add(frozenset((f"{number}.jpg", f"{number}-{way}.jpg")))
    return pairs


def by_ladder(images: Path) -> Iterable[Iterable[str]]:
    pd.DataFrame({"file_name": [file.name for file in images.glob("*.jpg")], "label": "a"}).to_csv(
        images.parent / "list.csv"
    )
    settings, stages = DataSettings(root=str(images)), Location.of(images.parent / "stages")
    table = with_fingerprints(
        Data(Location.of(images.parent / "list.csv"), settings).every_image(), stages, serial_map, settings
    )
    return pd.Series(table.ids[:]).groupby(KnownWithCrops.of(table, serial_map, None).copy_numbers()).agg(list)


def by_cleanvision(images: Path) -> Iterable[Iterable[str]]:
    from cleanvision import Imagelab

    lab, kinds = Imagelab(str(images), verbose=False), ("near_duplicates", "exact_duplicates")
    lab.find_issues({kind: {} for kind in kinds}, n_jobs=1, verbose=False)
    return [[Path(file).name for file in files] for kind in kinds for files in lab.info[kind]["sets"]]


def by_imagededup(images: Path) -> Iterable[Iterable[str]]:
    from imagededup.methods import PHash

    found = PHash(verbose=False).find_duplicates(image_dir=str(images), num_enc_workers=0, num_dist_workers=0)
    return [(name, other) for name, others in found.items() for other in others]


def show(pairs: list[frozenset[str]], images: Path) -> None:
    sheet = Image.new("RGB", (6 * 264, 128 * (1 + len(pairs) // 6)), "white")
    for place, pair in enumerate(pairs):
        for side, name in enumerate(pair):
            sheet.paste(Image.open(images / name).resize((128, 128)), (place % 6 * 264 + side * 128, place // 6 * 128))
    sheet.save(images.parent / "others.png")


def cell(tool: Tool, images: Path, planted: dict[str, set[frozenset[str]]]) -> str:
    start = time.monotonic()
    listed = {frozenset(pair) for names in tool(images) for pair in itertools.combinations(names, 2)}
    seconds, others = time.monotonic() - start, listed.difference(*planted.values())
    if tool is by_ladder:
        show(sorted(others, key=sorted)[:48], images)
    shares = ", ".join(f"{100 * len(listed & pairs) / len(pairs):.0f}" for pairs in planted.values())
    print(f"{images.parent.name}, {tool.__name__}: {seconds:.0f} s")
    return f"{shares}; {len(others):,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_true")
    given, rows = parser.parse_args(), []
    tools = {"Ladder": by_ladder} | (
        {"imagededup": by_imagededup, "cleanvision": by_cleanvision} if given.peers else {}
    )
    for source in given.sources:
        images = given.folder / source.stem / "images"
        shutil.rmtree(images, ignore_errors=True)
        planted = plant(source, images, given.images, np.random.default_rng(given.seed))
        cells = {name: cell(tool, images, planted) for name, tool in tools.items()}
        rows.append({"Images of": f"`{source.stem}`", **cells})
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
