"""The tutorial's own commands, run as a reader would run them: in an empty folder, with nothing from the checkout."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import free_port
from machines import BIN, running, until

import ladder_ray

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def shell(commands, status=0):
    done = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True, timeout=600, check=False)
    print(f"$ {commands}{done.stderr}{done.stdout}")  # `pytest -s` shows this, for bringing the page up to date
    assert done.returncode == status
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_leads_from_class_folders_to_a_served_repair(program, tmp_path, monkeypatch):
    program("curl")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    page = TUTORIAL.read_text(encoding="utf-8").replace("8000", str(free_port()))
    _install, make, train, audit, check_original, check_repaired, serve, request = blocks(page, "sh")
    folders, _trained, _verdict, _failed, _passed, serving, answer = blocks(page, "text")
    Path("make_digits.py").write_text(*blocks(page, "python"))

    assert shell(make) == folders
    assert "Model: " in shell(train)
    printed = shell(audit)
    (cause,) = ladder_ray.Run("run").findings.causes
    assert (cause.shortcut, cause.name_verified) == (True, True)
    assert re.search(r"\b(red|blue)\b", cause.name)
    assert f"of {cause.name} are" in printed
    assert "Fail: the original model" in (failed := shell(check_original, status=3))
    assert "subgroup" not in failed  # those hold the same errors as the two slices
    assert "Pass: the repaired model" in shell(check_repaired)

    log = tmp_path / "serve.log"
    with running(["bash", "-c", f"exec {serve}"], log) as server:
        until(lambda: server.poll() is not None or "Serving at" in log.read_text())
        assert serving in log.read_text()
        (got,), (shown,) = (json.loads(body)["predictions"] for body in (shell(request), answer))
        assert (got.keys(), got["label"]) == (shown.keys(), shown["label"])
        assert got["slices"]
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
