"""Against a small hub of our own, whose API and files may disagree about the commit, as a mirror's do."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import transformers
from classifiers import IN_DRIVER, STATED, load, photo_folder, tiny_vit
from huggingface_hub import constants
from ray import cloudpickle

import ladder_ray
from ladder_ray.auditing.load import checked_settings
from ladder_ray.core.config import load_settings
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings, LanguageSettings
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.models.hub import _ask_hub
from ladder_ray.models.language import language_model
from ladder_ray.models.surrogate import load_surrogate

OLD, NEW, TWIN = "a" * 40, "b" * 40, "c" * 40
REFUSED = {"lab/gated": "GatedRepo", "lab/misspelt": "RepoNotFound"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`branches` are what its API says, and `of_files` what it says with a file, where that differs."""
    state = SimpleNamespace(branches={"main": OLD, "v1": OLD}, of_files={})
    for commit in (OLD, NEW):
        tiny_vit().save_pretrained(tmp_path / commit)
        transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path / commit)
    (tmp_path / TWIN).symlink_to(tmp_path / OLD)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].removeprefix("/api/models")
            owner, name, route, wanted, *file = path.strip("/").split("/")
            branches = state.branches | (state.of_files if route == "resolve" else {})
            commit, repository = branches.get(wanted, wanted), f"{owner}/{name}"
            if repository in REFUSED:
                return self.answer(401, {"X-Error-Code": REFUSED[repository]})
            if not tmp_path.joinpath(commit, *file).exists():
                return self.answer(404, {"X-Error-Code": "EntryNotFound" if len(commit) == 40 else "RevisionNotFound"})
            content = (
                tmp_path.joinpath(commit, *file).read_bytes()
                if file
                else json.dumps({"id": repository, "sha": commit}).encode()
            )
            return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, content)

        do_HEAD = do_GET  # noqa: N815

        def answer(self, status, headers, content=b""):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.stop = lambda: (server.shutdown(), server.server_close())
        yield state
        server.shutdown()


def features(surrogate):
    return surrogate.build().embed_images(surrogate.preprocessing.noise())


def test_a_worker_loads_the_commit_that_the_driver_saw(hub, tmp_path, monkeypatch):
    surrogate, encoder = load_surrogate("lab/vit", None, None), EncoderSource(EncoderSettings(model="lab/vit"))
    sent, fingerprint = cloudpickle.dumps((surrogate, encoder)), encoder.fingerprint()
    assert language_model(LanguageSettings(model="lab/vit")).pinned_settings().model == f"lab/vit@{OLD}"
    hub.branches["main"] = NEW
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another node"))
    surrogate, encoder = cloudpickle.loads(sent)
    old, new = (features(load_surrogate(str(tmp_path / commit), None, None)) for commit in (OLD, NEW))
    np.testing.assert_array_equal(features(surrogate), old)
    np.testing.assert_array_equal(features(load_surrogate("lab/vit", None, None)), new)
    assert encoder.fingerprint() == fingerprint != EncoderSource(EncoderSettings(model="lab/vit")).fingerprint()


@pytest.mark.parametrize("revision", ["v1", OLD])
def test_a_name_may_give_a_tag_or_a_commit(hub, tmp_path, revision):
    hub.branches["main"] = NEW
    assert load(f"lab/vit@{revision}").backbone.weights == load(tmp_path / OLD).backbone.weights


@pytest.mark.parametrize("how", ["offline mode", "no connection"])
def test_what_came_through_a_mirror_loads_offline(hub, monkeypatch, how):
    hub.of_files["main"] = TWIN
    online = load_surrogate("lab/vit", None, None)
    expected = features(online)
    assert TWIN in huggingface_hub.hf_hub_download("lab/vit", "config.json")  # main now has this one file
    hub.stop()
    _ask_hub.cache_clear()  # as in a new process
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "offline mode")
    offline = load_surrogate("lab/vit", None, None)
    np.testing.assert_array_equal(features(offline), expected)
    assert offline.fingerprint == online.fingerprint


