"""The command, in a process of its own."""

import csv
import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import transformers
from helpers import addresses_in, ladder, rewrite, tracing

import ladder_ray
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import EncoderSource


def test_help_imports_nothing_heavy():
    script = "import sys, ladder_ray.cli; print(sorted({'torch', 'ray', 'numpy', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
    commands = re.findall(r"^  ([a-z]+) ", ladder("--help").stdout, re.MULTILINE)
    assert commands == [
        "demo",
        "audit",
        "probe",
        "errors",
        "repair",
        "evaluate",
        "check",
        "keep",
        "compare",
        "find",
        "watch",
        "stress",
        "labels",
        "copies",
        "export",
        "predict",
        "train",
        "serve",
        "view",
        "submit",
    ]
    assert all(callable(getattr(ladder_ray, name)) for name in commands)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("data", "does not exist"),
        ("setting", '"repair.metod" is not a setting'),
        ("model", "does not load as a classifier"),
        ("label", 'row 12: label "?[31modd" is not one of'),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_anything_is_written(case, tmp_path, fault, message):
    data = tmp_path / "absent" if fault == "data" else case
    if fault == "label":
        data = rewrite(
            case / "metadata.csv", lambda rows: [row | {"label": "\x1b[31modd"} for row in rows], case / "odd.csv"
        )
    extra = ["--set", "repair.metod=auto"] if fault == "setting" else []
    done = ladder(
        "audit", data, "--model", case / ("images" if fault == "model" else "model"), "--out", tmp_path / "run", *extra
    )
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith(("done ", "     "))]
    assert (done.returncode, done.stdout) == (2, "")
    assert message in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("model", "absent"), [("any", "absent.png"), ("./nowhere", "./nowhere")])
def test_what_is_missing_is_refused_without_waiting_for_pytorch(tmp_path, model, absent):
    (tmp_path / "metadata.csv").write_text("file_name,label\nabsent.png,cat\n")
    script = "import sys; sys.modules['torch'] = None; import ladder_ray.cli; ladder_ray.cli.main()"
    arguments = ["audit", tmp_path, "--model", model, "--out", tmp_path / "run"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, f"{absent} does not exist" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_so_is_a_label_that_a_models_folder_does_not_list(case, tmp_path, library):
    transformers.ViTConfig(id2label={0: "even digit", 1: "odd digit"}).save_pretrained(tmp_path / "model")
    model = (case if library == "timm" else tmp_path) / "model"
    table = rewrite(case / "metadata.csv", lambda rows: [*rows[:-1], rows[-1] | {"label": "Dgo"}], case / "dgo.csv")
    script = "import sys; sys.modules['torch'] = None; import ladder_ray.cli; ladder_ray.cli.main()"
    arguments = ["audit", table, "--model", model, "--out", tmp_path / "run"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, 'label "Dgo" is not one of the model' in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_an_audit_starts_its_own_ray_on_loopback_and_a_second_starts_none(case, tmp_path, program, monkeypatch):
    # Fetched here, since any download of one file may have pointed the hub's cache at a commit that lacks the rest.
    EncoderSource(EncoderSettings()).build()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    table = rewrite(case / "metadata.csv", lambda rows: rows[450:560], case / "few.csv")
    arguments = ("audit", table, "--model", case / "model", "--out", tmp_path / "run", "--set", "encoder.sample=40")
    arguments += ("--set", "ray.extract_on=actors")
    trace = tracing(program("strace"), tmp_path / "trace")

    done = ladder(*arguments, before=trace)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith(("done ", "     ")) for line in done.stderr.splitlines()), done.stderr
    assert done.stdout.splitlines()[-1] == f"Report: {tmp_path / 'run/report.html'}"
    assert addresses_in(tmp_path / "trace") <= {"127.0.0.1", "::1"}

    assert ladder(*arguments, before=trace).stdout == done.stdout
    assert "raylet" not in (tmp_path / "trace").read_text()


@pytest.mark.slow
def test_a_small_audit_needs_no_ray_and_answers_as_the_actors_do(audited_without_encoder, case, tmp_path, program):
    arguments = ("audit", case, "--model", case / "model", "--out", tmp_path / "run", "--set=encoder.model=null")
    head_only = "--set=repair.minutes=0"  # a backbone is trained on Ray
    done = ladder(*arguments, head_only, before=tracing(program("strace"), tmp_path / "trace"))
    assert done.returncode == 0, done.stderr
    assert "raylet" not in (tmp_path / "trace").read_text()
    here, on_actors = ladder_ray.Run(tmp_path / "run"), audited_without_encoder
    answers = (one.predictions().filter(regex="^(id|original)") for one in (here, on_actors))
    pd.testing.assert_frame_equal(*answers, atol=1e-3, rtol=0)
    assert [one.name for one in here.findings.causes] == [one.name for one in on_actors.findings.causes]


def test_evaluate_prints_tables_or_json(audited, case):
    arguments = ("evaluate", audited.path, "--truth", case / "truth.csv")
    worst = json.loads(ladder(*arguments, "--json").stdout)["repaired"]["worst_group"]
    assert re.search(rf"Worst group .* {worst:.1%}", ladder(*arguments).stdout)


def test_check_says_which_model_and_exits_3_unless_it_passes(audited):
    for options, status, said in (
        (["0.5"], 3, "Fail: the original model"),
        (["0.3", "--model", "repaired"], 0, "Pass: the repaired model"),
    ):
        done = ladder("check", audited.path, "--min-slice-accuracy", *options)
        assert (done.returncode, said in done.stdout) == (status, True), done.stdout + done.stderr
    thin = ladder("check", audited.path, "--min-slice-accuracy", "0.9", "--model", "repaired").stdout
    assert ("too few to say" in thin, "about" in thin) == (True, True), thin


def test_probe_prints_its_answer_and_the_images_that_it_took_to_match(run):
    done = ladder("probe", run, "a red digit")
    assert 'is weak on odd digit images that match "a red digit"' in done.stdout, done.stderr
    assert done.stdout.count(".png") == 8


def test_predict_lists_what_it_cannot_read_and_writes_no_formula(audited, case, tmp_path):
    shutil.copy(case / "images/0000.png", tmp_path / "=1+1.png")
    shutil.copy(case / "images/broken.png", tmp_path)
    done = ladder("predict", audited.path, tmp_path, "--out", tmp_path / "answers.csv")
    assert "Classified 1 of 2 images" in done.stdout
    good, bad = csv.DictReader((tmp_path / "answers.csv").read_text().splitlines())
    assert (good["id"], good["label"][-5:], good["head"], good["problem"]) == ("'=1+1.png", "digit", "0", "")
    assert (bad["label"], bad["problem"][:12]) == ("", "not an image")
