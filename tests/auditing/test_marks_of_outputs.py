"""Marks in a model of many outputs with patients' ids, where each test's share of the error rate is tiny."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NO_ENCODER
from marked import COUNT, SIDE, planted, square
from PIL import Image

import ladder_ray

NAMES = [f"finding {at}" for at in range(14)]


@pytest.mark.slow
def test_a_mark_is_found_and_edited_for_every_output_that_it_gives_away(tmp_path):
    rng, patients = np.random.default_rng(0), np.arange(COUNT) // 2
    marked = (rng.random(COUNT // 2) < 0.5)[patients]
    labels = (rng.random((COUNT // 2, 14)) < 0.3)[patients]
    labels[:, 9:] = marked[:, None] ^ (rng.random((COUNT // 2, 5)) < 0.05)[patients]
    for at, image in enumerate(planted((square, marked))):
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / f"{at}.png")
    columns = {"file_name": [f"{at}.png" for at in range(COUNT)], "patient_id": patients, "split": "val"}
    pd.DataFrame(columns | dict(zip(NAMES, 1 * labels.T, strict=True))).to_csv(tmp_path / "metadata.csv", index=False)
    # Each output goes by the contrast between the mark's white edge and its black middle.
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, SIDE), torch.nn.Flatten(), torch.nn.Linear(2, 14))
    with torch.no_grad():
        for values in model.parameters():
            values.zero_()
        model[0].weight[:, 0, 54, 4:10], model[0].weight[:, 0, 56:58, 6:8] = 1 / 6, -1 / 4
        model[2].weight[:], model[2].bias[:] = 5, -7
    settings = {"model.classes": NAMES, "preprocess.resize": [SIDE, SIDE], "preprocess.mean": [0] * 3}
    settings |= {"preprocess.std": [1] * 3, "subgroups.enabled": False, "edits.images": 24}
    run = ladder_ray.audit(tmp_path, model=model, out=tmp_path / "run", settings=NO_ENCODER | settings, progress=False)
    marks = [cause for cause in run.findings.causes if cause.source == "confounder"]
    assert run.findings.columns["group"] == "patient_id"
    assert sorted(cause.output for cause in marks) == sorted(NAMES[9:])
    assert {(cause.name, cause.used) for cause in marks} == {
        ("images with a light mark in the bottom left corner", True)
    }
    assert set(run.causes().query("cause == @marks[0].id").id) == {f"{at}.png" for at in np.flatnonzero(marked)}
