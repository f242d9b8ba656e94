"""The classifier of a drawn case: a linear head on a frozen ImageNet ResNet-18."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from sklearn.linear_model import LogisticRegression

from ladder_ray.data.images import decode

SIDE = 128


@torch.no_grad()
def fit_classifier(case: Path, rows: pd.DataFrame, outputs: Sequence[str]) -> np.ndarray:
    """Save it as `case/model`, and return its logits for `rows`. Two classes may share one output."""
    preprocessing = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    model = timm.create_model(
        "resnet18.a1_in1k", pretrained=True, num_classes=0, pretrained_cfg_overlay=preprocessing
    ).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([prepare(decode((case / name).read_bytes())) for name in rows.file_name])
    features = torch.cat([model(batch) for batch in images.split(32)]).numpy()
    mean, scale = features.mean(axis=0), features.std(axis=0).mean()
    head = LogisticRegression(C=0.01, max_iter=500).fit((features - mean) / scale, rows.label)
    weight = head.coef_ / scale
    bias = head.intercept_ - weight @ mean
    if len(outputs) > len(weight):  # scikit-learn keeps one row for two classes
        weight, bias = np.vstack([-weight, weight]) / 2, np.append(-bias, bias) / 2
    model.reset_classifier(len(outputs))
    model.fc.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    timm.models.save_for_hf(model, case / "model", {"label_names": list(outputs)}, safe_serialization=True)
    return features @ weight.T + bias
