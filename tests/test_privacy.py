"""What leaves the machine, what other users can read, and what a run from someone else can make a command do."""

import json
import shutil
import stat
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import timm
import torch
from reported import SIDE, drawn, tiny_encoder

import ladder_ray
from ladder_ray import InputError
from ladder_ray.core.digest import digest
from ladder_ray.core.location import user_cache

QUICK = {"ray.fit_on": "driver", "ray.extract_on": "driver", "edits.images": 0, "confounders.enabled": False}
QUICK |= {"data.check_order": False, "subgroups.enabled": False, "repair.minutes": 0, "encoder.check": False}
GUESS = {"hypotheses": [{"attribute": "small tube", "sentences": ["a small tube", "there is a small tube"]}]}
CAPTIONS = ["a small tube of Roe", "the chest of Roe", "the clear tube of Roe", "there is a chest of Roe"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    torch.manual_seed(0)
    overlay = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=overlay).eval()
    timm.models.save_for_hf(network, folder / "model", {"label_names": ["cat", "dog"]}, safe_serialization=True)
    for at in range(100):
        drawn(rng.random(3) < 0.5, rng).save(folder / f"{at}.png")
    rows = {"file_name": [f"{at}.png" for at in range(100)], "label": ["cat", "dog"] * 50, "split": "val"}
    pd.DataFrame(rows | {"patient_id": range(100)}).to_csv(folder / "table.csv", index=False)
    (folder / "captions.txt").write_text("\n".join(CAPTIONS))
    pd.DataFrame({"text": ["No pneumothorax. A small nodule. Seen for Roe, MRN 1234567."]}).to_csv(folder / "text.csv")
    tiny_encoder(folder / "encoder")
    return folder


@pytest.fixture(scope="module")
def server():
    """An endpoint on loopback, which keeps every request. Its filter refuses the images at the places in `refused`."""
    state = SimpleNamespace(seen=[], refused=())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
            state.seen.append(f"{self.path} {self.headers} {body}")
            answer = {"caption": "a grey picture with a patch in it"} if "image_url" in body else GUESS
            reply, status = {"choices": [{"message": {"content": json.dumps(answer)}}]}, 200
            if "image_url" in body and len(state.seen) in state.refused:
                reply, status = {"error": {"code": "content_filter"}}, 400
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_HEAD = do_POST  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        state.host = f"127.0.0.1:{running.server_port}"
        state.url = f"http://{state.host}/v1"
        yield state
        running.shutdown()


def audit(study, out, **settings):
    chosen = QUICK | {"encoder.model": str(study / "encoder")} | settings
    return ladder_ray.audit(study / "table.csv", model=study / "model", out=out, settings=chosen, progress=False)


@pytest.fixture(scope="module")
def served(study, server, tmp_path_factory):
    """An audit that was given leave for everything, and what it sent."""
    endpoints = {f"{kind}.endpoint": f"{server.url}?key=hunter2" for kind in ("llm", "vlm")}
    settings = endpoints | {"llm.model": "reader", "vlm.model": "seer", "llm.api_key_variable": "OTHER_SECRET"}
    settings |= {"corpus.file": str(study / "captions.txt"), "corpus.send_reports": True, "corpus.captions": 6}
    server.seen, server.refused = [], (2,)
    run = audit(study, tmp_path_factory.mktemp("served") / "run", **settings)
    return SimpleNamespace(path=Path(run.path), findings=run.findings, sent="".join(server.seen))


@pytest.fixture
def copy(served, server, tmp_path):
    server.seen, server.refused = [], ()
    return shutil.copytree(served.path, tmp_path / "run")


def edit(run, change):
    """As the run's author could, who can write its checksums too."""
    findings, manifest = (json.loads((run / name).read_text()) for name in ("findings.json", "ladder-manifest.json"))
    change(findings)
    manifest["files"]["findings.json"] = ""
    (run / "findings.json").write_text(json.dumps(findings))
    (run / "ladder-manifest.json").write_text(json.dumps(manifest))


