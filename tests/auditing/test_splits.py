"""What counts as held out, and that a result depends on the inputs alone."""

import os

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import NO_ENCODER, features_table, write_tar
from PIL import Image
from scipy.special import expit, softmax

import ladder_ray
from ladder_ray import InputError
from ladder_ray.core.classes import Classes
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.run.copies import KnownImages
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.unpack import unpack

TABLE = features_table()
FEATURES = [name for name in TABLE if name.startswith("feature")]


def audit(data, out, **settings):
    return ladder_ray.audit(data, out=out, settings={"ray.fit_on": "driver"} | settings, progress=False)


def copied(rows, **changes):
    return rows.assign(id=rows.id + "-copy", **changes)


def left_out(run):
    return {one.what for one in run.findings.left_out}


def test_copies_of_train_are_not_val_and_copies_of_val_are_not_test(tmp_path):
    val, test = (TABLE[TABLE.split == split] for split in ("val", "test"))
    train = copied(pd.concat([val.head(20), test.head(5)]), split="train")
    run = audit(pd.concat([TABLE, train, copied(val.tail(30), split="test")]), tmp_path)
    assert left_out(run) == {*val.id[:20], *test.id[:5], *val.id[-30:] + "-copy"}
    assert run.predictions().split.value_counts().to_dict() == {"val": len(val) - 20, "test": len(test) - 5}
    assert [one[:30] for one in run.findings.warnings] == [
        "25 of the images were left out",
        "30 of the images were left out",
    ]


def test_copies_are_one_group_so_they_add_no_evidence(tmp_path):
    once = TABLE.drop(columns="split")
    many = pd.concat([once.assign(id=once.id + f"-{copy}") for copy in range(3)])
    first, second = audit(once, tmp_path / "a"), audit(many, tmp_path / "b")
    assert second.predictions().groupby(lambda row: row % len(once)).split.nunique().max() == 1
    assert len(second.findings.duplicates) == 2 * len(once)
    widths = [np.ptp(run.findings.val.interval) for run in (first, second)]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)
    assert all(one.size % 3 == 0 for one in second.findings.slices)  # so no image is in both halves of val


def test_with_no_splits_each_class_is_cut_evenly(tmp_path):
    rows = audit(TABLE.drop(columns="split"), tmp_path).predictions()
    assert rows.label[rows.split == "test"].value_counts().tolist() == [90, 90]


