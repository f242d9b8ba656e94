"""A case in which each of four classes comes mostly from one site, and each site has its own colour cast.

    python benchmarks/sites.py IMAGES.parquet CASE [--seed N]

IMAGES has Hugging Face's layout, with `image` and `label`. The seed picks the classes. In train and val, nine in ten of
a class's images are from its own site, and test has all sites equally. The classifier is fine-tuned whole. The script
prints the worst group on test of the classifier's head refitted with the true sites, which is a repair's yardstick.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

import ladder_ray
from ladder_ray.data.images import decode

SIDE = 96
GAINS = {"warm": (1.15, 1, 0.85), "cool": (0.85, 1, 1.15), "green": (0.92, 1.12, 0.92), "pink": (1.08, 0.88, 1.08)}
SPLITS = {"train": (400, 0.9), "val": (500, 0.9), "test": (600, 0.25)}  # images of a class, and its own site's share


def draw(source: Path, case: Path, seed: int) -> pd.DataFrame:
    pool, rng, rows = pd.read_parquet(source), np.random.default_rng(seed), []
    (case / "images").mkdir(parents=True, exist_ok=True)
    for home, label in zip(GAINS, rng.choice(sorted(set(pool.label)), len(GAINS), replace=False), strict=True):
        cells, others = iter(rng.permutation(pool.image[pool.label == label])), [one for one in GAINS if one != home]
        for split, (size, share) in SPLITS.items():
            for place in range(size):
                site = home if place < share * size else others[place % len(others)]
                pixels = np.asarray(ImageOps.fit(decode(next(cells)["bytes"]), (SIDE, SIDE))) * GAINS[site]
                name = f"images/{rng.bytes(6).hex()}.jpg"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(case / name, quality=95)
                rows.append((name, label, split, site))
    return pd.DataFrame(rows, columns=["file_name", "label", "split", "site"])


@torch.no_grad()
def worst_group_given_the_sites(case: Path, truth: pd.DataFrame) -> float:
    """The best of several penalties for a head that is fitted on val, with each class and site weighted equally."""
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    rows = truth[truth.split != "train"]
    images = torch.stack([prepare(decode((case / name).read_bytes())) for name in rows.file_name])
    features = scale(torch.cat([model(batch) for batch in images.split(64)]).numpy())
    is_val, groups, worst = (rows.split == "val").to_numpy(), rows.label + " " + rows.site, []
    for inverse_penalty in (0.001, 0.01, 0.1):
        head = LogisticRegression(C=inverse_penalty, max_iter=500)
        head.fit(features[is_val], rows.label[is_val], compute_sample_weight("balanced", groups[is_val]))
        worst.append((rows.label == head.predict(features))[~is_val].groupby(groups).mean().min())
    return max(worst)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("case", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    table = draw(given.source, given.case, given.seed)
    table.drop(columns="site").to_csv(given.case / "metadata.csv", index=False)
    settings = {"train.epochs": 3, "train.batch_size": 32, "train.resolution": SIDE, "ray.fit_on": "driver"}
    out = given.case / "model"
    ladder_ray.train(given.case, model="timm/resnet18.a1_in1k", out=out, settings=settings, progress=False)
    table.to_csv(given.case / "truth.csv", index=False)
    print(f"Given the true sites, a head's worst group is {100 * worst_group_given_the_sites(given.case, table):.1f}.")
