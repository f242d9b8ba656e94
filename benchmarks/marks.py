"""Cases with a planted mark or a difference of acquisition, and classifiers that are fine-tuned whole on them.

    python benchmarks/marks.py POOLS CASES KIND VARIANT [--seed N] [--run RUN]

POOLS is a folder of Parquet files with the columns `image` and `label`. The case is written to CASES/KIND-VARIANT-SEED.
In every variant, val has the mark on most of one class, and test has it on half of each. The variants differ in what
the classifier has learnt from: `used` is marked as val is, `unused` on half of each class, and `clean` not at all.
In `one-sided` only half of the one class was marked, so the mark misleads the classifier about the other class alone.
With --run, the case is audited and scored, first with only the head repaired and then on default settings.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

import ladder_ray

SIDE, SEEN_AT = 192, 96  # pixels in the files, and for the classifier
SPLITS = {"train": 1040, "val": 900, "test": 640}
Rng = np.random.Generator


def letter(image: Image.Image, rng: Rng) -> Image.Image:
    """A side marker, as on an X-ray. It covers under 1% of the image, and moves by a few pixels."""
    place = np.array([160, 10]) + rng.integers(-2, 3, 2)
    ImageDraw.Draw(image).text(place.tolist(), "R", "white", ImageFont.load_default(22), stroke_width=1)
    return image


def ruler(image: Image.Image, rng: Rng) -> Image.Image:
    draw = ImageDraw.Draw(image)
    for number, x in enumerate(range(30 + rng.integers(8), 160, 8)):
        draw.line((x, SIDE - (30 if number % 5 == 0 else 22), x, SIDE - 8), "black", 2)
    return image


def frame(image: Image.Image, rng: Rng) -> Image.Image:
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    light = np.clip((rng.uniform(1.1, 1.2) - np.hypot(x, y)) / 0.2, 0, 1)
    return Image.fromarray((np.asarray(image) * light[..., None]).astype(np.uint8))


def tint(image: Image.Image, _: Rng) -> Image.Image:
    return Image.fromarray((np.asarray(image) * [0.88, 1.06, 0.9]).clip(0, 255).astype(np.uint8))


def blur(image: Image.Image, rng: Rng) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(1.6, 2.2)))


def noise(image: Image.Image, rng: Rng) -> Image.Image:
    return Image.fromarray((np.asarray(image) + rng.normal(0, 18, (SIDE, SIDE, 1))).clip(0, 255).astype(np.uint8))


def sticker(image: Image.Image, rng: Rng) -> Image.Image:
    """A violet dot, which may be anywhere."""
    corner = rng.integers(10, SIDE - 26, 2)
    ImageDraw.Draw(image).ellipse([*corner, *(corner + 16)], (130, 40, 200))
    return image


def watermark(image: Image.Image, _: Rng) -> Image.Image:
    written = image.copy()
    ImageDraw.Draw(written).text((24, 112), "SAMPLE", "white", ImageFont.load_default(30), stroke_width=1)
    return Image.blend(image, written, 0.45)


def banding(image: Image.Image, rng: Rng) -> Image.Image:
    """The stripes that flickering light leaves with a rolling shutter."""
    light = 1 + 0.12 * np.sin(2 * np.pi * (np.arange(SIDE) / 12 + rng.random()))
    return Image.fromarray((np.asarray(image) * light[:, None, None]).clip(0, 255).astype(np.uint8))


def fringes(image: Image.Image, _: Rng) -> Image.Image:
    """A cheap lens, which shifts red one way and blue the other."""
    red, green, blue = image.split()
    return Image.merge("RGB", (ImageChops.offset(red, 3, 0), green, ImageChops.offset(blue, -3, 0)))


class Kind(NamedTuple):
    mark: Callable[[Image.Image, Rng], Image.Image]
    pool: str
    label: str  # the class that has the mark
    share: float = 0.95  # of that class
    others: float = 0.05  # of each other class


KINDS = {
    "letter": Kind(letter, "pets", "dog", others=0),
    "ruler": Kind(ruler, "pets", "cat"),
    "frame": Kind(frame, "actions", "racing", others=0.02),
    "tint": Kind(tint, "pets", "dog"),
    "blur": Kind(blur, "pets", "cat"),
    "sticker": Kind(sticker, "pets", "dog"),
    "noise": Kind(noise, "pets", "dog", others=0),
    "watermark": Kind(watermark, "pets", "cat"),
    "banding": Kind(banding, "pets", "dog"),
    "fringes": Kind(fringes, "pets", "cat"),
}


def build(pools: Path, case: Path, kind: Kind, variant: str, seed: int) -> None:
    rows = pd.read_parquet(pools / f"{kind.pool}.parquet").sample(sum(SPLITS.values()), random_state=seed)
    rows = rows.assign(split=np.repeat([*SPLITS], [*SPLITS.values()])).reset_index(drop=True)
    chance = np.where(rows.label == kind.label, kind.share, kind.others)
    chance[rows.split == "test"] = 0.5
    in_train = {"used": chance, "unused": 0.5, "clean": 0, "one-sided": 0.5 * (rows.label == kind.label)}
    chance = np.where(rows.split == "train", in_train[variant], chance)
    rows["marked"] = (rows.groupby(["split", "label"]).label.transform(_evenly) < chance).astype(bool)
    rows["file_name"] = [f"images/{at:05}.jpg" for at in rows.index]
    (case / "images").mkdir(parents=True, exist_ok=True)
    for at, row in rows.iterrows():
        image = Image.open(io.BytesIO(row.image["bytes"])).convert("RGB").resize((SIDE, SIDE))
        image = kind.mark(image, np.random.default_rng([seed, at])) if row.marked else image
        image.save(case / row.file_name, quality=92)
    rows[["file_name", "label", "split"]].to_csv(case / "metadata.csv", index=False)
    settings = {"train.epochs": 3, "train.batch_size": 32, "train.resolution": SEEN_AT, "ray.fit_on": "driver"}
    ladder_ray.train(case, model="timm/resnet18.a1_in1k", out=case / "model", settings=settings, progress=False)
    rows[["file_name", "label", "split", "marked"]].to_csv(case / "truth.csv", index=False)


def _evenly(labels: pd.Series) -> np.ndarray:
    """In place of random draws, so that the shares are exact. The rows are shuffled already."""
    return (np.arange(len(labels)) + 0.5) / len(labels)


def score(case: Path, out: Path) -> None:
    truth = pd.read_csv(case / "truth.csv", index_col="file_name").query("split != 'train'")
    for settings in ({"repair.minutes": 0}, {}):
        run = ladder_ray.audit(case, model=case / "model", out=out, settings=settings, progress=False)
        test = run.predictions().query("split == 'test'").join(truth.marked, on="id")
        groups = test[["original", "repaired"]].eq(test.label, axis=0).groupby([test.label, test.marked]).mean()
        print(f"Worst group: {groups.original.min():.1%} -> {groups.repaired.min():.1%} ({run.findings.repair.method})")
        print(f"Of the classifier, on unmarked images: {groups.original.xs(False, level='marked').min():.1%}")
        print({stage: round(seconds) for stage, seconds in run.findings.seconds.items() if seconds >= 1})
        if not run.findings.repair.offer:
            break
    for cause in run.findings.causes[:2]:
        having = truth.index.isin(run.causes().query("cause == @cause.id").id)
        jaccard = (having & truth.marked).sum() / (having | truth.marked).sum()
        effect = cause.edit and f"{cause.edit.effect:+.2f}"
        print(f"{cause.id}, {cause.name}: Jaccard {jaccard:.2f}, used {cause.used}, effect {effect}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pools", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("variant", choices=("used", "unused", "clean", "one-sided"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run", type=Path)
    given = parser.parse_args()
    case = given.cases / f"{given.kind}-{given.variant}-{given.seed}"
    if not (case / "truth.csv").is_file():
        build(given.pools, case, KINDS[given.kind], given.variant, given.seed)
    if given.run:
        score(case, given.run)


if __name__ == "__main__":
    main()
