"""A planted mark in a whole audit: found, tested by edits, trained out, resumed and exported."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import NO_ENCODER
from marked import COUNT, LABELS, planted, square
from PIL import Image

import ladder_ray
from ladder_ray.models.backbone import timm_backbone
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.report.sharing import shareable
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.models import timm_files

SPLITS = np.repeat(["train", "val", "test"], [100, 260, COUNT - 360])
MARKED = np.where(SPLITS == "test", np.arange(COUNT) % 4 < 2, LABELS == 1)  # val has no exception, and so no errors
PREPROCESSING = Preprocessing((3, 64, 64), "bilinear", (0.5,) * 3, (0.5,) * 3)
QUICK = NO_ENCODER | {"lora.edited_images": 3000, "lora.batch_size": 32, "lora.fisher_images": 16, "edits.images": 48}


def ring(pixels, rng):
    """What truly tells the classes apart. It is anywhere near the middle, in any colour."""
    y, x = np.mgrid[:64, :64]
    for image, (top, left) in zip(pixels, rng.integers(20, 44, (len(pixels), 2)), strict=True):
        image[:, abs(np.hypot(y - top, x - left) - 10) < 2] = rng.integers(0, 256, (3, 1))
    return pixels


@pytest.fixture(scope="module")
def marked_case(tmp_path_factory):
    """A pretrained network that is fine-tuned to go by the mark alone."""
    folder, pixels = tmp_path_factory.mktemp("marked"), planted((ring, LABELS == 0), (square, MARKED))
    for at, image in enumerate(pixels):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{at}.png")
    columns = {"file_name": [f"{at}.png" for at in range(COUNT)], "label": np.array(["ring", "plain"])[LABELS]}
    pd.DataFrame(columns | {"split": SPLITS}).to_csv(folder / "metadata.csv", index=False)
    torch.manual_seed(0)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    shown = np.random.default_rng(0).random(COUNT) < 0.5
    inputs = PREPROCESSING.cpu_inputs(planted((ring, LABELS == 0), (square, shown)))
    optimiser = torch.optim.Adam(network.parameters(), 5e-4)
    for rows in torch.cat([torch.randperm(COUNT) for _ in range(3)]).split(32):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs[rows]), torch.tensor(shown).long()[rows]).backward()
        optimiser.step()
    (folder / "model").mkdir()
    for name, content in timm_files(timm_backbone(network.eval(), PREPROCESSING), ("ring", "plain")).items():
        (folder / "model" / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def found(cluster, marked_case, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("found") / "run", QUICK | {"repair.minutes": 0}
    return ladder_ray.audit(marked_case, model=marked_case / "model", out=out, settings=settings, progress=False)


def worst_group(run, model):
    rows = run.predictions().query("split == 'test'")
    marked = MARKED[rows.id.str.removesuffix(".png").astype(int)]
    return (rows[model] == rows.label).groupby([rows.label, marked]).mean().min()


def test_a_mark_that_causes_no_errors_is_found_and_shown_to_be_used(found):
    cause, verdict = found.findings.causes[0], " ".join(found.findings.verdict)
    assert (cause.name, cause.tells_class, cause.used) == (
        "images with a light mark in the bottom left corner",
        True,
        True,
    )
    assert set(found.causes().query("cause == 'c1'").id) == {f"{at}.png" for at in np.flatnonzero(MARKED) if at >= 100}
    assert cause.edit.interval[0] > 0.3
    assert (cause.auroc.inside.value, cause.auroc.outside.value, cause.slices) == (None, None, ())
    assert "repair.minutes allows" in verdict
    assert re.search(r"in about \d minutes, run `ladder repair RUN --method edited-lora`", verdict)
    assert Path(found.report).read_text(encoding="utf-8").count("after: ") >= 6


def test_other_commands_take_a_cause_that_has_no_slice(found):
    checked = [one.name for one in ladder_ray.check(found, min_slice_accuracy=0.1).checks]
    assert checked
    assert not any("(c1)" in name for name in checked)
    with pytest.raises(ladder_ray.InputError, match="has no weak slice"):
        ladder_ray.errors(found, slices=["c1"])


def test_a_header_is_not_quoted_in_the_report_for_sharing(found):
    cause = found.findings.causes[0].model_copy(update={"source": "header", "name": 'images whose EXIF Make is "Acme"'})
    assert "Acme" not in shareable(found.findings.model_copy(update={"causes": (cause,)})).model_dump_json()


def test_a_fair_cause_is_not_trained_out(found, tmp_path):
    run = shutil.copytree(found.path, tmp_path / "run")
    with pytest.raises(ladder_ray.InputError, match="found none that the classifier may use"):
        ladder_ray.repair(run, method="edited-lora", settings={"repair.fair": "c1"}, progress=False)


def test_auto_trains_it_out_and_resumes_and_the_export_answers_alike(found, marked_case, tmp_path, monkeypatch):
    run, steps, note = shutil.copytree(found.path, tmp_path / "run"), [], CheckpointFile.note

    def interrupted(self, done, total):
        steps.append(done)
        if len(steps) == 20:
            raise KeyboardInterrupt
        note(self, done, total)

    monkeypatch.setattr("ladder_ray.models.descent._CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(CheckpointFile, "note", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ladder_ray.repair(run, settings={"repair.minutes": 15}, progress=False)
    done = ladder_ray.repair(run, settings={"repair.minutes": 15}, progress=False)
    assert steps == list(range(1, len(steps) + 1))
    assert (done.findings.repair.method, "100 train images" in done.findings.repair.account) == ("edited-lora", True)
    assert worst_group(done, "original") < 0.4 < 0.7 < worst_group(done, "repaired")

    ladder_ray.export(done, out=tmp_path / "exported")
    network, rows = timm.create_model(f"local-dir:{tmp_path / 'exported'}", pretrained=True).eval(), done.predictions()
    pixels = np.stack([PREPROCESSING.crop(Image.open(marked_case / name)) for name in rows.id])
    with torch.no_grad():
        answers = network(PREPROCESSING.cpu_inputs(pixels)).argmax(1)
    assert [("ring", "plain")[at] for at in answers] == rows.repaired.tolist()