def holds(folder, text):
    return any(text.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_the_corpus_is_sent_with_leave_and_the_endpoint_is_not_stored(served, server):
    assert "of Roe" in served.sent
    assert "key=hunter2" in served.sent
    assert not any(holds(served.path, secret) for secret in ("hunter2", server.host, "OTHER_SECRET"))


def test_an_image_that_the_server_refuses_is_counted_with_its_reason(served):
    (skipped,) = (part for part in served.findings.skipped if "content_filter" in part.why)
    assert skipped.what.startswith("1 ")


@pytest.mark.parametrize("corpus", ["captions.txt", "text.csv"])
def test_no_sentence_of_a_corpus_is_sent_without_leave(study, server, copy, corpus):
    settings = {"llm.endpoint": server.url, "llm.model": "other", "corpus.file": str(study / corpus), "vlm.model": None}
    findings = ladder_ray.repair(copy, settings=settings, progress=False).findings
    assert server.seen
    assert not [request for request in server.seen if "roe" in request.lower() or "nodule" in request]
    assert any("corpus.send_reports" in part.why for part in findings.skipped)


def test_a_repair_uses_the_stored_replies_and_asks_nobody(served, server, copy):
    for stage in copy.glob("stages/causes-*"):
        shutil.rmtree(stage)
    again = ladder_ray.repair(copy, progress=False).findings
    assert again.suggestions == served.findings.suggestions != ()
    assert not server.seen


def test_a_runs_own_endpoint_is_never_asked(server, copy, monkeypatch):
    monkeypatch.setenv("OTHER_SECRET", "secret")
    planted = {"endpoint": server.url, "api_key_variable": "OTHER_SECRET", "model": "new"}
    edit(copy, lambda findings: findings["settings"]["vlm"].update(planted))
    with pytest.raises(InputError, match=r"Set llm\.endpoint or vlm\.endpoint again"):
        ladder_ray.repair(copy, progress=False)
    assert not server.seen


@pytest.mark.parametrize(
    "key",
    [
        *("corpus.file", "data.corrections", "slices.file", "model.checkpoint", "data.root"),
        *("encoder.model", "llm.model", "vlm.model", "edits.segmenter"),
    ],
)
def test_a_runs_own_store_is_sent_no_credentials(server, copy, key):
    section, name = key.split(".")
    uri = f"s3://bucket/x?endpoint_override={server.host}&scheme=http&region=us-east-1"
    edit(copy, lambda findings: findings["settings"][section].update({name: uri}))
    for command in (ladder_ray.repair, ladder_ray.errors):
        with pytest.raises(InputError, match="would be sent your credentials"):
            command(copy)
    assert not server.seen


def test_a_run_cannot_choose_a_file_to_read_into_itself(copy, tmp_path):
    (tmp_path / "diary.txt").write_text("the chest of my diary")
    edit(copy, lambda findings: findings["settings"]["corpus"].update(file=str(tmp_path / "diary.txt")))
    with pytest.raises(InputError, match=r"add --set corpus\.file=.*diary\.txt"):
        ladder_ray.repair(copy, progress=False)


def test_another_users_run_reads_its_own_images_again_and_no_others(study, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_KEY", "another user's")
    theirs, named = shutil.copytree(copy, tmp_path / "theirs"), {"corpus.file": str(study / "captions.txt")}
    assert ladder_ray.repair(copy, settings=named, progress=False)
    mine = shutil.copytree(study, tmp_path / "mine")
    drawn([True] * 3, np.random.default_rng(1)).save(mine / "7.png")
    edit(theirs, lambda findings: findings.update(data=str(mine / "table.csv")))
    before = set(theirs.rglob("*.parquet"))
    with pytest.raises(InputError, match="nothing shows that it audited 1 of the images"):
        ladder_ray.repair(theirs, settings=named, progress=False)
    assert set(theirs.rglob("*.parquet")) == before


@pytest.mark.parametrize("name", ["ray.log", "report.html", "stages/scratch", "stages/replies/deep", "review"])
def test_no_link_leads_a_command_out_of_the_run(copy, tmp_path, name):
    (outside := tmp_path / "outside").write_text("mine")
    shutil.rmtree(copy / name, ignore_errors=True)
    (copy / name).unlink(missing_ok=True)
    (copy / name).symlink_to(outside)
    for command in (ladder_ray.repair, ladder_ray.errors):
        with pytest.raises(InputError, match="is a link that leads out of the run"):
            command(copy)
    assert outside.read_text() == "mine"


def test_runs_and_the_cache_are_private_and_reports_stay_in_the_run(study, copy, tmp_path, monkeypatch):
    def texts(folder):
        return {key for file in folder.rglob("*texts*/**/*.safetensors") for key in safetensors.numpy.load_file(file)}

    monkeypatch.setenv("LADDER_CACHE", str(cache := tmp_path / "cache"))
    for folder in (copy, copy / "stages", cache, cache / "texts"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    audit(study, copy, **{"corpus.file": str(study / "text.csv")})
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (copy, copy / "stages", cache, *cache.iterdir())} == {
        0o700
    }
    assert texts(cache)
    assert digest("a small nodule") in texts(copy) - texts(cache)
    assert not holds(copy, "1234567")


def test_a_cache_folder_that_has_other_uses_keeps_its_mode(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path))
    (tmp_path / "mine.txt").touch()
    tmp_path.chmod(0o755)
    user_cache()
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in (tmp_path, tmp_path / "texts")] == [0o755, 0o700]


@pytest.mark.slow
def test_a_cache_of_no_size_keeps_nothing(study, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(cache := tmp_path / "cache"))
    audit(study, copy, **{"encoder.cache_gb": 0})
    assert not [file for file in cache.rglob("*") if file.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("record", "other_patients", "why"),
    [
        ({"format": 1}, False, "none of their images is the same"),
        ({"format": 2, "key_id": "another"}, False, "cannot be compared without the key"),
        ({"format": 1}, True, None),
    ],
)
def test_an_encoders_patients_get_no_names_unless_they_are_others(study, copy, tmp_path, record, other_patients, why):
    encoder = shutil.copytree(study / "encoder", tmp_path / "encoder")
    record = record | {"library": "transformers", "crop_to_breast": False, "concepts": [], "images": []}
    record["patients"] = [digest("patient", str(at)) for at in range(100)]
    (encoder / "trained-on.json").write_text(json.dumps(record))
    findings = audit(study, copy, **{"encoder.model": str(encoder), "encoder.other_patients": other_patients}).findings
    reasons = [part.why for part in findings.skipped if "names in words" in part.what.lower()]
    assert [why in reason for reason in reasons] == [True] * bool(why)
