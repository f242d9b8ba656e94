"""The example of docs/development.md: one file and one line give a source that every command can use."""

import importlib
import re
import shutil

import pandas as pd
import pytest
from helpers import NO_ENCODER

import ladder_ray
from ladder_ray.discover.sources import SOURCES

pytestmark = pytest.mark.slow
SETTINGS = NO_ENCODER | {"confounders.enabled": False}  # or the ink would be found as a mark first


@pytest.fixture
def redness(pytestconfig, tmp_path, monkeypatch):
    page = (pytestconfig.rootpath / "docs/development.md").read_text()
    (tmp_path / "redness.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    SOURCES.append(importlib.import_module("redness").propose)
    yield
    SOURCES.pop()


def test_the_manuals_source_works_in_every_command(redness, case, tmp_path):
    run = ladder_ray.audit(case, model=case / "model", out=tmp_path / "run", settings=SETTINGS, progress=False)
    cause, ink = run.findings.causes[0], pd.read_csv(case / "truth.csv", index_col=0).ink
    assert cause.source == "redness"
    having = ink[run.causes().query("cause == 'c1'").id]
    assert having.value_counts(normalize=True).max() > 0.95

    pool = tmp_path / "pool"
    pool.mkdir()
    for name in ink.index.difference(pd.read_csv(case / "metadata.csv").file_name)[:200]:
        shutil.copy(case / name, pool)
    weak = {found.name for found in run.findings.slices if found.source == "redness"}
    flags = {name for names in ladder_ray.predict(run, pool, progress=False).slices for name in names}
    assert flags & weak

    (kept,) = ladder_ray.keep(run, [cause.key], out=tmp_path / "slices.yaml", progress=False)
    assert kept.detector.kind == "measures"

    best = ladder_ray.find(run, pool, like=cause.key, progress=False).id[:20]
    assert set(ink["images/" + best]) == {having.mode()[0]}

    assert next(watched.id for watched in ladder_ray.watch(run, pool, progress=False).causes) == cause.id

    compared = ladder_ray.compare(run, run, settings={"slices.file": str(tmp_path / "slices.yaml")}, progress=False)
    assert {"cause", "kept"} <= {part.kind for part in compared.unchanged if part.size}
