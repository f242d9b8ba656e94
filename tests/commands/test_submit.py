from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.commands.submit import portable
from ladder_ray.core.config import load_settings, parse_overrides
from ladder_ray.core.errors import InputError


def settings_of(command):
    return load_settings(overrides=parse_overrides([one[6:] for one in command if one.startswith("--set=")]))


def test_paths_and_config_files_mean_on_the_cluster_what_they_mean_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("said.txt").touch()
    Path("a.yaml").write_text("seed: 1\nsurrogates: [timm/x]\ncorpus: {file: said.txt}\nrepair: {n: 5}")
    Path("b.yaml").write_text("surrogates: []\neffort: full")
    given = ["audit", "--set", "seed=2", "data", "--model", "timm/y", "--config=a.yaml", "--out", "s3://b/run?a=b"]
    command = portable(given, {"repair.n": 4, "llm.model": None, "seed": 3}, "b.yaml")
    assert command[:4] == ["audit", str(tmp_path / "data"), "--model=timm/y", "--out=s3://b/run?a=b"]
    changes = {"seed": 2, "repair.n": 4, "effort": "full", "llm.model": None, "corpus.file": str(tmp_path / "said.txt")}
    assert settings_of(command) == load_settings("a.yaml", changes)


def test_a_phrase_is_not_taken_for_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert portable(["probe", "run", "at night"], {}) == ["probe", str(tmp_path / "run"), "at night"]


@given(st.text())
def test_any_text_arrives_as_it_was(text):
    settings = settings_of(portable(["repair", "run"], {"repair.phrase": text, "data.attribute_columns": [text]}))
    assert (settings.repair.phrase, settings.data.attribute_columns) == (text, (text,))


@pytest.mark.parametrize(("command", "why"), [(["serve", "run"], "one of audit"), (["audit", "--set=sead=1"], "seed")])
def test_a_mistake_is_caught_before_anything_is_sent(command, why):
    with pytest.raises(InputError, match=why):
        portable(command, {})


@pytest.mark.parametrize("prefix", ["", "zero-shot:", "zero-shot:open_clip:"])
def test_a_models_folder_is_made_absolute(tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    Path("clip").mkdir()
    assert portable(["audit", "--model", f"{prefix}./clip"], {}) == ["audit", f"--model={prefix}{tmp_path / 'clip'}"]
