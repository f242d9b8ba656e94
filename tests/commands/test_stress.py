import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import NO_ENCODER, features_table, ladder
from PIL import Image

import ladder_ray

pytestmark = pytest.mark.slow


class ByRedness(torch.nn.Module):
    """It sees only how much redder than blue an image is."""

    def __init__(self):
        super().__init__()
        self.pool, self.head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Linear(3, 2, bias=False)
        self.head.weight.data = torch.tensor([[-5.0, 0, 5], [5, 0, -5]])

    def forward(self, images):
        return self.head(self.pool(images).flatten(1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A red or a blue square on a pale ground, of varied brightness, under a light whose warmth varies."""
    folder, rng, rows = tmp_path_factory.mktemp("lit"), np.random.default_rng(0), []
    for number in range(600):
        label, warmth = ("plum", "tomato")[number % 2], rng.normal(0, 0.15)
        pixels = rng.normal(rng.uniform(120, 200), 4, (32, 32, 1)).repeat(3, 2)
        pixels[10:22, 10:22] = np.array([(30, 30, 150), (150, 30, 30)][number % 2]) + rng.normal(0, 5, 3)
        lit = pixels * 2 ** (warmth * np.array([1, 0, -1]))
        Image.fromarray(lit.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
        rows.append({"file_name": f"{number}.png", "label": label, "split": "val" if number < 450 else "test"})
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    seeing = {"preprocess.resize": [32, 32], "preprocess.mean": [0.5] * 3, "preprocess.std": [0.5] * 3}
    settings = NO_ENCODER | seeing | {"model.classes": ["plum", "tomato"], "confounders.enabled": False}
    return ladder_ray.audit(folder, model=ByRedness(), out=folder / "run", settings=settings, progress=False)


def test_an_audit_proves_the_dial_that_goes_with_errors(run):
    cause = run.findings.causes[0]
    assert "warmth" in cause.name
    assert (cause.used, cause.edit.changes) == (True, ("turn",))
    assert min(cause.edit.adding.size, cause.edit.removing.size) > 30
    assert "the white balance alone changes the answers" in " ".join(run.findings.verdict)


def test_only_the_dials_that_the_classifier_reads_cost_it_accuracy(run, tmp_path, browser):
    found = ladder_ray.stress(run, out=tmp_path / "stress.html", settings={"stress.images": 100}, progress=False)
    dials = {dial.name: dial for dial in found.dials}
    assert (len(dials), found.images) == (10, 100)
    coolest, *_, warmest = dials["warmth"].settings
    assert coolest.classes["tomato"].accuracy < 0.1 < 0.99 < coolest.classes["plum"].accuracy
    assert warmest.classes["plum"].accuracy < 0.1 < 0.99 < warmest.classes["tomato"].accuracy
    assert dials["warmth"].val_range == pytest.approx(0.3 * np.array([-1.645, 1.645]), abs=0.08)
    assert all(abs(dials[name].worst().change) < 0.05 for name in ("blur", "noise", "tint", "exposure"))

    page = browser.new_page()
    page.goto((tmp_path / "stress.html").as_uri())
    assert "Within the range that val spans, it loses to warmth" in page.inner_text("#verdict")
    assert (page.locator("svg").count(), page.locator("polyline").count(), page.locator("img").count()) == (10, 30, 70)


def test_the_command_prints_a_table_or_json(cluster, audited_without_encoder):
    arguments = ("stress", audited_without_encoder.path, "--set", "stress.images=20", "--set", "ray.extract_on=driver")
    assert "Warmth" in ladder(*arguments).stdout
    assert json.loads(ladder(*arguments, "--json").stdout)["images"] == 20


def test_a_run_of_features_is_refused(tmp_path):
    run = ladder_ray.audit(features_table(), out=tmp_path, settings={"ray.fit_on": "driver"}, progress=False)
    with pytest.raises(ladder_ray.InputError, match="no images to edit"):
        ladder_ray.stress(run, progress=False)