def test_offline_an_older_commit_does_not_stand_in_for_a_changed_one(hub, tmp_path, monkeypatch):
    features(load_surrogate("lab/vit", None, None))
    tiny_vit(layer_norm_eps=0.1).save_pretrained(tmp_path / NEW)
    hub.branches["main"] = NEW
    huggingface_hub.hf_hub_download("lab/vit", "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="does not load"):
        load("lab/vit")
    with pytest.raises(InputError, match="not in this machine's cache"):
        load("lab/other")


LOADERS = {
    "classifier": lambda name: load(name, **STATED),
    "encoder": lambda name: EncoderSource(EncoderSettings(model=name)).build(),
    "surrogate": lambda name: load_surrogate(name, None, None).build(),
    "language model": lambda name: language_model(LanguageSettings(model=name)).check(),
}


@pytest.mark.parametrize("loader", LOADERS)
def test_a_refusal_gives_the_hubs_reason(hub, loader):
    reasons = {"lab/gated": "it is gated", "lab/misspelt": "no model of that name", "lab/vit@v9": "no such branch"}
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            LOADERS[loader](name)


@pytest.mark.parametrize("loader", LOADERS)
def test_a_models_own_code_is_neither_offered_nor_run(tmp_path, monkeypatch, loader):
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "n")
    monkeypatch.setattr(transformers.dynamic_module_utils, "TIME_OUT_REMOTE_CODE", 15)
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="needs code from its repository"):
        LOADERS[loader](str(tmp_path))
    assert not asked


def test_a_folder_is_known_by_its_content_and_an_older_run_by_its_times(hub, tmp_path):
    for file in (*tmp_path.glob(f"{OLD}/*"), *tmp_path.glob(f"{NEW}/*")):
        os.utime(file, ns=(0, 0))
    copy = shutil.copytree(tmp_path / OLD, tmp_path / "copy", copy_function=shutil.copy)
    folders = [str(tmp_path / OLD), str(copy), str(tmp_path / NEW)]
    encoders = [EncoderSource(EncoderSettings(model=folder)) for folder in folders]
    surrogates = [load_surrogate(folder, None, None).fingerprint for folder in folders]
    for own, copied, other in (surrogates, [encoder.fingerprint() for encoder in encoders]):
        assert own == copied != other
    listed = [(file.name, file.stat().st_size, 0) for file in sorted((tmp_path / OLD).iterdir())]
    assert encoders[0].has_fingerprint(digest("transformers", *listed))  # as release 0.3.0 stored it
    assert not encoders[0].has_fingerprint(encoders[2].fingerprint())


def test_a_push_changes_nothing_that_a_run_or_a_kept_slice_names(hub):
    settings = checked_settings(
        load_settings(None, {"encoder.model": "lab/vit", "surrogates": "lab/vit"}), has_images=True
    )
    classifier, kept = load("lab/vit"), LazyEncoder(settings.encoder, Progress())
    assert {settings.encoder.model, *settings.surrogates, classifier.source} == {f"lab/vit@{OLD}"}
    hub.branches["main"] = NEW
    _ask_hub.cache_clear()  # as in a new process
    assert load(classifier.source).backbone.weights == classifier.backbone.weights
    latest = LazyEncoder(EncoderSettings(model="lab/vit"), Progress())
    assert latest.can_be(kept.identity)
    assert not latest.can_be(f"lab/other@{OLD}")
    assert latest.seeing_as(kept.probe(np.ones(2), 0)).fingerprint == kept.fingerprint != latest.fingerprint


@pytest.mark.slow
def test_an_export_that_is_audited_by_its_hub_name_keeps_its_record(hub, tmp_path):
    data, _ = photo_folder(tmp_path / "data", classes="01")
    settings = IN_DRIVER | {"repair.method": "class-balanced", "repair.allow_worse": True, "data.test_share": 0}
    first = ladder_ray.audit(data, model="lab/vit", out=tmp_path / "first", settings=settings, progress=False)
    assert first.findings.models.classifier == f"lab/vit@{OLD}"
    ladder_ray.export(first, out=tmp_path / (pushed := "d" * 40))
    with pytest.raises(InputError, match="own record says that it learnt from them"):
        ladder_ray.audit(data, model=f"lab/vit@{pushed}", out=tmp_path / "again", settings=IN_DRIVER, progress=False)
