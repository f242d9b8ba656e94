"""A fair or forbidden mark follows its cause when the ids change, or is dropped. It never passes to another."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import audit
from viewing import viewing

import ladder_ray
from ladder_ray.core.marks import AuditCauses, CauseImages, follow

COLUMNS = {"data.attribute_columns": ["blurred", "dark"]}


@pytest.fixture(scope="module")
def rows():
    """Blurred dogs are taken for cats, and so, a little less often, are dark ones."""
    rng, count = np.random.default_rng(0), 900
    labels, kinds = rng.integers(2, size=count), rng.choice(["blurred", "dark", ""], count, p=[0.2, 0.2, 0.6])
    wrong = (labels == 1) & (rng.random(count) < np.select([kinds == "blurred", kinds == "dark"], [0.9, 0.6], 0.02))
    score = np.where((labels == 1) & ~wrong, 1, -1) * rng.uniform(0.5, 3, count)
    columns = {"id": [f"r{row}" for row in range(count)], "label": labels, "split": "val", "wrong": wrong}
    columns |= {"blurred": kinds == "blurred", "dark": kinds == "dark", "logit_0": -score, "logit_1": score}
    return pd.DataFrame(columns | {"feature_0": score, "feature_1": rng.normal(size=count)})


@pytest.fixture(scope="module")
def original(rows, tmp_path_factory):
    run = audit(rows, tmp_path_factory.mktemp("marks") / "run", **COLUMNS)
    assert [id_of(run, column) for column in ("blurred", "dark")] == ["c1", "c2"]
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "run")


def id_of(run, column):
    return next((cause.id for cause in run.findings.causes if column in cause.name), None)


def corrections(rows, column, share, folder):
    """So many of that column's errors turn out to be cats."""
    errors = rows[rows[column] & rows.wrong]
    errors[: round(share * len(errors))][["id"]].assign(corrected="cat").to_csv(folder / "fixed.csv", index=False)
    return {"data.corrections": str(folder / "fixed.csv")}


def repair(run, settings=None, config=None):
    return ladder_ray.repair(run, settings=settings, config=config, progress=False)


def test_remembered_marks_follow_their_causes_when_those_change_places(run, rows, tmp_path):
    assert repair(run, {"repair.fair": "c2", "repair.forbid": "c1"}).findings.settings.repair.fair == ("c2",)
    after = repair(run, corrections(rows, "blurred", 0.6, tmp_path))
    assert [id_of(after, column) for column in ("blurred", "dark")] == ["c2", "c1"]
    assert (after.findings.settings.repair.fair, after.findings.settings.repair.forbid) == (("c1",), ("c2",))
    assert "c2 of an earlier audit is now c1, and repair.fair has followed it." in after.findings.warnings


def test_the_viewers_mark_follows_through_repairs_and_restarts(run, rows, tmp_path):
    with viewing(run) as client:
        client.post("/fair", json={"id": "c2", "fair": True})
    file, fixed = run / "review/fair.yaml", corrections(rows, "blurred", 0.6, tmp_path)
    for settings in (fixed, None):  # with both files, and with the same file once the ids have changed
        after = repair(run, settings, file)
        assert after.findings.settings.repair.fair == (id_of(after, "dark"),) == ("c1",)
    elsewhere = ladder_ray.audit(
        rows, out=tmp_path / "new", config=file, settings=COLUMNS | {"model.classes": ["cat", "dog"]}, progress=False
    )
    assert elsewhere.findings.settings.repair.fair == ("c2",)
    with viewing(run) as client:
        review = client.get("/review").json()
        assert (review["fair"], review["out_of_date"]["fair"], review["problems"]) == (["c1"], False, {})
        assert client.post("/fair", json={"id": "c2", "fair": True}).json()["fair"] == ["c1", "c2"]


def test_a_mark_whose_cause_has_gone_is_dropped_with_a_message(run, rows, tmp_path):
    with viewing(run) as client:
        client.post("/fair", json={"id": "c1", "fair": True})
    after = repair(run, corrections(rows, "blurred", 1, tmp_path) | {"repair.fair": "c1"})
    assert (id_of(after, "blurred"), id_of(after, "dark"), after.findings.settings.repair.fair) == (None, "c1", ())
    assert any("named c1 of an earlier audit" in warning for warning in after.findings.warnings)
    with viewing(run) as client:
        review = client.get("/review").json()
    assert (review["fair"], "was dropped" in review["problems"]["fair"][0]) == ([], True)


@given(st.permutations(range(4)), st.integers(0, 4), st.integers(0, 2**16))
def test_causes_of_one_name_are_told_apart_by_their_images(order, count, seed):
    rng, images = np.random.default_rng(seed), np.arange(2000)
    having = [rng.random(2000) < share for share in (0.05, 0.5, 0.95, 0.95)]

    def audited(stamp, members):
        causes = (CauseImages(f"c{place + 1}", "unnamed", None, images[has]) for place, has in enumerate(members))
        return AuditCauses(stamp, images, tuple(causes))

    present = order[:count]
    now = audited("b", [having[place] ^ (rng.random(2000) < 0.005) for place in present])
    followed = follow([f"c{place + 1}@a" for place in range(4)], now, {"a": audited("a", having)}.get)
    assert followed == [f"c{present.index(place) + 1}" if place in present else None for place in range(4)]
