import numpy as np
import pandas as pd
import pytest
from helpers import ladder
from simulated import audit, drawn, with_logits
from sklearn.metrics import average_precision_score

import ladder_ray
from ladder_ray import InputError


@pytest.fixture(scope="module")
def rows():
    rows = with_logits(drawn(1500, np.random.default_rng(0), 0.15)).assign(flipped=lambda one: one.index % 20 == 3)
    return rows.assign(label=(rows.label + rows.flipped) % 2, true=np.array(["cat", "dog"])[rows.label])


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    rows.to_csv(table := tmp_path_factory.mktemp("noisy") / "table.csv", index=False)
    return audit(table, table.parent / "run")


def test_flipped_labels_come_first_and_the_hard_slice_does_not(run, rows):
    listed = ladder_ray.labels(run, progress=False).merge(rows[["id", "flipped", "weak", "true"]], on="id")
    assert average_precision_score(listed.flipped, listed.score) > 0.85
    first = listed.head(listed.flipped.sum())
    assert not (first.weak & ~first.flipped).any()
    assert (first.suggested == first.true)[first.flipped].all()
    assert (listed.original != listed.label)[listed.weak].mean() > 0.7


def test_no_test_label_has_a_say_about_val(run, rows, tmp_path):
    changed = audit(
        rows.assign(label=(rows.label + (rows.split == "test") * (rows.index % 3 == 0)) % 2), tmp_path / "run"
    )
    one, other = (ladder_ray.labels(each, progress=False).query("split == 'val'") for each in (run, changed))
    assert one.set_index("id").score.to_dict() == pytest.approx(other.set_index("id").score.to_dict(), abs=1e-4)


def test_a_reviewers_corrections_reach_the_next_audit_and_never_the_table(run, rows, tmp_path):
    table, review = pd.read_csv(run.findings.data), tmp_path / "review.csv"
    assert ladder("labels", run.path, "--out", review).returncode == 0
    sheet = pd.read_csv(review)
    sheet["corrected"] = sheet.id.map(rows[rows.flipped].set_index("id").true.str.upper())
    sheet.to_csv(review, index=False, sep=";", encoding="utf-8-sig")
    again = audit(run.findings.data, tmp_path / "run", **{"data.corrections": str(review)})
    assert again.predictions().set_index("id").label.to_dict() == rows.set_index("id").true.to_dict()
    assert "75 of the labels are from data.corrections." in again.findings.warnings
    assert pd.read_csv(run.findings.data).equals(table)
    with pytest.raises(InputError, match="cannot show that it wrote it"):
        ladder_ray.labels(run, out=review, progress=False)
    carried = ladder_ray.labels(again, progress=False).dropna(subset="corrected").set_index("id").corrected
    assert carried.to_dict() == rows[rows.flipped].set_index("id").true.to_dict()


def test_the_only_images_of_their_class_are_not_doubted(rows, tmp_path):
    rare = rows.assign(label=np.where(rows.index < 2, 2, rows.label), logit_2=-9.0)
    listed = ladder_ray.labels(
        audit(rare, tmp_path / "run", **{"model.classes": ["cat", "dog", "fox"]}), progress=False
    )
    assert listed.score[listed.label == "fox"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,corrected\nr1,cow", 'row 2: "cow" is not one of the classes'),
        ("id,corrected\nr9999,cat", '"r9999" is not in table.csv'),
        ("id,corrected\nr1,cat\nr1,dog", "another label in an earlier row"),
        ("id,label,suggested\nr1,cat,dog", 'in a column "corrected"'),
    ],
)
def test_corrections_that_do_not_fit_stop_the_audit(run, tmp_path, content, message):
    (file := tmp_path / "review.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        audit(run.findings.data, tmp_path / "run", **{"data.corrections": str(file)})
