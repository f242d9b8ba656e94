import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import ladder_ray
from ladder_ray.core.arrays import Ints
from ladder_ray.core.location import Location
from ladder_ray.report.terminal import print_probe
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage
from ladder_ray.run.state import EncoderSample, RunState, read_sample, read_state


def test_a_true_hunch_is_confirmed_with_no_classifier_or_data(run, case, monkeypatch, capsys):
    monkeypatch.delattr("ladder_ray.models.network.Network.vectors")
    shutil.rmtree(run / "model")
    probe, ink = (
        ladder_ray.probe(run, "a digit in red ink", progress=False),
        pd.read_csv(case / "truth.csv", index_col=0).ink,
    )
    found = {one.class_name: one for one in probe.slices}
    assert set(found) == {None, "odd digit", "even digit"}
    assert {ink[str(Path(file).relative_to(case))] for file in probe.matching} == {"red"}
    for name, matches, colour in (("odd digit", True, "red"), ("even digit", False, "blue")):
        assert (found[name].status, found[name].name_verified, found[name].matches) == ("confirmed", True, matches)
        assert set(ink[list(found[name].examples)]) == {colour}
    print_probe(probe)
    assert 'even digit images that do not match "a digit in red ink"' in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("phrase", ["a photo taken at night", "a giraffe", "a blurry photo", "a photo with snow"])
def test_a_false_one_is_not(run, phrase):
    found = ladder_ray.probe(run, phrase, progress=False).slices
    assert found
    assert {one.status for one in found} == {"rejected"}


def test_each_new_phrase_counts_against_the_next(run):
    probes = [ladder_ray.probe(run, phrase, progress=False) for phrase in ("red", "a giraffe", "Red")]
    assert [one.number for one in probes] == [1, 2, 1]
    assert probes[1].level < probes[0].level == probes[2].level


def test_without_its_stages_it_says_what_to_do(run):
    shutil.rmtree(run / "stages")
    with pytest.raises(ladder_ray.InputError, match="Run the audit again"):
        ladder_ray.probe(run, "red", progress=False)


@pytest.mark.parametrize("codes", ["lots", "split_codes"])  # in releases 0.1.0 and 0.3.0
def test_what_an_earlier_release_kept_for_probes_is_read(run, codes):
    expected, folder = ladder_ray.probe(run, "red", progress=False), RunFolder(Location.of(run))
    (state, rows), sample = read_state(folder), read_sample(folder, None)
    state, ids = TypeAdapter(RunState).dump_python(state, mode="json"), folder.read_table("images")["id"].to_numpy()
    audit = {"paths": rows["path"].to_pylist(), "fingerprints": rows["fingerprint"].to_pylist()}
    audit |= {"outputs": state.pop("tasks"), "detectors": state.pop("scorers"), **state}
    probes = TypeAdapter(EncoderSample).dump_python(sample, mode="json")
    probes[codes] = TypeAdapter(Ints).dump_python(np.full(len(sample.rows), 2), mode="json")
    probes["ids"] = ids[sample.rows].tolist()
    for stage in (*run.glob("stages/state-*"), *run.glob("stages/sample-*")):
        shutil.rmtree(stage)
    Stage(folder.stages, "audit", dict).commit(audit)
    Stage(folder.stages, "probes", dict).commit(probes)
    assert ladder_ray.probe(run, "red", progress=False) == expected
