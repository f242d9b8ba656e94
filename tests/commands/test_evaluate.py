import pandas as pd
import pytest
from helpers import features_table, rewrite
from sklearn.metrics import roc_auc_score

import ladder_ray


def test_the_figures_are_those_that_the_files_give(audited, case):
    scored = ladder_ray.evaluate(audited, truth=case / "truth.csv")
    rows = (
        audited.predictions().join(pd.read_csv(case / "truth.csv", index_col=0).ink, on="id").query("split == 'test'")
    )
    for model in ("original", "repaired"):
        right, confidence, scores = rows[model] == rows.label, rows[f"{model}_confidence"], getattr(scored, model)
        groups = right.groupby([rows.label, rows.ink]).mean()
        assert (scores.mean, scores.worst_group) == pytest.approx((right.mean(), groups.min()))
        assert scores.worst_group_per_class == pytest.approx(groups.groupby("label").min().mean())
        odd = confidence.where(rows[model] == "odd digit", 1 - confidence)
        assert scores.auroc == pytest.approx(roc_auc_score(rows.label == "odd digit", odd), abs=1e-3)


def test_precision_and_acc_gap_on_slices_that_are_known(run, case):
    """One true slice is found exactly, and the other not at all."""
    opened, truth = ladder_ray.Run(run), pd.read_csv(case / "truth.csv", index_col=0)
    rows = opened.predictions().join(truth.ink, on="id").assign(right=lambda rows: rows.original == rows.label)
    first = opened.findings.slices[0].model_copy(update={"class_name": "odd digit"})
    (run / "findings.json").write_text(opened.findings.model_copy(update={"slices": (first,)}).model_dump_json())
    found = rows.query("label == 'odd digit' and ink == 'red'")
    found[["id"]].assign(slice=first.id, score=1.0).to_parquet(run / "members.parquet")
    (run / "ladder-manifest.json").unlink()  # or the edits would be damage
    missed = rows.query("label == 'even digit' and split == 'test'")
    scored = ladder_ray.evaluate(run, truth=case / "truth.csv", attributes=["ink"])
    assert scored.precision_at_10 == 0.5
    assert scored.acc_gap == pytest.approx((missed.right.mean() - missed.query("ink == 'blue'").right.mean()) / 2)


def test_a_value_in_two_spellings_is_one_group(tmp_path):
    table = features_table()
    run = ladder_ray.audit(table, out=tmp_path / "run", settings={"ray.fit_on": "driver"}, progress=False)
    spelt = [("0", "1", "0.0", "1.00", "00", "01")[row // 2 % 6] for row in table.index]
    table[["id"]].assign(site=spelt).to_csv(tmp_path / "truth.csv", index=False)
    groups = ladder_ray.evaluate(run, truth=tmp_path / "truth.csv").groups
    assert [(one.attributes["site"], one.size) for one in groups] == [("0", 50), ("1", 50)] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-250], "lacks 50 of the run's test images"),
        (lambda rows: rows[:10], "none of the run's images"),
        (lambda rows: [*rows, rows[-300]], "List it once"),
        (lambda rows: [row | {"ink": ""} for row in rows], '"ink" is empty'),
        (lambda rows: [{"file_name": row["file_name"]} for row in rows], "no attribute column"),
    ],
)
def test_a_bad_truth_table_is_refused(audited, case, tmp_path, change, message):
    with pytest.raises(ladder_ray.InputError, match=message):
        ladder_ray.evaluate(audited, truth=rewrite(case / "truth.csv", change, tmp_path / "truth.csv"))
