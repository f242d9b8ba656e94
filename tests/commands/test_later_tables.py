"""What an audit learnt of the user's tables holds for traffic, its labels, corrections and `predict`."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy
from simulated import WIDTH, audit, drawn, with_logits

import ladder_ray
from ladder_ray import InputError

NAMES = np.array(["cat", "dog"])
OWN_COLUMNS = {"id": "key", "label": "finding"}
OWN_WAY = {"data.id_column": "key", "data.label_column": "finding", "data.group_column": "visit"}


def rows_of(count, seed):
    return with_logits(drawn(count, np.random.default_rng(seed)))


def saved(rows, folder):
    rows.to_parquet(folder / "later.parquet")
    return folder / "later.parquet"


def watch(run, traffic, **options):
    return ladder_ray.watch(run, traffic, progress=False, **options)


def as_coded(rows):
    """With one logit, columns of the user's own names, and 2 for a cat and 4 for a dog."""
    coded = rows.drop(columns=["logit_0", "logit_1"]).assign(logit=rows.logit_1, label=2 + 2 * rows.label)
    return coded.assign(visit=rows.index).rename(columns=OWN_COLUMNS)


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    return audit(rows_of(800, 0), tmp_path_factory.mktemp("indexed") / "run")


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    return audit(
        as_coded(rows_of(800, 0)), tmp_path_factory.mktemp("coded") / "run", **OWN_WAY, **{"data.positive": "4"}
    )


@pytest.fixture(scope="module")
def traffic():
    return rows_of(300, 1)


def test_labels_may_be_indices_or_the_users_codes_under_the_users_titles(indexed, coded, traffic, tmp_path):
    for run, spelt in ((indexed, traffic), (coded, as_coded(traffic))):
        key, label = ("key", "finding") if run is coded else ("id", "label")
        file, found = saved(spelt.drop(columns=label), tmp_path), []
        for some in (spelt[[key, label]], traffic[["id"]].assign(label=NAMES[traffic.label])):
            some.head(60).to_csv(tmp_path / "some.csv", index=False)
            found.append(watch(run, file, labels=tmp_path / "some.csv"))
        assert found[0] == found[1]
        assert found[0].labelled == 60


def test_indices_mean_what_the_audited_tables_own_names_said(traffic, tmp_path):
    rows = rows_of(400, 0)
    features = {"info": {"features": {"label": {"names": ["dog", "cat"], "_type": "ClassLabel"}}}}
    table = pa.Table.from_pandas(rows.assign(label=1 - rows.label))
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "hub.parquet")
    found = watch(
        audit(tmp_path / "hub.parquet", tmp_path / "run"), saved(traffic.assign(label=1 - traffic.label), tmp_path)
    )
    assert found.expected_accuracy == pytest.approx(((traffic.feature_0 > 0) == traffic.label).mean())


def test_corrections_may_be_spelt_as_the_data_is(tmp_path):
    rows = as_coded(rows_of(200, 0))
    pd.DataFrame({"id": rows.key[:2], "corrected": [4, 2]}).to_csv(tmp_path / "review.csv", index=False)
    settings = {**OWN_WAY, "data.positive": "4", "data.corrections": str(tmp_path / "review.csv")}
    labels = audit(rows, tmp_path / "run", **settings).predictions().set_index("id").label
    assert labels[["r0", "r1"]].tolist() == ["dog", "cat"]


def test_the_traffics_own_labels_are_used(indexed, traffic, tmp_path):
    found = watch(indexed, saved(traffic.assign(label=1 - traffic.label), tmp_path))
    assert (found.labelled, found.notes) == (300, ())
    assert found.expected_accuracy == pytest.approx(((traffic.feature_0 > 0) != traffic.label).mean())


@pytest.mark.parametrize(
    ("column", "cells", "why"),
    [
        ("label", lambda rows: NAMES[1 * (rows.feature_0 > 0)], "the model's own answers"),
        ("label", lambda rows: rows.label.where(rows.weak), "some are missing"),
        ("label", lambda rows: "cow", "not one of the model's classes"),
        ("target", lambda rows: rows.label, "in another column"),
    ],
)
def test_labels_that_cannot_be_trusted_are_passed_over_aloud(indexed, traffic, tmp_path, column, cells, why):
    found = watch(indexed, saved(traffic.drop(columns="label").assign(**{column: cells(traffic)}), tmp_path))
    (note,) = found.notes
    assert (found.labelled, why in note, "--labels" in note) == (0, True, True)


