from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

from ladder_ray.cli import app
from ladder_ray.commands.submit import COMMANDS, FLAGS, portable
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
    assert command[:3] + command[-2:] == ["audit", "--model=timm/y", "--out=s3://b/run?a=b", "--", f"{tmp_path}/data"]
    changes = {"seed": 2, "repair.n": 4, "effort": "full", "llm.model": None, "corpus.file": str(tmp_path / "said.txt")}
    assert settings_of(command) == load_settings("a.yaml", changes)


def test_it_takes_every_command_but_the_servers_and_knows_their_flags():
    commands = get_command(app).commands
    assert set(COMMANDS) == set(commands) - {"serve", "view", "submit"}
    options = [option for name in COMMANDS for option in commands[name].params if option.opts[0].startswith("--")]
    assert {option.opts[0] for option in options if option.is_flag} == set(FLAGS) - {"--help"}


@pytest.mark.parametrize(
    ("given_here", "sent"),
    [
        ("probe run here.png", "probe -- ./run here.png"),
        ("probe run -- --dark--", "probe -- ./run --dark--"),
        ("probe --like run here.png val/7.png", "probe --like -- ./run ./here.png val/7.png"),
        ("probe run --column here.png:size --json", "probe --column=./here.png:size --json -- ./run"),
        ("keep run c1 c2 --out kept.yaml", "keep --out=./kept.yaml -- ./run c1 c2"),
        ("find run --like c1 pool --out next.csv", "find --like=c1 --out=./next.csv -- ./run ./pool"),
        ("watch run new --model repaired --labels t.csv", "watch --model=repaired --labels=./t.csv -- ./run ./new"),
        ("labels --train run --out t.csv", "labels --train --out=./t.csv -- ./run"),
        ("compare a b --markdown pr.md", "compare --markdown=./pr.md -- ./a ./b"),
        ("repair --details run --set slices.file=here.png", 'repair --details --set=slices.file="./here.png" -- ./run'),
        ("repair run --set data.corrections=here.png", 'repair --set=data.corrections="./here.png" -- ./run'),
        ("repair run --set edits.segmenter=repaired", 'repair --set=edits.segmenter="./repaired" -- ./run'),
    ],
)
def test_places_are_made_absolute_and_words_and_ids_are_not(tmp_path, monkeypatch, given_here, sent):
    monkeypatch.chdir(tmp_path)
    for name in ("here.png", "c1", "repaired"):
        Path(name).touch()
    assert portable(given_here.split(), {}) == sent.replace("./", f"{tmp_path}/").split()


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
    assert portable(["audit", "--model", f"{prefix}./clip"], {}) == ["audit", f"--model={prefix}{tmp_path}/clip", "--"]
