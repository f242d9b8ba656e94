"""Audits of a table of features and logits: no images, no model and no Ray."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import expit, logit
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import ladder_ray

THRESHOLD = 0.2
SETTINGS = {"data.attribute_columns": ["site", "age"], "data.group_column": "patient", "ray.fit_on": "driver"}
SETTINGS |= {"model.threshold": THRESHOLD, "model.classes": ["well", "=ill"]}


@pytest.fixture(scope="module")
def table():
    """One in ten is ill. At site B that shows in a feature that the logit, which is not linear, leaves out."""
    rng, count = np.random.default_rng(0), 6000
    ill, at_b = rng.random(count // 2).repeat(2) < 0.1, rng.random(count // 2).repeat(2) < 0.3
    features = rng.normal(size=(count, 8))
    features[:, 0] += 4 * (ill & ~at_b)
    features[:, 1] += 4 * (ill & at_b)
    return pd.DataFrame(
        {
            "features": list(100 * features),
            "logit": 6 * np.tanh(features[:, 0] / 4) - 4,
            "label": ill,
            "site": np.where(at_b, "B", "A"),
            "age": rng.integers(20, 90, count),
            "patient": np.arange(count) // 2,
            "split": np.where(np.arange(count) < 3000, "val", "test"),
        }
    )


@pytest.fixture(scope="module")
def done(table, tmp_path_factory):
    return ladder_ray.audit(table, out=tmp_path_factory.mktemp("features") / "run", settings=SETTINGS, progress=False)


@pytest.fixture(scope="module")
def rows(done, table):
    rows = done.predictions().join(table.drop(columns=["label", "split"]))
    for model in ("original", "repaired"):
        confidence = rows[f"{model}_confidence"]
        rows[f"{model}_p"] = confidence.where(rows[model] == "=ill", 1 - confidence)
    return rows.assign(ill=rows.label == "=ill")


def test_the_original_answers_are_the_logits_at_the_users_threshold(rows):
    np.testing.assert_allclose(rows.original_p, expit(rows.logit), atol=1e-6)
    assert ((rows.original == "=ill") == (expit(rows.logit) > THRESHOLD)).all()


def test_the_column_and_the_subgroup_are_found(done):
    confirmed = done.findings.with_status("confirmed")
    assert confirmed[0].name == '=ill images where site is "B"'
    assert "subgroups" in {one.source for one in confirmed}
    assert done.slices().set_index("id").loc["s1", ["class", "status"]].tolist() == ["=ill", "confirmed"]


@pytest.mark.parametrize(("hold", "held", "other"), [("specificity", False, True), ("sensitivity", True, False)])
def test_the_repair_holds_one_rate_and_raises_the_other(table, tmp_path, hold, held, other):
    run = ladder_ray.audit(table, out=tmp_path, settings=SETTINGS | {"repair.hold": hold}, progress=False)
    rows = run.predictions()
    right = rows[["original", "repaired"]].eq(rows.label, axis=0).groupby([rows.split, rows.label == "=ill"]).mean()
    assert right.repaired["val", held] == pytest.approx(right.original["val", held], abs=0.03 if held else 0.005)
    assert right.repaired["test", held] == pytest.approx(right.original["test", held], abs=0.07)
    assert right.repaired["test", other] > right.original["test", other] + 0.02


def test_the_figures_at_the_threshold_are_scikit_learns(done, rows):
    test, found = rows[rows.split == "test"], done.findings
    for change, part in (
        (found.repair.test.overall, test),
        (found.slices[0].test, test[~test.ill | (test.site == "B")]),
    ):
        weights = np.where(part.ill, test.ill.sum() / part.ill.sum(), 1)
        for model in ("original", "repaired"):
            figures, said = getattr(change, f"{model}_diagnostics"), part[model] == "=ill"
            assert (figures.sensitivity, figures.specificity, figures.auroc, figures.precision) == pytest.approx(
                (
                    recall_score(part.ill, said),
                    recall_score(~part.ill, ~said),
                    roc_auc_score(part.ill, part[f"{model}_p"]),
                    precision_score(part.ill, said, sample_weight=weights),
                )
            )
    overall = found.repair.test.overall
    assert overall.repaired_diagnostics.calibration_error < 0.02 < overall.original_diagnostics.calibration_error
    assert test.repaired_p.mean() == pytest.approx(test.ill.mean(), abs=0.01)


def test_the_bundle_and_the_exported_head_give_the_repaired_answers(done, rows, table, tmp_path):
    table[["features", "logit"]].to_parquet(tmp_path / "new.parquet")
    assert ladder_ray.predict(done, tmp_path / "new.parquet", progress=False).label.tolist() == rows.repaired.tolist()
    head = safetensors.numpy.load_file(ladder_ray.export(done, out=tmp_path / "head.safetensors").path)
    logits = np.column_stack([np.stack(table.features), table.logit]) @ head["weight"][0] + head["bias"]
    assert ((expit(logits) > THRESHOLD) == (rows.repaired == "=ill")).all()
    with pytest.raises(ladder_ray.InputError, match="no encoder"):
        ladder_ray.probe(done, "a photo")


def test_it_can_be_repaired_again_from_the_data_that_it_kept(done, table):
    with pytest.raises(ladder_ray.InputError, match='label "unsure"'):
        ladder_ray.audit(table.assign(label="unsure"), out=done.path, settings=SETTINGS, progress=False)
    assert ladder_ray.repair(done.path, progress=False).findings.slices == done.findings.slices


def test_the_gate_goes_by_bounds_and_thin_evidence_is_no_pass(done, rows):
    failed = ladder_ray.check(done, min_slice_accuracy=0.7)
    assert (failed.outcome, failed.model, bool(failed)) == ("fail", "original", False)
    assert {one.kind for one in failed.checks if one.outcome == "fail"} >= {"column", "cause"}
    ages = [one for one in failed.checks if one.name.startswith("well images where age is")]
    assert (len(ages), sum(one.size for one in ages)) == (4, (~rows.ill & (rows.split == "test")).sum())

    passed = ladder_ray.check(done, min_slice_accuracy=0.6, model="repaired")
    assert passed
    assert (passed.model_dump()["passed"], failed.model_dump()["passed"]) == (True, False)
    lowest, bound = min(one.accuracy for one in passed.checks), min(one.interval[0] for one in passed.checks)
    thin = ladder_ray.check(done, min_slice_accuracy=(lowest + bound) / 2, model="repaired")
    assert (thin.outcome, bool(thin)) == ("inconclusive", False)


@pytest.mark.parametrize("usual", [1_000_001, 0])
def test_the_gate_never_merges_a_weak_value_into_a_common_one(table, tmp_path, usual):
    rare = np.arange(len(table)) % 25 == 0
    coded = np.where(rare, usual + 1 + np.arange(len(table)) % (2 if usual else 11), usual)
    wrong = table.assign(age=coded, logit=np.where(table.label != rare, 5.0, -5.0))
    run = ladder_ray.audit(wrong, out=tmp_path, settings=SETTINGS, progress=False)
    ages = [
        one
        for one in ladder_ray.check(run, min_slice_accuracy=0.9).checks
        if one.kind == "column" and "age is" in one.name
    ]
    assert {one.accuracy for one in ages if one.size} == {0, 1}


def test_a_class_with_no_images_cannot_pass(table, tmp_path):
    run = ladder_ray.audit(table[~table.label], out=tmp_path, settings=SETTINGS, progress=False)
    assert ladder_ray.check(run, min_slice_accuracy=0.1).outcome == "inconclusive"


def test_with_no_test_rows_a_repair_cannot_pass(table, tmp_path):
    run = ladder_ray.audit(table.assign(split="val"), out=tmp_path, settings=SETTINGS, progress=False)
    assert ladder_ray.check(run, min_slice_accuracy=0.01, model="repaired").outcome == "inconclusive"
    assert ladder_ray.check(run, min_slice_accuracy=0.7).images == "val"


def test_a_slices_errors_are_listed_and_stay_text(done, rows, tmp_path):
    listed = ladder_ray.errors(done, slices=["s1"], out=tmp_path / "errors.csv")
    assert set(listed.id) == set(rows.id[rows.ill & (rows.site == "B") & (rows.original == "well")])
    assert listed.original_confidence.is_monotonic_decreasing
    assert pd.read_csv(tmp_path / "errors.csv").label.unique().tolist() == ["'=ill"]
    assert set(ladder_ray.errors(done).id) == set(rows.id[rows.original != rows.label])
    with pytest.raises(ladder_ray.InputError, match='no slice or cause "s0"'):
        ladder_ray.errors(done, slices="s0")


def test_one_bad_scanner_among_numbered_ones_is_found_and_fails_the_gate(table, tmp_path):
    scanner = table.patient % 40
    broken = table.assign(scanner=scanner, logit=np.where(table.label != (scanner == 17), 5.0, -5.0))
    run = ladder_ray.audit(broken, out=tmp_path, settings=SETTINGS | {"data.category_columns": "scanner"})
    assert 'images where scanner is "17"' in [one.name for one in run.findings.with_status("confirmed")]
    checks = ladder_ray.check(run, min_slice_accuracy=0.8).checks
    assert ('well images where scanner is "17"', "fail") in [(one.name, one.outcome) for one in checks]


def test_the_surest_errors_are_the_furthest_past_the_threshold(done, rows):
    others = ladder_ray.errors(done).pipe(lambda listed: listed[listed.slice.isna()])
    distances = (rows.set_index("id").logit[others.id] - logit(THRESHOLD)).abs()
    assert others.original.nunique() == 2
    assert np.diff(distances).max() < 1e-4


def test_a_threshold_is_never_put_on_the_other_class_than_the_one_called_positive(table, tmp_path):
    two = table.drop(columns="logit").assign(logit_0=table.logit, logit_1=0, label=np.where(table.label, "ill", "well"))
    settings = SETTINGS | {"model.classes": ["ill", "well"], "data.positive": "ill"}
    with pytest.raises(ladder_ray.InputError, match=r"set model\.threshold=0\.8\."):
        ladder_ray.audit(two, out=tmp_path, settings=settings, progress=False)


def test_a_run_with_a_later_releases_settings_opens(done, tmp_path):
    findings = json.loads(Path(done.path, "findings.json").read_text())
    findings["settings"]["repair"]["novelty"] = 1
    (tmp_path / "findings.json").write_text(json.dumps(findings))
    assert ladder_ray.Run(tmp_path).findings.settings == done.findings.settings


def test_the_auroc_of_test_is_that_of_all_its_rows_though_they_are_read_in_batches(done, rows):
    test, found = rows[rows.split == "test"], done.findings.repair.test
    expected = [roc_auc_score(test.ill, test[f"{model}_p"]) for model in ("original", "repaired")]
    assert [found.original_auroc, found.repaired_auroc] == pytest.approx(expected, abs=1e-5)
