"""Many classes, from a shuffled table of features in several files, with the last layer in place of logits."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from helpers import extractions

import ladder_ray

CLASSES, EACH, WIDTH = 120, 400, 48


def write(folder, labels, features):
    folder.mkdir(exist_ok=True)
    table = pa.table({"label": labels, "features": pa.FixedSizeListArray.from_arrays(features.ravel(), WIDTH)})
    pq.write_table(table[:40_000], folder / "a.parquet")  # one row group, longer than a batch
    pq.write_table(table[40_000:], folder / "b.parquet", row_group_size=1000)
    return folder


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """In the first three classes, a fifth of the rows lie far off along the last feature, and look less like theirs."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("scale")
    labels, head = rng.permutation(CLASSES * EACH) % CLASSES, rng.normal(size=(CLASSES, WIDTH)).astype(np.float32)
    head[:, -1] = 0
    head /= np.linalg.norm(head, axis=1, keepdims=True)
    inside = (labels < 3) & (rng.random(len(labels)) < 0.2)
    features = rng.normal(size=(len(labels), WIDTH)) + np.where(inside, 2, 5)[:, None] * head[labels]
    features[inside, -1] += 15
    safetensors.numpy.save_file({"net.fc.weight": 4 * head, "net.other.weight": np.eye(9)}, folder / "head.safetensors")
    settings = {"model.checkpoint": str(folder / "head.safetensors"), "ray.fit_on": "driver", "repair.max_images": 6000}
    settings["repair.method"] = "class-balanced"
    return labels, features.astype(np.float32), inside, head, settings


@pytest.fixture(scope="module")
def done(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return ladder_ray.audit(write(folder / "data", *world[:2]), out=folder / "run", settings=world[-1], progress=False)


def test_the_answers_are_the_last_layers_and_no_logit_is_stored(done, world):
    _, features, _, head, _ = world
    assert done.predictions().original.astype(int).tolist() == (features @ head.T).argmax(axis=1).tolist()
    assert sum(file.stat().st_size for file in extractions(done.path)) < features.nbytes + 100 * len(features)


def test_the_planted_slices_are_confirmed_and_repaired(done, world):
    labels, _, inside, *_ = world
    members, said = done.members().astype({"id": int}), done.predictions()
    found = {one.class_name: set(members.id[members.slice == one.id]) for one in done.findings.with_status("confirmed")}
    assert found == {str(label): set(np.flatnonzero(inside & (labels == label))) for label in range(3)}
    right, test = said[["original", "repaired"]].eq(said.label, axis=0), said.split == "test"
    assert right.repaired[test & inside].mean() > right.original[test & inside].mean() + 0.2
    assert right.repaired[test].mean() > right.original[test].mean() - 0.005


def test_ray_tasks_give_what_the_driver_does(cluster, done, world, tmp_path, monkeypatch):
    monkeypatch.setattr("ladder_ray.engine.executor.SMALL_PASS", 0)
    monkeypatch.delattr("ladder_ray.engine.precomputed.write_shard")  # here, but not in a worker
    spread = ladder_ray.audit(done.findings.data, out=tmp_path, settings=world[-1], progress=False)
    for one, other in zip(spread.findings.slices, done.findings.slices, strict=True):
        assert one.q_value == pytest.approx(other.q_value, rel=1e-4, abs=0)  # more threads round otherwise
        assert one.model_copy(update={"q_value": other.q_value}) == other
    pd.testing.assert_frame_equal(spread.predictions(), done.predictions(), atol=1e-3)


def test_the_bundle_takes_features_alone(done):
    said = ladder_ray.predict(done, done.findings.data, progress=False)
    assert said.label.tolist() == done.predictions().repaired.tolist()


def test_a_bad_number_far_down_is_named_by_its_file_and_row(world, tmp_path):
    features = world[1].copy()
    features[43_210, 7] = np.nan
    with pytest.raises(ladder_ray.InputError, match=r'^b.parquet, row 3210 \(from 0\): "features" is missing, NaN'):
        ladder_ray.audit(write(tmp_path / "data", world[0], features), out=tmp_path / "run", settings=world[-1])


@pytest.mark.parametrize(
    ("shapes", "kind", "message"),
    [
        ({"fc.weight": (9, 9)}, np.float32, "48 features. It has none"),
        ({"a.weight": (9, 48), "b.weight": (9, 48)}, np.float32, "choose with model.prefix"),
        ({"fc.0.weight": (500, 48), "fc.2.weight": (120, 500)}, np.float32, '"fc.2.weight" could follow it'),
        ({"fc.weight": (120, 48)}, np.int8, "not be quantised"),
    ],
)
def test_a_checkpoint_must_hold_one_last_layer_for_the_features(done, tmp_path, shapes, kind, message):
    file = tmp_path / "head.safetensors"
    safetensors.numpy.save_file({key: np.ones(shape, kind) for key, shape in shapes.items()}, file)
    with pytest.raises(ladder_ray.InputError, match=message):
        ladder_ray.audit(done.findings.data, out=tmp_path / "run", settings={"model.checkpoint": str(file)})
