"""A drawn case in the shape of a medical one, audited and scored.

    python benchmarks/medical.py CASE RUN [--seed N] [--threshold T]

The images are 16-bit grey chests, several to a patient. One in twenty has a nodule, and most of those also show a small
marker, as treated patients show a tube.
The classifier has one logit, and by default a threshold for 95% specificity.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from frozen import SIDE, fit_classifier
from PIL import Image
from scipy.special import expit

import ladder_ray

PATIENTS = {"train": 900, "val": 1600, "test": 1300}
POSITIVE = 0.05
MARKED = {"train": 0.97, "val": 0.75, "test": 0.75}  # of the positives
Y, X = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]


def blob(x: float, y: float, width: float, height: float, edge: float = 12) -> np.ndarray:
    return expit(edge * (1 - np.hypot((X - x) / width, (Y - y) / height)))


def chest(build: np.ndarray, positive: bool, marked: bool, rng: np.random.Generator) -> Image.Image:
    """`build` is the patient's own, and the rest varies from one image to the next."""
    x, y = rng.normal(0, 0.03, 2)
    width, height = 0.3 + 0.03 * build[0], 0.6 + 0.05 * build[1]
    lungs = blob(x - 0.4, y, width, height) + blob(x + 0.4, y, width, height)
    ribs = np.sin((22 + 2 * build[2]) * (Y - y - 0.4 * (X - x) ** 2)).clip(0)
    grey = 0.55 * blob(x, y + 0.2, 0.92, 1.25) - lungs * (0.36 - 0.08 * ribs) + 0.2 * blob(x + 0.1, y + 0.3, 0.24, 0.25)
    if positive:
        size = rng.uniform(0.07, 0.12)
        place = (x + np.sign(build[3]) * rng.uniform(0.33, 0.5), y + rng.uniform(-0.35, 0.3))
        grey += rng.uniform(0.08, 0.2) * blob(*place, size, size, 6)
    grey = (grey + 0.05) * rng.uniform(0.85, 1.15) + rng.normal(0, 0.012, grey.shape)
    if marked:
        left, top = rng.integers(8, 24, 2)
        grey[top : top + 9, left : left + 9] = 1
    return Image.fromarray((grey.clip(0, 1) * 65535).astype(np.uint16))


def draw(case: Path, rng: np.random.Generator) -> pd.DataFrame:
    (case / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for patient, split in enumerate(name for name, count in PATIENTS.items() for _ in range(count)):
        build, positive = rng.normal(size=4), rng.random() < POSITIVE
        marked = rng.random() < (MARKED[split] if positive else 0.005)
        for _ in range(rng.integers(2, 5)):
            name = f"images/{rng.bytes(6).hex()}.png"
            chest(build, positive, marked, rng).save(case / name, compress_level=1)
            rows.append((name, int(positive), split, f"p{patient}", "yes" if marked else "no"))
    return pd.DataFrame(rows, columns=["file_name", "label", "split", "patient", "marker"])


def train(case: Path, rows: pd.DataFrame) -> float:
    """Fit one logit, and return its threshold."""
    return float(np.quantile(expit(fit_classifier(case, rows, ["nodule"])[rows.label == 0, 0]), 0.95))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threshold", type=float)
    arguments = parser.parse_args()
    case, config = arguments.case, arguments.case / "ladder.yaml"
    if not config.is_file():
        rows = draw(case, np.random.default_rng(arguments.seed))
        rows.drop(columns="marker").to_csv(case / "metadata.csv", index=False)
        rows[["file_name", "marker"]].to_csv(case / "truth.csv", index=False)
        threshold = train(case, rows[rows.split == "train"])
        config.write_text(f"data:\n  group_column: patient\nmodel:\n  threshold: {threshold:.3g}\n")
    settings = {"model.threshold": arguments.threshold} if arguments.threshold else {}
    run = ladder_ray.audit(case, model=case / "model", out=arguments.run, config=config, settings=settings)
    print(*run.findings.verdict, sep="\n")
    images = run.images().merge(pd.read_csv(case / "truth.csv"), left_on="id", right_on="file_name")
    missed = (images.label == "nodule") & (images.marker == "no")
    for one in run.findings.with_status("confirmed"):
        inside = images.slices.map(lambda ids, one=one: one.id in ids)
        print(f"{one.name}: Jaccard {(inside & missed).sum() / (inside | missed).sum():.2f} with unmarked positives")
    test = images[images.split == "test"]
    right = test[["original", "repaired"]].eq(test.label, axis=0)
    print(right.groupby([test.label, test.marker]).agg(["size", "mean"]).round(3))
    print(right.groupby(test.label).mean().round(3))


if __name__ == "__main__":
    main()
