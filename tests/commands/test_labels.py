import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import ladder
from safetensors.numpy import save_file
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


def test_a_class_that_nothing_knows_is_not_judged_and_is_named(rows, tmp_path, capsys):
    rare = rows.assign(label=np.where(rows.index < 2, 2, rows.label), logit_2=-9.0)
    listed = ladder_ray.labels(audit(rare, tmp_path / "run", **{"model.classes": ["cat", "dog", "fox"]}))
    assert listed.label[listed.score.isna()].tolist() == ["fox", "fox"]
    assert "2 labels of fox could not be judged" in " ".join(capsys.readouterr().err.split())


def well_apart(true, labels):
    features = 6 * np.eye(8)[true] + np.random.default_rng(0).normal(size=(len(true), 8))
    columns = {"id": np.arange(len(true)).astype(str), "label": labels, "split": "val"}
    return pd.DataFrame(columns | {"features": list(features), "logits": list(2 * features[:, :3])})


def test_plain_cats_among_a_few_foxes_come_first(tmp_path):
    true = np.repeat([0, 1, 2], [100, 100, 3])
    table = well_apart(true, np.where(np.arange(len(true)) < 2, 2, true))
    listed = ladder_ray.labels(
        audit(table, tmp_path / "run", **{"model.classes": ["cat", "dog", "fox"]}), progress=False
    )
    doubted = listed[listed.score > 0.5]
    assert (sorted(doubted.id), set(doubted.suggested)) == (["0", "1"], {"cat"})


def test_of_two_labels_for_one_image_one_is_wrong_however_hard_the_image(rows, tmp_path, capsys):
    hardest = rows[rows.split == "val"].sort_values("feature_0", key=abs).head(6)
    twins = hardest.assign(id="twin " + hardest.id, label=1 - hardest.label)
    listed = ladder_ray.labels(audit(pd.concat([rows, twins]), tmp_path / "run")).set_index("id")
    assert (listed.score[hardest.id].to_numpy() + listed.score[twins.id].to_numpy() >= 1 - 1e-9).all()
    assert listed.suggested[hardest.id].tolist() == listed.label[twins.id].tolist()
    assert "12 images have a copy with another label" in " ".join(capsys.readouterr().err.split())


@pytest.mark.slow
def test_thousands_of_classes_take_less_memory_than_a_logit_for_each_image(tmp_path):
    rng, classes, count = np.random.default_rng(0), 2000, 16_000
    means, labels = rng.standard_normal((classes, 32), np.float32), np.arange(count) % classes
    features, table = means[labels] + rng.standard_normal((count, 32), np.float32) / 4, tmp_path / "table.parquet"
    pd.DataFrame({"label": labels, "features": list(features), "split": "val"}).to_parquet(table)
    save_file({"weight": means, "bias": -np.square(means).sum(axis=1) / 2}, tmp_path / "head.safetensors")
    run = audit(
        table, tmp_path / "run", **{"model.classes": [], "model.checkpoint": str(tmp_path / "head.safetensors")}
    )
    tracemalloc.start()
    listed, watched = ladder_ray.labels(run, progress=False), ladder_ray.watch(run, table, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (listed.score < 0.5).all()
    assert not watched.drifted
    assert peak < count * classes * 8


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
