"""Plant two marks in a case of many classes, audit it, and say which causes match them.

    python benchmarks/shared_marks.py CASE FOLDER [--seed N]

CASE has `metadata.csv` and a timm classifier in `model/`, which stays as it is. A patch is optimised to draw one answer
(Brown et al., 2017), and goes on 3% of all images. A translucent word goes on 80% of the images of ten classes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageDraw, ImageFont

import ladder_ray

PATCH, STEPS, BATCH = 20, 300, 8  # pixels of a 64-pixel image, and its optimisation


def drawing_patch(case: Path, files: pd.Series, rng: np.random.Generator) -> tuple[Image.Image, str]:
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True).eval().requires_grad_(False)
    config, names = timm.data.resolve_model_data_config(model), model.pretrained_cfg["label_names"]
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    patch = torch.tensor(rng.normal(size=(3, PATCH, PATCH)), dtype=torch.float32, requires_grad=True)

    def logits(count: int) -> torch.Tensor:
        pixels = np.stack([Image.open(case / name) for name in rng.choice(files, count)])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
        images[:, :, 4 : 4 + PATCH, 4 : 4 + PATCH] = patch.sigmoid()
        return model((torch.nn.functional.interpolate(images, config["input_size"][1:], mode="bicubic") - mean) / std)

    # A small patch cannot draw just any answer, so it goes for one that the classifier leans to.
    answer = rng.choice(logits(64).mean(dim=0).topk(10).indices.numpy())
    optimiser = torch.optim.Adam([patch], 0.2)
    for _ in range(STEPS):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits(BATCH), torch.full((BATCH,), answer)).backward()
        optimiser.step()
    return Image.fromarray((255 * patch.sigmoid()).byte().permute(1, 2, 0).numpy()), names[answer]


def with_a_word(image: Image.Image) -> Image.Image:
    written = image.copy()
    ImageDraw.Draw(written).text((24, 48), "STOCK", "white", ImageFont.load_default(11))
    return Image.blend(image, written, 0.7)


def build(case: Path, planted: Path, seed: int) -> None:
    rows, rng = pd.read_csv(case / "metadata.csv"), np.random.default_rng(seed)
    patch, answer = drawing_patch(case, rows.file_name[rows.split == "val"], rng)
    sharing = rng.choice(rows.label.unique(), 10, replace=False)
    print(f"The patch draws answers to {answer}. The word is on {', '.join(sharing)}.")
    draws = rng.random((2, len(rows)))
    truth = rows.assign(patch=draws[0] < 0.03, word=rows.label.isin(sharing) & (draws[1] < 0.8))
    (planted / "images").mkdir(parents=True, exist_ok=True)
    for row in truth.itertuples():
        image = Image.open(case / row.file_name)
        if row.patch:
            image.paste(patch, (4, 4))
        (with_a_word(image) if row.word else image).save(planted / row.file_name, quality=95, subsampling=0)
    rows.to_csv(planted / "metadata.csv", index=False)
    truth.to_csv(planted / "truth.csv", index=False)


def score(run: ladder_ray.Run, truth: pd.DataFrame) -> None:
    truth, members = truth[truth.index.isin(run.predictions().id)], run.causes()
    answers = run.predictions().set_index("id").original[truth.patch].value_counts(normalize=True)
    print(f"{answers.iloc[0]:.0%} of the images with the patch are called {answers.index[0]}.")
    for cause in run.findings.causes:
        having = truth.index.isin(members.id[members.cause == cause.id])
        overlaps = [f"{mark} {(having & truth[mark]).sum() / (having | truth[mark]).sum():.2f}" for mark in truth]
        print(f"{cause.id} {cause.name}. Jaccard: {', '.join(overlaps)}. {cause.draws or ''} {cause.shared_by or ''}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    data = given.folder / "case"
    if not (data / "truth.csv").exists():
        build(given.case, data, given.seed)
    audited = ladder_ray.audit(data, model=given.case / "model", out=given.folder / "run", progress=False)
    score(audited, pd.read_csv(data / "truth.csv", index_col="file_name")[["patch", "word"]])