def test_a_column_of_patients_is_the_group_though_nobody_named_it(tmp_path):
    table = TABLE.drop(columns="split").assign(PatientID=np.arange(len(TABLE)) // 5)
    run = audit(table, tmp_path)
    assert run.predictions().groupby(table.PatientID).split.nunique().max() == 1
    assert (run.findings.columns["group"], run.findings.repair.test.overall.original.size) == ("PatientID", 180)
    assert any('one value of "PatientID"' in one for one in run.findings.warnings)
    assert "group" not in audit(table, tmp_path, **{"data.group_column": None}).findings.columns


@pytest.mark.parametrize("change", ["label", "order"])
def test_a_rerun_gives_what_a_fresh_run_does(tmp_path, change):
    table = TABLE.drop(columns="split")
    first = audit(table, tmp_path / "run")
    answers, findings = first.predictions(), first.findings
    table = (
        table.sample(frac=1, random_state=0)
        if change == "order"
        else table.assign(label=table.label ^ (table.index == 3))
    )
    again, fresh = (audit(table, tmp_path / name) for name in ("run", "fresh"))
    assert again.findings.slices == fresh.findings.slices != ()
    pd.testing.assert_frame_equal(again.predictions(), fresh.predictions())
    moved = (fresh.predictions().set_index("id").split != answers.set_index("id").split[table.id]).sum()
    assert moved <= 3
    assert change == "label" or (moved, fresh.findings.slices) == (0, findings.slices)


def test_permuted_labels_stop_the_audit_and_the_order_that_it_offers_mends_them(tmp_path):
    rng, names = np.random.default_rng(0), np.array(["ant", "bee", "cat", "dog"])
    truth = rng.integers(4, size=400)
    logits = rng.normal(size=(400, 4)) + 4 * np.eye(4)[np.array([1, 2, 0, 3])[truth]]
    table = pd.DataFrame({"label": names[truth], "features": list(rng.normal(size=(400, 3))), "logits": list(logits)})
    with pytest.raises(InputError, match=r'look permuted.*model\.classes=\["cat", "ant", "bee", "dog"\]'):
        audit(table, tmp_path, **{"model.classes": names.tolist()})
    assert not (tmp_path / "model").exists()
    assert audit(table, tmp_path, **{"model.classes": ["cat", "ant", "bee", "dog"]}).findings.val.accuracy > 0.95
    unchecked = {"model.classes": names.tolist(), "data.check_order": False}
    assert audit(table, tmp_path, **unchecked).findings.val.accuracy < 0.35


def test_val_far_above_test_is_the_verdicts_first_sentence(tmp_path):
    flipped = (TABLE.split == "test") & (TABLE.index % 3 == 0)
    assert "but on only" in audit(TABLE.assign(label=TABLE.label ^ flipped), tmp_path).findings.verdict[0]
    assert "but on only" not in audit(TABLE, tmp_path).findings.verdict[0]


def test_an_exported_repair_is_never_audited_on_what_it_learnt_from(tmp_path):
    head = {"weight": np.eye(2, len(FEATURES), dtype=np.float32)[::-1].copy(), "bias": np.zeros(2, np.float32)}
    safetensors.numpy.save_file(head, tmp_path / "old.safetensors")
    table = TABLE.drop(columns=["logit_0", "logit_1"])
    run = audit(
        table,
        tmp_path / "run",
        **{"model.checkpoint": str(tmp_path / "old.safetensors"), "repair.method": "class-balanced"},
    )
    new = {"model.checkpoint": ladder_ray.export(run, out=tmp_path / "new.safetensors").path}
    with pytest.raises(InputError, match=r"None of the 400 val images is held out.*data\.val=test"):
        audit(table, tmp_path / "again", **new)
    again = audit(table, tmp_path / "again", **new, **{"data.val": "test"})
    assert set(again.predictions().id) == set(table.id[table.split == "test"])


@pytest.mark.parametrize("kind", ["softmax", "percent", "sigmoid"])
def test_probabilities_in_place_of_logits_give_the_models_own_answers(tmp_path, kind):
    p = expit(TABLE.logit_1 - TABLE.logit_0)
    both = softmax(TABLE[["logit_0", "logit_1"]], axis=1) * (100 if kind == "percent" else 1)
    table = TABLE.drop(columns=["logit_0", "logit_1"]).assign(
        logits=list(p.to_numpy()[:, None] if kind == "sigmoid" else both)
    )
    run = audit(table, tmp_path / "run", **{"model.threshold": 0.35})
    rows = run.predictions()
    assert rows.original.isin(["1", "positive"]).tolist() == (p > 0.35).tolist()
    np.testing.assert_allclose(rows.original_confidence, p.where(p > 0.35, 1 - p), atol=1e-5)
    table.to_parquet(tmp_path / "new.parquet")
    assert ladder_ray.predict(run, tmp_path / "new.parquet", progress=False).label.tolist() == rows.repaired.tolist()


def test_a_baseline_that_does_worse_replaces_nothing(tmp_path):
    earlier = {"repair.method": "class-balanced", "repair.allow_worse": True}
    run = audit(TABLE[TABLE.feature_1 < 4], tmp_path, **earlier)  # with nothing to mend
    before, ruinous = (
        (tmp_path / "model/bundle.json").read_bytes(),
        {"head.learning_rate": 30, "head.epochs": 1, "head.weight_decay": 0, "head.batch_size": 1000},
    )
    kept = ladder_ray.repair(
        run, method="erm", settings=ruinous | {"repair.allow_worse": False}, progress=False
    ).findings
    assert (kept.repair.method, kept.warnings[0][:27]) == ("class-balanced", "The repair erm was not used")
    assert (tmp_path / "model/bundle.json").read_bytes() == before
    forced = ladder_ray.repair(run, method="erm", settings=ruinous | {"repair.allow_worse": True}, progress=False)
    assert forced.findings.repair.test.overall.repaired.accuracy < kept.repair.test.overall.original.accuracy


def test_a_file_replaced_by_one_of_the_same_size_and_time_gets_a_new_fingerprint(tmp_path):
    def fingerprints():
        table = Data(Location.of(tmp_path / "data"), DataSettings()).audited(Classes(("cat", "dog")))
        return (
            with_fingerprints(table, Location.of(tmp_path / "stages"), serial_map, DataSettings())
            .fingerprints[:]
            .tolist()
        )

    for name in ("cat/1.png", "dog/2.png"):
        Location.of(tmp_path / "data" / name).write(name.encode())
    before, times = fingerprints(), (file := tmp_path / "data/cat/1.png").stat()
    file.write_bytes(b"other/one"[: times.st_size])
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = fingerprints()
    assert (after[0] != before[0], after[1] == before[1]) == (True, True)
    file.rename(tmp_path / "data/dog/3.png")
    assert fingerprints() == after[::-1]


@pytest.mark.parametrize("form", ["folders", "parquet", "tar"])
def test_train_images_are_looked_for_in_every_form(tmp_path, form):
    splits, stages = {"train": [b"seen", b"else"], "val": [b"seen", b"news"]}, Location.of(tmp_path / "stages")
    for split, images in splits.items():
        if form == "parquet":
            content = pd.DataFrame({"image": images, "label": [0, 1]}).to_parquet()
            Location.of(tmp_path / f"data/{split}.parquet").write(content)
        elif form == "tar":
            members = {
                f"{at}.{kind}": one
                for at, image in enumerate(images)
                for kind, one in (("png", image), ("cls", b"%d" % at))
            }
            write_tar(tmp_path / f"data/{split}.tar", members)
        else:
            for at, image in enumerate(images):
                Location.of(tmp_path / f"data/{split}/{at}/a.png").write(image)
    data = Data(Location.of(tmp_path / "data"), DataSettings())
    table = with_fingerprints(
        unpack(data.audited(Classes.numbered(2)), stages, Progress()), stages, serial_map, DataSettings()
    )
    assert KnownImages.of(table, serial_map, stages).found_in(data.train_batches)[:, 1].tolist() == [0]


@pytest.mark.slow
def test_twelve_bit_images_and_copies_saved_in_another_format(cluster, case, tmp_path):
    """Each digit in grey, once with 8 bits and once with 12 bits in a 16-bit file."""
    rows, model = pd.read_csv(case / "metadata.csv").iloc[450:560], case / "model"
    (tmp_path / "deep/images").mkdir(parents=True)
    (tmp_path / "plain/images").mkdir(parents=True)
    for name in rows.file_name:
        (grey := Image.open(case / name).convert("L")).save(tmp_path / "plain" / name)
        Image.fromarray(np.asarray(grey, np.uint16) * 16 + 7).save(tmp_path / "deep" / name)
    Image.open(tmp_path / "deep" / rows.file_name.iloc[0]).save(tmp_path / "deep/again.tiff")
    pd.concat([rows, rows.head(1).assign(file_name="again.tiff", split="test")]).to_csv(tmp_path / "deep/metadata.csv")
    settings = NO_ENCODER | {"data.check_order": False, "repair.method": "class-balanced", "repair.allow_worse": True}
    run = ladder_ray.audit(tmp_path / "deep", model=model, out=tmp_path / "run", settings=settings, progress=False)
    assert left_out(run) == {"again.tiff"}
    assert any("use 12 bits" in one for one in run.findings.warnings)
    for folder in ("plain", "deep"):
        answers = ladder_ray.predict(run, tmp_path / folder / "images", progress=False)
        np.testing.assert_allclose(answers.confidence, run.predictions().repaired_confidence, atol=1e-4)
