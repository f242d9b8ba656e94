"""A multi-label model, audited on all its outputs in one run. These use a table of features."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import ladder_ray
from ladder_ray import InputError

NAMES = ["Edema", "Mass", "Hernia", "Fibrosis", "Nodule"]
THRESHOLDS = [0.5, 0.3, 0.5, 0.5, 0.6]
SETTINGS = {"model.classes": NAMES, "model.thresholds": THRESHOLDS, "ray.fit_on": "driver"}
COUNT = 1200


@pytest.fixture(scope="module")
def table():
    """Edema and Nodule are each missed in a cluster of their positives. No image has Hernia."""
    rng = np.random.default_rng(0)
    labels = (rng.random((COUNT, 5)) < 0.3) & (np.arange(5) != 2)
    features = np.c_[5 * labels - 2.5, np.zeros((COUNT, 2))] + rng.normal(size=(COUNT, 7))
    hidden = {at: labels[:, at] & (rng.random(COUNT) < share) for at, share in ((0, 0.2), (4, 0.35))}
    for extra, (at, cluster) in enumerate(hidden.items(), 5):
        features[cluster, at] -= 3.5
        features[cluster, extra] += 9
    columns = {"id": [f"r{row}" for row in range(COUNT)], "patient": np.arange(COUNT) // 2}
    columns |= {"split": np.where(np.arange(COUNT) < 800, "val", "test"), **dict(zip(NAMES, 1 * labels.T, strict=True))}
    columns |= {f"feature_{at}": one for at, one in enumerate(features.T)}
    return pd.DataFrame(columns | {f"logit_{at}": features[:, at] for at in range(5)}).round(4)


def audit(table, folder, **settings):
    table.to_csv(folder / "data.csv", index=False)
    return ladder_ray.audit(folder / "data.csv", out=folder / "run", settings=SETTINGS | settings, progress=False)


@pytest.fixture(scope="module")
def whole(table, tmp_path_factory):
    return audit(table, tmp_path_factory.mktemp("whole"))


def test_each_output_has_its_own_causes_and_repair(whole):
    findings = whole.findings
    assert [(one.name, one.repair.method != "none") for one in findings.outputs] == [
        ("Edema", True),
        ("Mass", False),
        ("Fibrosis", False),
        ("Nodule", True),
    ]
    assert [(one.id, one.output) for one in findings.causes] == [("c1", "Nodule"), ("c2", "Edema")]
    assert len({one.id for one in findings.slices}) == len(findings.slices)
    owners = {one.id: one.output for one in findings.slices}
    assert all(owners[name] == cause.output for cause in findings.causes for name in cause.slices)
    assert "The outputs Hernia" in [one.what for one in findings.skipped]
    assert findings.verdict[1].startswith("Cause c1: for Nodule,")
    assert json.loads(Path(whole.bundle, "bundle.json").read_text())["format"] == 4


def test_the_figures_are_those_of_the_table_at_each_threshold(whole, table):
    test = table[table.split == "test"]
    for output in whole.findings.outputs:
        at, true = NAMES.index(output.name), test[output.name] == 1
        called = expit(test[f"logit_{at}"]) > THRESHOLDS[at]
        assert output.rates.sensitivity.accuracy == pytest.approx(called[true].mean())
        assert output.rates.specificity.accuracy == pytest.approx(1 - called[~true].mean())
        assert output.rates.auroc.value == pytest.approx(roc_auc_score(true, test[f"logit_{at}"]))
    members, rates = whole.causes().query("cause == 'c1'").id, whole.findings.causes[0].rates
    inside = test[test.id.isin(members) | (test.Nodule == 0)]
    assert rates.inside.sensitivity.accuracy == pytest.approx((expit(inside.logit_4) > 0.6)[inside.Nodule == 1].mean())
    assert rates.inside.auroc.value == pytest.approx(roc_auc_score(inside.Nodule, inside.logit_4))
    assert rates.inside.auroc.interval[1] < rates.outside.auroc.interval[0]


def test_the_bundle_and_the_export_answer_every_output_as_the_run_did(whole, table, tmp_path):
    answers = ladder_ray.predict(whole, whole.findings.data, progress=False)
    assert answers.output.value_counts().to_dict() == dict.fromkeys(NAMES, COUNT)
    both = whole.predictions().merge(answers, on=["id", "output"], suffixes=("", "_new"))
    assert (len(both), (both.repaired == both.label_new).all()) == (4 * COUNT, True)
    head = safetensors.numpy.load_file(ladder_ray.export(whole, out=tmp_path / "head.safetensors").path)
    logits = table.filter(regex="feature_|logit_").to_numpy() @ head["weight"].T + head["bias"]
    served = answers.assign(yes=answers.label == answers.output).pivot(index="id", columns="output", values="yes")
    assert ((expit(logits) > THRESHOLDS) == served.loc[table.id, NAMES]).all(axis=None)


def test_the_other_commands_take_all_outputs_or_one(whole, tmp_path):
    assert ladder_ray.check(whole, min_slice_accuracy=0.8).outcome == "fail"
    assert ladder_ray.check(whole, min_slice_accuracy=0.8, settings={"model.output": "mass"})
    predictions, errors = whole.predictions(), ladder_ray.errors(whole)
    wrong = predictions[predictions.label != predictions.original]
    assert set(zip(errors.id, errors.output, strict=True)) == set(zip(wrong.id, wrong.output, strict=True))
    assert set(ladder_ray.errors(whole, slices=["c2"]).output) == {"Edema"}
    assert set(whole.images().explode("slices").dropna(subset="slices").output) == {"Edema", "Nodule"}
    pd.DataFrame({"id": [f"r{row}" for row in range(COUNT)], "site": "a"}).to_csv(
        truth := tmp_path / "t.csv", index=False
    )
    with pytest.raises(InputError, match="Choose one of the outputs"):
        ladder_ray.evaluate(whole, truth=truth)
    scored = ladder_ray.evaluate(whole, truth=truth, settings={"model.output": "Nodule"})
    assert scored.repaired.mean > scored.original.mean


def test_compare_and_labels_take_every_output_and_watch_takes_one(whole, table, tmp_path):
    worse = audit(table.assign(logit_1=table.logit_1 - 3), tmp_path)
    found = ladder_ray.compare(whole, worse, progress=False)
    assert f"{NAMES[1]} images" in [one.name for one in found.regressions]
    assert all(NAMES[1] in one.name for one in found.regressions)
    assert len(ladder_ray.labels(whole, progress=False)) == len(whole.predictions())
    with pytest.raises(InputError, match="Choose one of the outputs"):
        ladder_ray.watch(whole, tmp_path / "data.csv", progress=False)
    watched = ladder_ray.watch(whole, whole.findings.data, settings={"model.output": "Nodule"}, progress=False)
    assert not watched.drifted


@pytest.mark.parametrize("form", ["multi-hot", "names"])
def test_labels_in_one_column_give_the_same_run_with_no_setting(whole, table, tmp_path, form):
    hot = table[NAMES].to_numpy()
    cells = [
        str(row.tolist()) if form == "multi-hot" else "|".join(np.array(NAMES)[row == 1]) or "No Finding" for row in hot
    ]
    run = audit(table.drop(columns=NAMES).assign(labels=cells), tmp_path, **{"model.thresholds": None})
    assert [one.name for one in run.findings.outputs] == [one.name for one in whole.findings.outputs]
    assert run.predictions().label.tolist() == whole.predictions().label.tolist()


def test_a_blank_leaves_out_only_that_output_and_a_missing_column_only_its_own(table, tmp_path):
    blanked = table.assign(Mass=table.Mass.where(table.index % 3 > 0)).drop(columns="Edema")
    with pytest.raises(InputError, match='"Mass" is empty'):
        audit(blanked, tmp_path)
    run = audit(blanked, tmp_path, **{"data.missing_label": "skip"})
    assert run.predictions().output.value_counts().to_dict() == {"Mass": 800, "Fibrosis": COUNT, "Nodule": COUNT}
    unsure = [one.name for one in ladder_ray.check(run, min_slice_accuracy=0.01).checks if not one.size]
    assert sorted(unsure) == ["Edema images", "Hernia images"]
    by_index = ladder_ray.errors(run, settings={"model.output": NAMES.index("Nodule")})
    assert set(by_index.output) == {"Nodule"}


def test_test_labels_change_nothing_that_is_found(whole, table, tmp_path):
    flipped = table.assign(**{name: table[name].where(table.split == "val", 1 - table[name]) for name in NAMES})
    run = audit(flipped, tmp_path)
    assert run.predictions().repaired_confidence.tolist() == whole.predictions().repaired_confidence.tolist()
    on_val = [one.members()[lambda rows: rows.id.isin(table.id[table.split == "val"])] for one in (run, whole)]
    assert on_val[0].to_numpy().tolist() == on_val[1].to_numpy().tolist()


def test_a_causes_id_means_the_same_to_a_repair(table, tmp_path):
    run = audit(table, tmp_path, **{"repair.forbid": "c2"})
    assert {one.name: one.repair.method for one in run.findings.outputs if one.repair.method == "adjusted"} == {
        "Edema": "adjusted"
    }
    with pytest.raises(InputError, match='has no "c3"'):
        ladder_ray.repair(run, settings={"repair.forbid": "c3"}, progress=False)
    with pytest.raises(InputError, match="has 2 values, and the model 5"):
        audit(table, tmp_path, **{"model.thresholds": [0.1, 0.2]})
