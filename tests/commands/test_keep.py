"""`ladder keep`, and the commands that take what it keeps."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulated
from helpers import NO_ENCODER, SMALL
from PIL import Image
from sklearn.metrics import jaccard_score

import ladder_ray
from ladder_ray import InputError
from ladder_ray.report.monitoring import print_kept

BY_HAND = """format: 1
slices:
- {id: south, name: dogs from the south, min_accuracy: 0.95, classes: {Dog: with},
   detector: {kind: column, column: Site, equals: south}}
"""


@pytest.fixture
def southern(tmp_path):
    rows = simulated.drawn(1000, np.random.default_rng(0))
    (tmp_path / "slices.yaml").write_text(BY_HAND)
    return simulated.with_logits(rows.assign(site=np.where(rows.weak, "south", rows.site)))


def test_an_audit_reports_a_kept_slice_and_a_check_holds_it_to_its_own_bar(southern, tmp_path):
    settings = {"slices.file": str(tmp_path / "slices.yaml"), "data.attribute_columns": "site"}
    run = simulated.audit(southern, tmp_path / "run", **settings)
    inside, (kept,) = southern.query("site == 'south' and label == 1"), run.findings.kept
    assert set(run.kept().id) == set(inside.id)
    assert kept.weak
    assert kept.test.inside.accuracy == pytest.approx((inside.query("split == 'test'").feature_0 > 0).mean())
    assert any(one.startswith("Kept slice south: dogs from the south.") for one in run.findings.verdict)
    assert "from the south" not in Path(run.shareable_report).read_text()
    assert set(ladder_ray.errors(run, slices=["south"]).id) == set(inside.id[inside.feature_0 < 0])
    failing = [one.name for one in ladder_ray.check(run, min_slice_accuracy=0.01).checks if one.outcome == "fail"]
    assert failing == ["dogs from the south (south)"]
    assert not ladder_ray.check(run, min_slice_accuracy=0.01, settings=settings)
    (tmp_path / "slices.yaml").write_text(BY_HAND.replace("0.95", "0.2"))
    with pytest.raises(InputError, match="as the audit had them"):
        ladder_ray.check(run, min_slice_accuracy=0.01, settings=settings)


def test_a_kept_attribute_that_hurts_one_class_and_helps_the_other_is_weak_in_that_class(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "slices.yaml"
    rows = simulated.drawn(1500, rng, 0)
    rows["feature_0"] += 2.5 * (rows.site == "south") - 1.25
    rows = simulated.with_logits(rows.assign(patient=rows.index // 5 * 2 + (rows.split == "test")))
    file.write_text(BY_HAND.replace("min_accuracy: 0.95, classes: {Dog: with},", ""))
    run = simulated.audit(rows, tmp_path / "run", **{"slices.file": str(file), "data.attribute_columns": "site"})
    (kept,) = run.findings.kept
    (cats,) = kept.weak_classes
    southern_cats = rows.query("site == 'south' and label == 0 and split == 'test'")
    assert (kept.weak, kept.test.gap < 0.05, cats.name) == (True, True, "cat")
    assert cats.test.inside.accuracy == pytest.approx((southern_cats.feature_0 < 0).mean())
    assert any("weak among cat images" in sentence for sentence in run.findings.verdict)


def test_one_weak_kept_slice_among_many_is_found_with_patients(southern, tmp_path):
    entry = "- {{id: k{0}, name: ward {0}, detector: {{kind: column, column: ward, equals: w{0}}}}}\n"
    (tmp_path / "slices.yaml").write_text(BY_HAND + "".join(map(entry.format, range(40))))
    by_outcome = southern.assign(side=southern.feature_0 > 0).sort_values(["split", "label", "side"]).index
    wards = pd.Series([f"w{at % 41}" for at in range(len(southern))], by_outcome)  # each has its share of the errors
    rows = southern.assign(ward=wards, patient=southern.index // 5 * 2 + (southern.split == "test"))
    settings = {"slices.file": str(tmp_path / "slices.yaml"), "data.attribute_columns": ["site", "ward"]}
    run = simulated.audit(rows, tmp_path / "run", **settings)
    assert [kept.id for kept in run.findings.kept if kept.weak] == ["south"]


def test_the_option_that_keep_prints_is_one_word_to_a_shell(capsys):
    print_kept([], "my slices; v2.yaml")
    assert shlex.split(capsys.readouterr().out)[-2:] == ["--set", "slices.file=my slices; v2.yaml"]


def test_a_slice_that_cannot_be_tested_stops_the_audit(southern, tmp_path):
    settings = {"slices.file": str(tmp_path / "slices.yaml")}
    with pytest.raises(InputError, match=r'reads the column "Site". Name that in data.attribute_columns'):
        simulated.audit(southern, tmp_path / "run", **settings)
    with pytest.raises(InputError, match="is about Dog, and the model's classes are day, night"):
        simulated.audit(southern, tmp_path / "run", **settings, **{"model.classes": ["day", "night"]})


def test_what_only_the_classifier_sees_is_not_kept(southern, tmp_path):
    run = simulated.audit(southern, tmp_path / "run")
    for ids, message in ((["c1"], "Only this classifier's features"), (["c9"], "no slice or cause"), ([], "Say what")):
        with pytest.raises(InputError, match=message):
            ladder_ray.keep(run, ids, out=tmp_path / "new.yaml", progress=False)
    assert not (tmp_path / "new.yaml").exists()


def against_the_pattern(case):
    truth = pd.read_csv(case / "truth.csv", index_col=0)
    return (truth.label == "odd digit") == (truth.ink == "red")


def test_a_kept_confounder_picks_the_same_images_in_a_later_audit(audited_without_encoder, case, tmp_path):
    run = shutil.copytree(audited_without_encoder.path, tmp_path / "run")
    (kept,) = ladder_ray.keep(run, ["c1"], out=tmp_path / "slices.yaml", progress=False)
    later = ladder_ray.repair(run, settings={"slices.file": str(tmp_path / "slices.yaml")}, progress=False)
    ids = later.predictions().id
    assert (kept.id, later.findings.kept[0].weak) == ("k1", True)
    assert jaccard_score(against_the_pattern(case)[ids], ids.isin(later.kept().id)) > 0.95


def test_find_ranks_the_cause_first_and_drops_copies_of_audited_images(audited, run, case, tmp_path):
    truth, audited_ids, pool = pd.read_csv(case / "truth.csv", index_col=0), audited.predictions().id, tmp_path / "pool"
    (pool / "images").mkdir(parents=True)
    new = truth[~truth.index.isin(audited_ids)].groupby("ink").head(30)
    for name in new.index:
        shutil.copy(case / name, pool / name)
    shutil.copy(case / audited_ids[0], pool / "same.png")
    image = Image.open(case / audited_ids[1]).convert("RGB")
    image.resize((2 * image.width, 2 * image.height)).save(pool / "larger.jpg", quality=95)
    (pool / "broken.png").write_text("no image at all")
    ranked = ladder_ray.find(run, pool, like="c1", out=tmp_path / "next.csv", progress=False)
    ink = truth.ink[audited.causes().query("cause == 'c1'").id].mode()[0]
    assert sorted(ranked.id) == sorted(new.index)
    assert (truth.ink[ranked.id[:25]] == ink).all()
    assert pd.read_csv(tmp_path / "next.csv").score.is_monotonic_decreasing
    by_words = ladder_ray.find(run, pool, phrase="a red digit", progress=False)
    assert (truth.ink[by_words.id[:20]] == "red").mean() >= 0.9


def test_a_second_run_reuses_the_encoders_work(audited, case, tmp_path, monkeypatch):
    shutil.copytree(audited.path, tmp_path / "run", ignore=shutil.ignore_patterns("embeddings-*"))
    monkeypatch.setattr("ladder_ray.engine.features.extract", lambda *_: pytest.fail("a model ran"))
    second = ladder_ray.audit(case, model=case / "model", out=tmp_path / "run", settings=SMALL, progress=False)
    assert list(tmp_path.glob("run/stages/embeddings-*/*.parquet"))
    assert [one.name for one in second.findings.causes] == [one.name for one in audited.findings.causes]


@pytest.mark.slow
def test_the_guides_ci_job_fails_on_a_model_that_got_worse(cluster, audited_without_encoder, case, tmp_path):
    guide = (Path(__file__).parents[2] / "docs/retraining.md").read_text()
    (script,) = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", guide, re.DOTALL)
    shutil.copytree(case, tmp_path / "data")
    shutil.copytree(case / "model", tmp_path / "new-model")
    (tmp_path / "ladder.yaml").write_text("encoder: {model: null}\nray: {fit_on: driver}\n")
    ladder_ray.keep(audited_without_encoder, "c1", out=tmp_path / "slices.yaml", progress=False)
    better = ladder_ray.export(audited_without_encoder, out=tmp_path / "better").path
    settings = NO_ENCODER | {"data.val": "test"}
    ladder_ray.audit(case, model=better, out=tmp_path / "runs/current", settings=settings, progress=False)
    shutil.copytree(audited_without_encoder.path, tmp_path / "runs/new")  # which saves the time of extraction
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 3, done.stderr
    assert re.search(r"\| Worse .*\(k1\)", (tmp_path / "comment.md").read_text(), re.DOTALL)
    assert "data:image/jpeg" in (tmp_path / "comparison.html").read_text()
