import json

import numpy as np
import pytest
from helpers import ladder
from simulated import audit, drawn, with_logits

import ladder_ray
from ladder_ray import InputError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return audit(with_logits(drawn(2000, np.random.default_rng(0))), tmp_path_factory.mktemp("watched") / "run")


def saved(rows, folder):
    """The traffic without its labels, and the accuracy on it."""
    with_logits(rows).drop(columns=["label", "weak", "split"]).to_parquet(folder / "traffic.parquet")
    return folder / "traffic.parquet", ((rows.feature_0 > 0) == rows.label).mean()


@pytest.mark.parametrize("share", [0, 0.2, 0.6, 1])
def test_the_expected_accuracy_follows_the_share_of_the_weak_slice(run, tmp_path, share):
    rows = drawn(600, np.random.default_rng(1), share)
    traffic, truth = saved(rows, tmp_path)
    found = ladder_ray.watch(run, traffic, progress=False)
    assert found.expected_accuracy == pytest.approx(truth, abs=0.04)
    assert found.causes[0].share == pytest.approx(rows.weak.mean(), abs=0.03)
    assert (found.drifted, found.causes[0].grown, found.doubt) == (share != 0.2, share > 0.2, None)


def test_the_interval_holds_the_true_accuracy_of_most_samples(run, tmp_path):
    rng, held = np.random.default_rng(4), 0
    for share in np.linspace(0, 1, 20):
        traffic, truth = saved(drawn(200, rng, share), tmp_path)
        low, high = ladder_ray.watch(run, traffic, progress=False).interval
        held += low <= truth <= high < low + 0.15
    assert held >= 17


def test_images_like_no_audited_one_are_not_trusted_until_some_have_labels(run, tmp_path):
    rows = drawn(600, np.random.default_rng(2))
    rows.loc[:299, "feature_5"] += 12
    rows.loc[:299, "feature_0"] *= -1
    traffic, truth = saved(rows, tmp_path)
    blind = ladder_ray.watch(run, traffic, progress=False)
    assert (blind.drifted, "unlike any" in blind.doubt) == (True, True)
    assert blind.new.share == pytest.approx(0.5, abs=0.05)
    rows.sample(80, random_state=0)[["id", "label"]].replace({0: "cat", 1: "dog"}).to_csv(tmp_path / "some.csv")
    done = ladder("watch", run.path, traffic, "--labels", tmp_path / "some.csv", "--json")
    low, high = json.loads(done.stdout)["interval"]
    assert low <= truth <= high < low + np.ptp(blind.interval) / 2


def test_the_audits_own_val_rows_have_not_drifted(run, tmp_path):
    traffic, _ = saved(drawn(2000, np.random.default_rng(0)).query("split == 'val'"), tmp_path)
    done = ladder("watch", run.path, traffic)
    assert "No drift was found in 1,200 images" in done.stdout, done.stderr


def test_the_repaired_model_is_watched_as_itself(run, tmp_path):
    rows = drawn(600, np.random.default_rng(3), 0.8)
    traffic, _ = saved(rows, tmp_path)
    truth = (ladder_ray.predict(run, traffic, progress=False).label == np.array(["cat", "dog"])[rows.label]).mean()
    found = ladder_ray.watch(run, traffic, model="repaired", progress=False)
    assert found.expected_accuracy == pytest.approx(truth, abs=0.05)


def test_traffic_or_labels_that_do_not_fit_are_refused(run, tmp_path):
    rows = drawn(100, np.random.default_rng(0))
    for change, message in ((rows.head(5), "has 5 images"), (rows.drop(columns="feature_11"), "11 features")):
        with pytest.raises(InputError, match=message):
            ladder_ray.watch(run, saved(change, tmp_path)[0], progress=False)
    for line, message in (("r999,cat", "not in the traffic"), ("r1,cow", "not one of the model's classes")):
        (tmp_path / "some.csv").write_text(f"id,label\n{line}\n")
        with pytest.raises(InputError, match=message):
            ladder_ray.watch(run, saved(rows, tmp_path)[0], labels=tmp_path / "some.csv", progress=False)
