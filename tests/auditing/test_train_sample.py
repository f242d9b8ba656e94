"""What an audit says of its causes in train."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import NO_ENCODER

import ladder_ray


@pytest.mark.slow
@pytest.mark.parametrize("filled", [True, False])
def test_a_columns_share_of_train_is_given_only_if_train_has_the_column(case, tmp_path, filled):
    truth, data = pd.read_csv(case / "truth.csv"), shutil.copytree(case, tmp_path / "data")
    rows = pd.concat([truth[truth.split == split][:400] for split in ("train", "val")])
    unusual = (rows.label == "odd digit") == (rows.ink == "red")
    rows["oddness"] = (unusual + np.random.default_rng(0).random(len(rows)) / 10).where(filled | (rows.split == "val"))
    rows[["file_name", "label", "split", "oddness"]].to_csv(data / "metadata.csv", index=False)
    settings = NO_ENCODER | {"confounders.enabled": False, "data.attribute_columns": "oddness", "repair.minutes": 0}
    run = ladder_ray.audit(data, model=data / "model", out=tmp_path / "run", settings=settings, progress=False)
    (cause,) = (cause for cause in run.findings.causes if cause.source == "column")
    if filled:
        assert cause.in_train.share == pytest.approx(unusual[rows.split == "train"].mean(), abs=0.01)
        assert cause.in_train.val_share == pytest.approx(unusual[rows.split == "val"].mean(), abs=0.01)
    else:
        assert cause.in_train is None
