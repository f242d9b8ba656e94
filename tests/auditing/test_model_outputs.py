"""Models whose outputs are several sigmoids, share a name, or were never trained; and labels that are uncertain."""

import time

import numpy as np
import pandas as pd
import pytest
import torch
from classifiers import IN_DRIVER, load, photo_folder
from torch import nn

import ladder_ray
from ladder_ray import InputError

PLAIN = {"preprocess.resize": [32, 32], "preprocess.mean": [0] * 3, "preprocess.std": [1] * 3}


@pytest.fixture
def audit(tmp_path):
    def audited(logits, settings, **columns):
        features = np.random.default_rng(1).normal(size=(len(logits), 3))
        frame = pd.DataFrame({"features": list(features), "logits": list(logits), **columns})
        frame.assign(id=[f"r{row:04}" for row in frame.index]).to_parquet(table := tmp_path / "table.parquet")
        return ladder_ray.audit(table, out=tmp_path / "run", settings=IN_DRIVER | settings, progress=False)

    return audited


class Cooled(nn.Sigmoid):
    def forward(self, logits):
        return super().forward(logits / 2)


@pytest.mark.parametrize("last", [nn.Sigmoid, pytest.param(Cooled, marks=pytest.mark.slow)])
def test_a_module_that_ends_in_several_sigmoids_is_audited_and_served_as_one(tmp_path, last):
    data, images = photo_folder(tmp_path / "data", classes="abc")
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3), last()).eval()
    module[2].load_state_dict({"weight": 4 * torch.eye(3), "bias": torch.full((3,), -6.0)})  # no to all three
    settings = IN_DRIVER | PLAIN | {"model.classes": ["a", "b", "c"]}
    run = ladder_ray.audit(data, model=module, out=tmp_path / "run", settings=settings, progress=False)
    rows = run.predictions()
    pixels = torch.tensor(np.stack([images[name] for name in rows.id])).permute(0, 3, 1, 2) / 255
    own = module(pixels).detach().numpy()[np.arange(len(rows)), rows.output.map("abc".index)]
    assert (rows.original == "non-" + rows.output).all()
    assert ((rows.label == rows.output) == (rows.id.str[0] == rows.output)).all()
    np.testing.assert_allclose(rows.original_confidence, 1 - own, atol=1e-5)
    assert any("model.multi_label=false" in warning for warning in run.findings.warnings)
    assert set(ladder_ray.predict(run, data, progress=False).output) == {"a", "b", "c"}


class WithOperatingPoints(nn.Linear):
    """As torchxrayvision's have: NaN marks an output that was never trained."""

    def __init__(self):
        super().__init__(3, 3)
        self.points = nn.Buffer(torch.tensor([0.1, torch.nan, 0.3]))

    def forward(self, features):
        return {"logits": (logits := super().forward(features)), "probabilities": logits.sigmoid()}


def test_sigmoids_beside_the_logits_count_too_and_a_buffer_may_mark_an_untrained_output():
    assert load(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), WithOperatingPoints()), **PLAIN).says_multi_label


def test_a_table_of_several_probabilities_stops_until_their_form_is_stated(audit):
    labels = np.arange(120) % 2
    scores = 0.3 * np.eye(2)[labels] + np.random.default_rng(0).uniform(0.05, 0.4, (120, 2))
    with pytest.raises(InputError, match=r"model\.multi_label=true.*model\.multi_label=false"):
        audit(scores, {}, label=labels)
    rows = audit(scores, {"model.multi_label": True}, label=labels).predictions().query("output == 'output 0'")
    assert (rows.label == "output 0").tolist() == (labels == 0).tolist()
    assert (rows.original == "output 0").tolist() == (scores[:, 0] > 0.5).tolist()


def test_classes_of_one_name_are_told_apart_by_their_indices(audit):
    labels, settings = np.arange(150) % 3, {"model.classes": ["rocket", "boat", "rocket"]}
    logits = 2 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(150, 3))
    with pytest.raises(InputError, match=r'"rocket" is not one.*Several classes have that name'):
        audit(logits, settings, label=np.array(settings["model.classes"])[labels])
    rows, names = audit(logits, settings, label=labels).predictions(), np.array(["rocket (0)", "boat", "rocket (2)"])
    assert (rows.label.tolist(), rows.original.tolist()) == (names[labels].tolist(), names[logits.argmax(1)].tolist())


@pytest.mark.parametrize("names", [["", "Edema", "", "Mass"], ["", "Edema", "", ""]])
@pytest.mark.parametrize("form", ["columns", "multi-hot"])
def test_an_output_with_no_name_is_neither_audited_nor_served(audit, names, form):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, (150, 4))
    logits = 2 * labels - 1 + rng.normal(size=labels.shape)
    columns = {"Edema": labels[:, 1], "Mass": labels[:, 3]} if form == "columns" else {"label": labels.tolist()}
    run = audit(logits, {"model.classes": names, "model.multi_label": True}, **columns)
    named = list(filter(None, names))
    for rows in (run.predictions(), ladder_ray.predict(run, run.findings.data, progress=False)):
        assert set(rows.label) == {*named, *(f"non-{name}" for name in named)}
    edema = run.predictions().query("label in ('Edema', 'non-Edema')")
    assert (edema.original == "Edema").tolist() == (logits[:, 1] > 0).tolist()


@pytest.mark.parametrize("form", ["columns", "multi-hot"])
def test_an_uncertain_label_is_left_out_for_its_output_alone(audit, form):
    rng = np.random.default_rng(0)
    cells = rng.choice([1, 0, -1], (200, 2))
    logits = np.where(cells == 0, -1, 1) + rng.normal(size=cells.shape)
    columns = {"Edema": cells[:, 0], "Mass": cells[:, 1]} if form == "columns" else {"label": cells.tolist()}
    settings = {"model.classes": ["Edema", "Mass"], "model.multi_label": True}
    with pytest.raises(InputError, match=r"uncertain, set data\.uncertain_label"):
        audit(logits, settings, **columns)
    rows = audit(logits, settings | {"data.uncertain_label": "skip"}, **columns).predictions()
    for name, own in zip(("Edema", "Mass"), cells.T, strict=True):
        assert (rows.label[rows.output == name] == name).tolist() == (own[own != -1] == 1).tolist()


@pytest.mark.parametrize("form", ["multi-hot", "indices"])
def test_a_column_of_lists_is_read_in_time_that_grows_as_its_size(audit, tmp_path, form):
    """A correction for no class stops each audit as soon as its labels are read."""
    (tmp_path / "corrections.csv").write_text("id,corrected\nr0000,no such class\n")

    def seconds(outputs):
        labels = np.random.default_rng(0).integers(0, 2, (300, outputs))
        cells = labels.tolist() if form == "multi-hot" else [np.flatnonzero(row).tolist() for row in labels]
        settings = {"model.multi_label": True, "data.corrections": str(tmp_path / "corrections.csv")}
        start = time.process_time()
        with pytest.raises(InputError, match="no such class"):
            audit(4.0 * labels - 2, settings, label=cells)
        return time.process_time() - start

    many, few = (min(seconds(outputs) for _ in range(3)) for outputs in (200, 20))  # one may hold a garbage collection
    assert many < 25 * few
