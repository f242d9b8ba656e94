import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from simulated import audit, drawn, with_logits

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
    with pytest.raises(ladder_ray.InputError, match="the audit again"):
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


def test_examples_by_id_or_by_file_find_the_others_and_take_no_part(run, case, tmp_path):
    truth, audited = pd.read_csv(case / "truth.csv", index_col=0), ladder_ray.Run(run).predictions().set_index("id")
    red = [key for key in audited.index[audited.split == "val"] if truth.ink[key] == "red"][:6]
    copy = shutil.copy(case / red[0], tmp_path / "mine.png")
    probe = ladder_ray.probe(run, like=[copy, *red[1:]], progress=False)
    matching = [str(Path(file).relative_to(case)) for file in probe.matching]
    assert (probe.kind, set(truth.ink[matching])) == ("examples", {"red"})
    assert not set(red) & {*matching, *(key for side in probe.slices for key in side.examples)}
    with pytest.raises(ladder_ray.InputError, match="is no file, and no id"):
        ladder_ray.probe(run, like=["images/none.png"], progress=False)


def test_a_hunch_by_examples_is_kept_found_and_watched(run, case, tmp_path):
    truth, file = pd.read_csv(case / "truth.csv", index_col=0), tmp_path / "slices.yaml"
    val = ladder_ray.Run(run).predictions().query("split == 'val'").id
    kept = ladder_ray.keep(run, like=[key for key in val if truth.ink[key] == "red"][:8], out=file, progress=False)[0]
    ladder_ray.repair(run, settings={"slices.file": str(file)}, progress=False)
    (pool := tmp_path / "pool").mkdir()
    for key in truth.index[truth.split == "train"][-60:]:
        shutil.copy(case / key, pool)
    found = ladder_ray.find(run, pool, like=kept.id, progress=False)
    assert set(truth.ink["images/" + found.id[:5]]) == {"red"}
    assert kept.id in [one.id for one in ladder_ray.watch(run, pool, progress=False).causes if one.kept]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    rows = with_logits(drawn(1500, np.random.default_rng(0)))
    return audit(rows, tmp_path_factory.mktemp("planted") / "run"), rows


def confirmed(run, column):
    return [
        side.name for side in ladder_ray.probe(run, column=column, progress=False).slices if side.status == "confirmed"
    ]


def test_a_column_may_be_a_table_or_a_series_of_numbers_or_of_categories(planted, tmp_path):
    run, rows = planted
    rows.sample(frac=0.9, random_state=0).to_csv(table := tmp_path / "my: table.csv", index=False)
    assert 'dog images where weak is "True"' in confirmed(run, f"{table}:weak")
    assert any(
        name.startswith("dog images with feature_1 over") for name in confirmed(run, rows.set_index("id").feature_1)
    )
    assert confirmed(run, f"{table}:site") == []
    (kept, *_) = ladder_ray.keep(run, column=f"{table}:weak", out=tmp_path / "slices.yaml", progress=False)
    assert kept.detector.column == "weak"


def test_a_columns_values_on_test_take_no_part(planted):
    run, rows = planted
    values = rows.set_index("id").feature_2
    changed = values.where((rows.split == "val").to_numpy(), 9)
    assert ladder_ray.probe(run, column=values, progress=False) == ladder_ray.probe(run, column=changed, progress=False)


@pytest.mark.parametrize(
    ("hunch", "message"),
    [
        ({}, "Give one hunch"),
        ({"phrase": "red", "like": ["r1"]}, "Give one hunch"),
        ({"like": ["r1"]}, "no encoder"),
        ({"column": "nowhere.csv:a"}, "a table that exists"),
        ({"column": pd.Series([1, 2], ["x", "y"])}, "no value for any val image"),
        ({"column": pd.Series([1, 2], ["r0", "r0"])}, 'two values for "r0"'),
        ({"column": len}, "no images to measure"),
    ],
)
def test_a_hunch_that_cannot_be_tested_is_refused(planted, hunch, message):
    with pytest.raises(ladder_ray.InputError, match=message):
        ladder_ray.probe(planted[0], **hunch, progress=False)


def test_a_function_of_an_image_is_a_column(audited_without_encoder, tmp_path):
    def redness(image):
        red, _, blue = np.asarray(image, float).mean(axis=(0, 1))
        return red - blue

    names = confirmed(shutil.copytree(audited_without_encoder.path, tmp_path / "run"), redness)
    assert any(name.startswith("odd digit images with redness over") for name in names)