def test_probabilities_in_place_of_a_logit_give_the_same_answers_under_the_users_ids(coded, traffic, tmp_path):
    rows = as_coded(traffic)
    right = ladder_ray.predict(coded, saved(rows, tmp_path), progress=False)
    chances = rows.drop(columns="logit").assign(probability=scipy.special.expit(rows.logit))
    for table in (chances, chances.head(1), chances.rename(columns={"probability": "logit"})):
        answers = ladder_ray.predict(coded, saved(table, tmp_path), progress=False)
        assert answers.id.tolist() == table.key.tolist()
        assert answers.label.tolist() == right.label[: len(table)].tolist()
        np.testing.assert_allclose(answers.confidence, right.confidence[: len(table)], atol=1e-3)
    few = rows[rows.logit.between(0, 1)].head(3)
    answers = ladder_ray.predict(coded, saved(few, tmp_path), progress=False)
    np.testing.assert_allclose(answers.confidence, right.confidence[few.index], atol=1e-6)


def test_logits_give_a_softmax_but_a_softmax_gives_no_logits(indexed, traffic, tmp_path):
    def with_softmax(rows):
        second = scipy.special.expit(rows.logit_1 - rows.logit_0)
        return rows.drop(columns=["logit_0", "logit_1"]).assign(prob_0=1 - second, prob_1=second)

    with pytest.raises(InputError, match="holds probabilities, and the run was audited from logits"):
        ladder_ray.predict(indexed, saved(with_softmax(traffic), tmp_path), progress=False)
    run = audit(with_softmax(rows_of(400, 0)), tmp_path / "run")
    right, answers = (
        ladder_ray.predict(run, saved(table, tmp_path), progress=False) for table in (with_softmax(traffic), traffic)
    )
    np.testing.assert_allclose(answers.confidence, right.confidence, atol=1e-4)


def clips(seed, shake):
    """25 clips of 20 frames each, from the audited distribution."""
    rng = np.random.default_rng(seed)
    frames = drawn(25, rng).loc[np.repeat(np.arange(25), 20)].reset_index(names="clip")
    frames[[f"feature_{at}" for at in range(WIDTH)]] += rng.normal(0, shake, (len(frames), WIDTH))
    return with_logits(frames.assign(id=frames.index.astype(str)))


@pytest.mark.parametrize(("title", "shake"), [("video_id", 0.25), ("unnamed", 0.02)])
def test_the_frames_of_a_clip_count_as_one(indexed, tmp_path, title, shake):
    tables = (clips(seed, shake).drop(columns="label").rename(columns={"clip": title}) for seed in range(6))
    found = [watch(indexed, saved(table, tmp_path)) for table in tables]
    assert {one.groups for one in found} == {25}
    assert sum(one.drifted for one in found) <= 1


def test_the_audits_group_column_widens_the_interval_of_labelled_traffic(coded, tmp_path):
    frames = as_coded(clips(0, 0.5))
    alone = watch(coded, saved(frames, tmp_path))
    grouped = watch(coded, saved(frames.assign(visit=frames["clip"]), tmp_path))
    assert (alone.expected_accuracy, grouped.groups) == (grouped.expected_accuracy, 25)
    assert np.ptp(grouped.interval) > 2 * np.ptp(alone.interval)


def test_a_camera_that_sends_one_strange_frame_has_drifted(indexed, traffic, tmp_path):
    stuck = traffic.drop(columns="label")
    stuck.loc[:150, [f"feature_{at}" for at in range(WIDTH)]] = 6.0
    found = watch(indexed, saved(with_logits(stuck), tmp_path))
    assert (found.drifted, "unlike any" in found.doubt) == (True, True)


@pytest.mark.slow
def test_only_the_sample_of_a_long_table_is_held(tmp_path):
    rng, width, count = np.random.default_rng(0), 256, 200_000

    def table(rows):
        values = pa.array(rng.standard_normal(rows * width, np.float32))
        logits = values.to_numpy()[::width]
        labels = 1 * (logits + rng.normal(0, 0.3, rows) > 0)
        return pa.table({"features": pa.FixedSizeListArray.from_arrays(values, width), "logit": logits, "y": labels})

    pq.write_table(table(300), tmp_path / "audited.parquet")
    pq.write_table(table(count).drop_columns("y"), tmp_path / "long.parquet", use_dictionary=False)
    run = audit(tmp_path / "audited.parquet", tmp_path / "run")
    watch(run, tmp_path / "audited.parquet")  # which loads the libraries
    tracemalloc.start()
    found = watch(run, tmp_path / "long.parquet", settings={"watch.images": 500})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.images == 500
    assert peak < count * width * 4 / 2
