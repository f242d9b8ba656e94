"""`ladder train`, and the surrogate that it makes."""

import json
import shutil

import pytest
import safetensors.numpy
from helpers import NO_ENCODER, rewrite

import ladder_ray

QUICK = {"train.pretrained": False, "train.resolution": 32, "train.epochs": 3, "train.batch_size": 32}
DRIVER = {"ray.fit_on": "driver"}


@pytest.fixture(scope="module")
def table(case):
    """The case's test images are balanced over the ink, so here they teach."""
    splits = {"train": "test", "val": "val", "test": "train"}

    def swapped(rows):
        return [row | {"split": splits[row["split"]]} for row in rows[410:]]

    return rewrite(case / "metadata.csv", swapped, case / "taught.csv")


@pytest.fixture(scope="module")
def trained(cluster, table, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "model"
    return ladder_ray.train(table, model="resnet10t", out=out, settings=QUICK | {"train.epochs": 8}, progress=False)


def test_two_workers_train_a_model_that_audit_reads_and_agrees_about(trained, table, tmp_path):
    assert (trained.classes, trained.images, trained.unreadable) == (
        ("even digit", "odd digit"),
        200,
        ("images/broken.png",),
    )
    assert trained.val_accuracy > 0.75
    run = ladder_ray.audit(table, model=trained.path, out=tmp_path / "run", settings=NO_ENCODER, progress=False)
    assert run.findings.val.accuracy == pytest.approx(trained.val_accuracy)


def test_the_images_that_it_learnt_from_never_count_as_held_out(trained, case, tmp_path):
    """Its train images are the case's test images."""
    table = rewrite(case / "metadata.csv", lambda rows: rows[480:540], case / "learnt.csv")
    run = ladder_ray.audit(table, model=trained.path, out=tmp_path / "run", settings=NO_ENCODER, progress=False)
    assert (set(run.predictions().split), len(run.findings.left_out)) == ({"val"}, 30)


def test_it_serves_as_a_surrogate_and_the_classifier_is_not_run_again(trained, case, run):
    before = {file: file.stat().st_mtime_ns for file in run.glob("stages/features-*/*")}
    settings = NO_ENCODER | {"surrogates": [trained.path], "repair.minutes": 0}  # a new backbone has new features
    findings = ladder_ray.audit(case, model=case / "model", out=run, settings=settings, progress=False).findings
    assert findings.models.surrogates == (trained.path,)
    assert any(one.subgroup for one in findings.with_status("confirmed"))
    assert len(set(run.glob("stages/features-*")) - {file.parent for file in before}) == 1  # the surrogate's
    assert {file: file.stat().st_mtime_ns for file in before} == before
    bundled = {one["id"] for one in json.loads((run / "model/bundle.json").read_text())["slices"]}
    assert not bundled & {one.id for one in findings.slices if one.subgroup}  # a bundle holds no surrogate


def test_training_the_head_alone_changes_nothing_else(case, table, tmp_path):
    settings = DRIVER | {"train.layers": "head", "train.epochs": 1}
    ladder_ray.train(table, model=case / "model", out=tmp_path / "new", settings=settings, progress=False)
    old, new = (safetensors.numpy.load_file(one / "model.safetensors") for one in (case / "model", tmp_path / "new"))
    assert {name for name in old if (old[name] != new[name]).any()} == {"fc.weight", "fc.bias"}


def test_a_model_keeps_its_head_when_the_table_uses_its_other_names(case, table, tmp_path):
    model = shutil.copytree(case / "model", tmp_path / "coded")
    config, codes = json.loads((model / "config.json").read_text()), {"even digit": "n2", "odd digit": "n1"}
    config |= {"label_names": list(codes.values()), "label_descriptions": {code: name for name, code in codes.items()}}
    (model / "config.json").write_text(json.dumps(config))
    coded = rewrite(table, lambda rows: [row | {"label": codes[row["label"]]} for row in rows], case / "coded.csv")
    settings = DRIVER | {"train.layers": "head", "train.epochs": 1, "train.learning_rate": 1e-9}
    done = ladder_ray.train(coded, model=model, out=tmp_path / "new", settings=settings, progress=False)
    old, new = (safetensors.numpy.load_file(one / "model.safetensors") for one in (model, tmp_path / "new"))
    assert done.classes == ("n2", "n1")
    assert new["fc.weight"] == pytest.approx(old["fc.weight"], abs=1e-6)


def test_a_trained_model_is_never_replaced(trained, case, table, tmp_path):
    copy = shutil.copytree(trained.path, tmp_path / "copy")
    again = ladder_ray.train(table, model="resnet10t", out=copy, settings=QUICK | {"train.epochs": 8}, progress=False)
    assert again == trained.model_copy(update={"path": str(copy)})
    for out, message in ((copy, "trained on other data or settings"), (case / "model", "not a model of Ladder's")):
        with pytest.raises(ladder_ray.InputError, match=message):
            ladder_ray.train(table, model="resnet10t", out=out, settings=QUICK, progress=False)


@pytest.mark.parametrize(
    ("change", "message"), [({"split": "val"}, 'no "train" rows'), ({"label": "one"}, "needs two classes")]
)
def test_a_table_with_nothing_to_learn_is_refused(case, tmp_path, change, message):
    table = rewrite(case / "metadata.csv", lambda rows: [row | change for row in rows], tmp_path / "table.csv")
    with pytest.raises(ladder_ray.InputError, match=message):
        ladder_ray.train(table, model="resnet10t", out=tmp_path / "model", settings=QUICK, progress=False)
    assert not (tmp_path / "model").exists()
