"""Whole audits of features with a shortcut: what the repair is said to cost, and whether it obeys the user."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import features_table
from typer.testing import CliRunner

import ladder_ray
from ladder_ray.cli import app
from ladder_ray.report.commands import placed


def table_of(features, logits, labels, **columns):
    split = np.where(np.arange(len(labels)) < 2 * len(labels) // 3, "val", "test")
    return pd.DataFrame({"features": list(features), "logits": list(logits), "label": labels, "split": split} | columns)


def shortcuts(*names, count=1500):
    """Each named column agrees with the class nine times in ten, and the classifier leans on it."""
    rng = np.random.default_rng(0)
    labels, features = rng.integers(0, 2, count), rng.normal(size=(count, 6))
    columns = {name: np.where(rng.random(count) < 0.9, labels, 1 - labels) for name in names}
    features[:, : 1 + len(names)] += (2 * np.column_stack([labels, *columns.values()]) - 1) * [1.3, *[3] * len(names)]
    logit = features[:, 0] + 0.45 * features[:, 1 : 1 + len(names)].sum(axis=1)
    letters = {name: np.where(values, "B", "A") for name, values in columns.items()}
    return table_of(features, np.c_[-logit, logit], labels, **letters)


def audit(table, out, *columns):
    settings = {"data.attribute_columns": list(columns), "ray.fit_on": "driver"}
    return ladder_ray.audit(table, out=out, settings=settings, progress=False)


def commands_in(text):
    return [shlex.split(command) for command in re.findall("`ladder (.*?)`", text)]


def graded(count=3000):
    """The class is a noisy reading of a width, which is all that the features hold. A column measures it too."""
    rng = np.random.default_rng(0)
    width = rng.choice([-1, 1], count) + 0.4 * rng.normal(size=count)
    labels = 1 * (width + 0.6 * rng.normal(size=count) > 0)
    features = np.outer(3 * width, np.eye(6)[0]) + 0.3 * rng.normal(size=(count, 6))
    return table_of(features, features[:, :1] * [-0.5, 0.5], labels, width=width.round(2))


def repaired(run, **settings):
    settings = {f"repair.{key}": value for key, value in settings.items()}
    return ladder_ray.repair(run, settings=settings, progress=False).findings.repair


def test_every_test_image_is_either_weak_or_outside_the_causes(tmp_path):
    findings = audit(shortcuts("site"), tmp_path, "site").findings
    (cause,), test = findings.causes, findings.repair.test
    assert any(one.overlaps for one in findings.with_status("confirmed"))
    assert cause.change.original.size + test.outside_slices.original.size == test.overall.original.size
    assert cause.change.broken + test.outside_slices.broken == test.overall.broken > 0


def test_following_the_verdict_keeps_the_earlier_choice(tmp_path):
    run = audit(shortcuts("site", "camera", count=3000), tmp_path, "site", "camera")
    for expected in (("c1",), ("c1", "c2")):
        (command,) = commands_in(placed(ladder_ray.Run(run.path).findings.verdict[-1], run.path))
        assert CliRunner().invoke(app, command).exit_code == 0
        assert ladder_ray.Run(run.path).findings.settings.repair.fair == expected


def test_a_method_that_balances_slices_passes_over_a_fair_cause(tmp_path):
    run = audit(shortcuts("site"), tmp_path, "site")
    assert "class and confirmed slice" in repaired(run, method="dfr", allow_worse=True).account
    assert "a group for each class" in repaired(run, fair="c1").account


def test_two_forbidden_causes_of_one_name_are_both_adjusted_for(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    features, clusters = rng.normal(size=(3000, 8)), labels * rng.choice(3, 3000, p=[0.8, 0.1, 0.1])
    features[:, :3] += np.c_[np.where(clusters, -0.5, 4 * labels - 2), 10 * (clusters == 1), 10 * (clusters == 2)]
    run = audit(table_of(features, features[:, :1] * [-1, 1], labels), tmp_path)
    assert repaired(run, forbid=["c1", "c2"]).attributes == ("an unnamed group of 1 images",) * 2


def test_a_cause_can_be_forbidden_among_tiny_classes(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(360) % 60
    at_b = rng.random(360) < 0.3
    features = 0.5 * rng.normal(size=(360, 60)) + np.eye(60)[labels] * np.where(at_b, 0.6, 3)[:, None]
    run = audit(table_of(features, features, labels, site=np.where(at_b, "B", "A")), tmp_path, "site")
    assert (run.findings.repair.method, repaired(run, forbid="c1").method) == ("none", "adjusted")


def test_a_column_with_missing_values_can_be_a_shortcut_and_is_cut_at_a_round_number(tmp_path):
    table, rng = shortcuts("site", count=3000), np.random.default_rng(1)
    table["dose"] = np.where(rng.random(3000) < 0.3, np.nan, 3 * (table.site == "B") + 0.5 * rng.normal(size=3000))
    cause = audit(table, tmp_path, "dose").findings.causes[0]
    assert cause.shortcut
    assert cause.tells.share == pytest.approx(0.9, abs=0.03)
    assert re.fullmatch(r"images with dose over 1\.\d{1,3}", cause.name)


def test_a_check_lists_a_cause_of_one_slice_once(tmp_path):
    table = features_table(1500)
    run = audit(table.assign(site=np.where(table.feature_1 > 4, "B", "A")), tmp_path, "site")
    assert len(run.findings.causes[0].slices) > 1
    assert "slice" not in {one.kind for one in ladder_ray.check(run, min_slice_accuracy=0.8).checks}


def test_with_no_errors_the_verdict_does_not_send_the_user_to_look_at_them(tmp_path):
    table = features_table().query("(feature_0 > 0) == label")
    assert audit(table, tmp_path).findings.verdict[-1].startswith("With no errors")


def test_what_the_class_is_stays_in_the_model_and_is_offered_at_its_true_cost(tmp_path):
    run = audit(graded(), tmp_path, "width")
    cause, repair = run.findings.causes[0], run.findings.repair
    assert (cause.tells_class, cause.shortcut, cause.evidence, cause.may_be_the_class) == (True, False, None, True)
    assert (repair.method, {found.kind for found in run.findings.slices} & {"shortcut"}) == ("none", set())
    assert "shortcut" not in " ".join(run.findings.verdict)
    (command,) = commands_in(placed(run.findings.verdict[-1], run.path))
    assert CliRunner().invoke(app, command).exit_code == 0
    test = ladder_ray.Run(run.path).findings.repair.test.overall
    assert (test.original.accuracy, test.repaired.accuracy) == pytest.approx(repair.withheld.overall, abs=0.05)
    assert test.repaired.accuracy < test.original.accuracy - 0.05


def test_an_artefact_that_hurts_only_the_other_class_is_repaired(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    marked = rng.random(3000) < np.where(np.arange(3000) < 2000, np.where(labels, 0.95, 0.05), 0.5)
    features = rng.normal(size=(3000, 6)) + np.c_[4.5 * labels - 2.25, 8 * marked, np.zeros((3000, 4))]
    logit = features[:, 0] + 0.22 * features[:, 1]
    run = audit(table_of(features, np.c_[-logit, logit], labels, camera=np.where(marked, "B", "A")), tmp_path, "camera")
    rows = run.predictions().query("split == 'test'").sort_values("id", key=lambda ids: ids.astype(int))
    worst = rows[["original", "repaired"]].eq(rows.label, axis=0).groupby([labels[2000:], marked[2000:]]).mean().min()
    assert (run.findings.causes[0].shortcut, run.findings.repair.method) == (True, "adjusted")
    assert worst.original < 0.8 < 0.95 < worst.repaired


@pytest.mark.parametrize("table", [features_table, graded])
def test_every_command_that_an_audit_prints_runs_as_printed(table, tmp_path, monkeypatch):
    monkeypatch.setattr(ladder_ray.Server, "wait", lambda server: None)  # or the viewer would run on
    monkeypatch.chdir(tmp_path)
    table().to_parquet("data.parquet")
    printed = CliRunner().invoke(app, ["audit", "data.parquet", "--out", "my run", "--set", "ray.fit_on=driver"]).stdout
    assert (commands := commands_in(printed))
    assert [CliRunner().invoke(app, command).exit_code for command in commands] == [0] * len(commands)


def test_a_rejected_repair_gives_way_to_one_that_keeps_this_commands_wishes(tmp_path):
    run = audit(shortcuts("site"), tmp_path, "site")
    wishes = {
        "repair.fair": "c1",
        "repair.priors": "equal",
        "repair.minutes": 3,
        "head.learning_rate": 1e-9,
        "head.weight_decay": 0,
    }
    findings = ladder_ray.repair(run, method="erm", settings=wishes, progress=False).findings
    kept = findings.settings.repair
    assert (kept.method, kept.fair, kept.priors, kept.minutes) == ("auto", ("c1",), "equal", 3)
    assert findings.repair.attributes == ()


def test_flags_mark_a_part_of_the_images_that_holds_most_errors(tmp_path):
    table = shortcuts("site", count=3000).assign(id=[f"r{row}" for row in range(3000)])
    run = audit(table, tmp_path / "run")
    table[table.split == "test"].drop(columns=["label", "split"]).to_parquet(tmp_path / "new.parquet")
    answers = ladder_ray.predict(run, tmp_path / "new.parquet", progress=False).merge(run.predictions(), on="id")
    flagged, errors, on_val = answers.slices.map(bool), answers.original != answers.label_y, run.findings.repair.flags
    assert flagged.mean() < 0.5
    assert flagged[errors].mean() > flagged.mean() + 0.4
    assert (flagged.mean(), flagged[errors].mean()) == pytest.approx(
        (on_val.flagged / on_val.size, on_val.caught / on_val.errors), abs=0.1
    )
