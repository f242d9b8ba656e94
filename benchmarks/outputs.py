"""Time the audit of a multi-label model on all its outputs, against that of one, and ask its bundle over HTTP.

    python benchmarks/outputs.py CASE FOLDER [--column diagnosis] [--normal normal]

The model is the case's own timm classifier with a new head: a logit for each value of that column of `truth.csv`,
fitted on train, with its threshold at the value's prevalence. Both audits start from an empty run, and share no
embeddings of images.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import ladder_ray


@torch.no_grad()
def build(case: Path, folder: Path, column: str, normal: str) -> None:
    rows = pd.read_csv(case / "metadata.csv").drop(columns="label")
    labels = pd.get_dummies(pd.read_csv(case / "truth.csv")[column], dtype=int).drop(columns=normal)
    model, train = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True).eval(), rows.split == "train"
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([prepare(Image.open(case / name)) for name in rows.file_name[train]])
    features = torch.cat([model.forward_head(model.forward_features(one), pre_logits=True) for one in images.split(32)])
    heads = [LogisticRegression(C=0.1, max_iter=500).fit(features, labels[name][train]) for name in labels]
    weight, bias = (np.concatenate([vars(one)[name] for one in heads]) for name in ("coef_", "intercept_"))
    model.reset_classifier(len(heads))
    model.get_classifier().load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    timm.models.save_for_hf(model, folder / "model", {"label_names": list(labels)}, safe_serialization=True)
    rows.join(labels).to_csv(folder / "metadata.csv", index=False)
    config = {"data": {"root": str(case.resolve())}, "model": {"thresholds": labels[train].mean().round(3).tolist()}}
    (folder / "ladder.yaml").write_text(json.dumps(config))


def seconds(folder: Path, name: str, *options: str) -> float:
    command = ["audit", folder / "metadata.csv", "--model", folder / "model", "--config", folder / "ladder.yaml"]
    command += ["--set", "encoder.cache_gb=0"]
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "ladder_ray", *command, "--out", folder / name, *options], check=True)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--column", default="diagnosis")
    parser.add_argument("--normal", default="normal")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (folder / "ladder.yaml").is_file():
        build(arguments.case, folder, arguments.column, arguments.normal)
    if (folder / "one").exists() or (folder / "all").exists():
        sys.exit(f"Delete the runs in {folder} first.")
    one, every = seconds(folder, "one", "--set", "model.output=0"), seconds(folder, "all")
    print(f"One output: {one:.0f} s. All: {every:.0f} s, which is {every / one:.2f} times as long.")
    with ladder_ray.serve(folder / "all", port=0) as server:
        image = arguments.case / ladder_ray.Run(folder / "all").predictions().id[0]
        print(httpx.post(f"{server.url}/predict", content=image.read_bytes(), timeout=60).json())


if __name__ == "__main__":
    main()
