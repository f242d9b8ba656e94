import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import torch
from helpers import free_port
from machines import until
from openai.lib._parsing import type_to_response_format_param
from PIL import Image
from pydantic import BaseModel
from sklearn.datasets import load_sample_image

from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import Prompt
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.discover.prompts import Guesses, captions, hypothesise
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.language import CachedLanguageModel, DefaultLanguageModel, choose_language_model
from ladder_ray.engine.language_actors import ActorBackend
from ladder_ray.models.language import language_model
from ladder_ray.models.language.vllm import has_vllm, is_built_for_cpus, require_room

LLM, VLM = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"


class Colour(BaseModel):
    colour: str


@pytest.mark.slow
def test_a_tiny_llm_is_held_to_the_schema():
    sentences = ["a white cat on a sofa", "a white cat in the snow", "a cat with white fur"]
    (hypotheses,) = hypothesise(language_model(LanguageSettings(model=LLM)), [("cat", sentences)])
    assert 1 <= len(hypotheses) <= 5
    assert all(one.phrase and one.sentences for one in hypotheses)


@pytest.mark.slow
def test_a_vlm_captions_what_it_is_shown():
    picture = Image.fromarray(load_sample_image("flower.jpg"))
    assert "flower" in captions(language_model(LanguageSettings(model=VLM)), [picture])[0].lower()


def test_a_model_that_is_not_there_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="does not load"):
        language_model(LanguageSettings(model=str(tmp_path))).check()


@pytest.fixture
def real_server(tmp_path):
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            for _ in range(240):
                try:
                    httpx.get(f"http://127.0.0.1:{port}/health")
                    break
                except httpx.TransportError:
                    assert server.poll() is None, (tmp_path / "log").read_text()
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.slow
def test_a_real_server_answers_through_the_endpoint(real_server):
    model = language_model(LanguageSettings(model=LLM, endpoint=real_server, max_tokens=40, attempts=6))
    assert model.ask(Prompt('Repeat this JSON: {"colour": "green"}'), Colour) == Colour(colour="green")


@pytest.fixture
def scripted():
    """A server that gives the answers put in `script`, and keeps the requests in `seen`."""
    script, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.headers["path"] = self.path
            status, content = script[0](seen[-1][1]) if callable(script[0]) else script.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "0.001")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield LanguageSettings(model="m", endpoint=f"http://127.0.0.1:{server.server_port}/v1/"), script, seen
        server.shutdown()


def test_an_outage_and_a_bad_answer_are_retried(scripted, monkeypatch):
    settings, script, seen = scripted
    monkeypatch.setenv("LADDER_API_KEY", "secret")
    script += [(503, ""), (200, "print('red')"), (200, 'Here:\n```json\n{"colour": "red"}\n```')]
    assert language_model(settings).ask(Prompt("Which?", (b"JPEG",)), Colour).colour == "red"
    headers, request = seen[0]
    assert headers["Authorization"] == "Bearer secret"
    assert request["response_format"]["json_schema"] == type_to_response_format_param(Colour)["json_schema"] | {
        "name": "reply"
    }
    assert request["messages"][0]["content"][0]["image_url"]["url"] == "data:image/jpeg;base64,SlBFRw=="


def test_a_nested_schema_is_strict_as_openais_own_client_makes_it(scripted):
    settings, script, seen = scripted
    script.append((200, '{"hypotheses": [{"attribute": "snow", "sentences": ["a cat in snow", "a snowy cat"]}]}'))
    language_model(settings).ask(Prompt("Which?"), Guesses)
    sent = seen[0][1]["response_format"]["json_schema"]
    assert sent == type_to_response_format_param(Guesses)["json_schema"] | {"name": "reply"}


def reasoning_model(request):
    if "max_tokens" in request:
        return 400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    if request.get("temperature", 1) != 1:
        return 400, "Unsupported value: 'temperature' does not support 0 with this model."
    if "minLength" in json.dumps(request["response_format"]):
        return 400, "Invalid schema for response_format 'reply': 'minLength' is not permitted."
    thought = request["max_completion_tokens"] > 2000
    return 200, '{"caption": "a white cat that sits on a sofa"}' * thought


def test_what_a_reasoning_model_refuses_is_left_out_from_then_on(scripted):
    settings, script, seen = scripted
    script.append(reasoning_model)
    assert captions(language_model(settings), [Image.new("RGB", (8, 8))] * 2) == ["a white cat that sits on a sofa"] * 2
    assert len(seen) == 3 + 2


def test_azures_query_stays_at_the_end_of_the_url(scripted, monkeypatch):
    settings, script, seen = scripted
    monkeypatch.setenv("LADDER_API_KEY", "secret")
    script.append((200, '{"colour": "red"}'))
    endpoint = settings.endpoint.replace("/v1/", "/openai/deployments/mine?api-version=2024-10-21")
    language_model(settings.model_copy(update={"endpoint": endpoint})).ask(Prompt("Which?"), Colour)
    assert seen[0][0]["path"] == "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    assert seen[0][0]["api-key"] == "secret"


def test_nothing_that_is_meant_for_openai_goes_to_another_server(scripted, monkeypatch):
    settings, script, seen = scripted
    monkeypatch.delenv("LADDER_API_KEY", raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nauthorization: Bearer private")
    script.append((200, '{"colour": "red"}'))
    language_model(settings).ask(Prompt("Which?"), Colour)
    assert "private" not in str(seen[0][0])
    assert "Authorization" not in seen[0][0]


def test_a_server_that_stays_down_is_tried_as_often_as_set(scripted):
    settings, script, seen = scripted
    script.append(lambda _: (503, "overloaded"))
    with pytest.raises(LadderError, match=r"503.*overloaded.*carries on"):
        language_model(settings).ask(Prompt("Which?"), Colour)
    assert len(seen) == settings.attempts


def test_the_cause_that_vllms_engine_prints_is_in_the_refusal(monkeypatch, tmp_path):
    def engine(**_):
        subprocess.run([sys.executable, "-c", "raise ValueError('No available memory for the cache blocks.')"])
        raise RuntimeError("Engine core initialization failed. See root cause above. Failed core proc(s): {}")

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=engine))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(InputError, match="does not load: ValueError: No available memory for the cache blocks"):
        language_model(LanguageSettings(model=str(tmp_path), backend="vllm")).ask(Prompt("Which?"), Colour)


class StandInEngine:
    """vLLM's `LLM` as far as Ladder uses it. Its process keeps its first stderr, and prints a line that it is sent."""

    class DeadError(Exception):
        pass

    class RefusalError(ValueError):
        pass

    def __init__(self, lives, **_):
        self._life = lives.pop(0)
        self._process = subprocess.Popen(["sh", "-c", "cat >&2"], stdin=subprocess.PIPE, text=True)
        self.llm_engine = SimpleNamespace(engine_core=SimpleNamespace(shutdown=self._process.communicate))

    def chat(self, chats, *_, **__):
        if self._life:
            self._process.communicate(self._life)
            self.llm_engine.engine_core.shutdown = lambda: None
            raise self.DeadError("EngineCore encountered an issue. See stack trace (above) for the root cause.")
        if any(chat[0]["content"][0]["image_pil"].width == 1 for chat in chats):
            raise self.RefusalError("The image is too thin.")
        return [SimpleNamespace(outputs=[SimpleNamespace(text='{"caption": "a grey square, and no more"}')])] * len(
            chats
        )


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """A VLM's backend, and a list with what each engine that starts will die of, if anything."""
    lives = []
    modules = {
        "vllm": {"LLM": partial(StandInEngine, lives)},
        "vllm.exceptions": {"VLLMValidationError": StandInEngine.RefusalError},
        "vllm.sampling_params": {"SamplingParams": dict, "StructuredOutputsParams": dict},
        "vllm.v1.engine.exceptions": {"EngineDeadError": StandInEngine.DeadError},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "config.json").write_text('{"model_type": "idefics3"}')
    (tmp_path / "model.safetensors").touch()
    backend = language_model(LanguageSettings(model=str(tmp_path), backend="vllm"))
    yield backend, lives
    backend.release()


def test_an_engine_that_dies_is_replaced_and_what_it_printed_is_quoted(stand_in):
    backend, lives = stand_in
    lives += ["torch.OutOfMemoryError: CUDA out of memory.\n", None]
    assert captions(backend, [Image.new("RGB", (8, 8))]) == ["a grey square, and no more"]
    assert (lives, backend.failures) == ([], ["its engine died (OutOfMemoryError: CUDA out of memory.)"])


def test_an_image_that_vllm_refuses_is_counted_and_the_rest_of_its_batch_is_captioned(stand_in, tmp_path):
    backend, lives = stand_in
    lives.append(None)
    model = CachedLanguageModel(backend, Location.of(tmp_path / "run"))
    said = captions(model, [Image.new("RGB", (width, 8)) for width in (8, 1, 9)])
    assert (list(map(bool, said)), model.unanswered()) == (
        [True, False, True],
        ["vLLM refused it: The image is too thin"],
    )


def test_a_server_that_ignores_the_schema_is_told_the_form_in_words(scripted):
    settings, script, seen = scripted
    script.append((200, '{"hypotheses": [{"attribute": "snow", "sentences": ["a cat in snow", "a snowy cat"]}]}'))
    language_model(settings).ask(Prompt("Which?"), Guesses)
    form = (
        '{"hypotheses": [{"attribute": <string, 3 to 40 characters>, '
        '"sentences": [<string, 8 to 80 characters>, ... <2 to 3 items>]}, ... <1 to 5 items>]}'
    )
    assert form in seen[0][1]["messages"][0]["content"]


def test_a_refusal_is_not_retried_and_hides_the_key(scripted, monkeypatch):
    settings, script, seen = scripted
    monkeypatch.setenv("LADDER_API_KEY", "secret")
    script.append((401, "secret is wrong"))
    with pytest.raises(LadderError, match=r"401.*\[key\] is wrong"):
        language_model(settings).ask(Prompt("Which?"), Colour)
    assert len(seen) == 1


def test_replies_before_a_failure_are_kept(scripted, tmp_path):
    settings, script, _ = scripted
    script += [(200, '{"colour": "red"}'), (401, "no key")]
    model = CachedLanguageModel(language_model(settings), Location.of(tmp_path))
    with pytest.raises(LadderError, match="answered 401"):
        model.ask_all([Prompt("First?"), Prompt("Second?")], Colour)
    assert (
        CachedLanguageModel(language_model(settings), Location.of(tmp_path)).ask(Prompt("First?"), Colour).colour
        == "red"
    )


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        ([(400, "ResponsibleAIPolicyViolation: content_filter")], "answered 400.*content_filter"),
        ([(413, "")], "answered 413"),
        ([(200, None)] * 3, "was empty"),
        ([(200, "I cannot help with that.")] * 3, "did not fit.*cannot help"),
    ],
)
def test_one_prompt_that_gets_no_answer_is_passed_over_and_counted(scripted, tmp_path, refusal, reason):
    settings, script, _ = scripted
    script += [*refusal, (200, '{"colour": "red"}'), (200, '{"colour": "blue"}')]
    model = CachedLanguageModel(language_model(settings), Location.of(tmp_path))
    assert model.ask_all([Prompt("First?"), Prompt("Second?")], Colour) == [None, Colour(colour="red")]
    (said,) = model.unanswered()
    assert re.search(reason, said)
    assert (model.ask(Prompt("First?"), Colour), model.unanswered()) == (Colour(colour="blue"), [])


def test_a_model_that_answers_nothing_stops_the_work_with_the_servers_reason(scripted, tmp_path):
    settings, script, _ = scripted
    script.append(lambda _: (400, "content_filter"))
    model = CachedLanguageModel(language_model(settings), Location.of(tmp_path))
    with pytest.raises(LadderError, match=r"no answer to 5 of 5 prompts.*content_filter"):
        model.ask_all([Prompt(f"{at}?") for at in range(200)], Colour)


@pytest.mark.parametrize(("free", "total", "fits"), [(8, 8, False), (10, 80, False), (23, 24, True)])
def test_a_default_model_is_tried_only_on_a_card_with_room(monkeypatch, free, total, fits):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * 10**9, total * 10**9))
    with nullcontext() if fits else pytest.raises(InputError, match=f"of which {free} GB are free"):
        require_room(LanguageSettings(model=LLM), 12 * 10**9)


def test_the_work_goes_on_without_a_default_model_that_does_not_start(monkeypatch, tmp_path):
    def engine(**_):
        raise ValueError("No available memory for the cache blocks.")

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=engine))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    (tmp_path / "model.safetensors").touch()
    arguments = (language_model(LanguageSettings(model=str(tmp_path), backend="vllm")), Location.of(tmp_path / "run"))
    model = DefaultLanguageModel(*arguments)
    assert hypothesise(model, [("cat", ["a white cat"])]) == [[]]
    assert (model.name, "No available memory" in model.failure) == (None, True)
    assert DefaultLanguageModel(*arguments).fingerprint != model.fingerprint


def test_of_a_batch_only_the_prompts_that_failed_are_asked_again(scripted):
    settings, script, seen = scripted
    script += [(200, '{"colour": "red"}'), (200, "no"), (200, '{"colour": "blue"}'), (200, '{"colour": "green"}')]
    model = language_model(settings)
    model.batch_size = 3
    assert [one.colour for one in model.ask_all(list(map(Prompt, "abc")), Colour)] == ["red", "green", "blue"]
    assert [request["messages"][0]["content"][-1] for _, request in seen] == list("abcb")


@pytest.mark.parametrize(
    ("given", "vllm", "gpus", "expected"),
    [
        ({}, True, 1, (VLM, "vllm", True)),
        ({}, True, 0, None),
        ({}, False, 1, None),
        ({"model": None}, True, 1, None),
        ({"model": LLM}, True, 0, (LLM, "transformers", False)),
        ({"model": LLM}, False, 1, (LLM, "transformers", True)),
        ({"model": LLM, "backend": "transformers"}, True, 1, (LLM, "transformers", True)),
        ({"backend": "vllm"}, False, 1, "gpu extra"),
        ({"backend": "vllm"}, True, 0, "not built for CPUs"),
        ({"backend": "vllm"}, "cpu", 0, None),
        ({"backend": "vllm", "model": LLM}, "cpu", 0, (LLM, "vllm", True)),
        ({"backend": "vllm", "model": LLM, "gpus": 2}, "cpu", 0, "2 GPUs, and there is none"),
        ({"gpus": 2}, True, 1, "2 GPUs of one node"),
    ],
)
@pytest.mark.slow
def test_vllm_is_the_default_where_it_can_run(monkeypatch, tmp_path, given, vllm, gpus, expected):
    monkeypatch.setattr("ladder_ray.engine.language.has_vllm", lambda: vllm)
    monkeypatch.setattr("ladder_ray.engine.language.is_built_for_cpus", lambda: vllm == "cpu")
    cluster = SimpleNamespace(gpus=gpus, gpus_on_one_node=gpus, is_local=True, at_exit=lambda _: None)
    arguments = (LanguageSettings(**given), VLM, cluster, Location.of(tmp_path))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            choose_language_model(*arguments)
    else:
        backend = (model := choose_language_model(*arguments)) and model._backend
        assert expected == (
            model and (model.name.partition("@")[0], backend.settings.backend, isinstance(backend, ActorBackend))
        )


@pytest.mark.skipif(not has_vllm(), reason="vLLM is not installed")
@pytest.mark.slow
def test_vllm_writes_hypotheses_and_captions_in_an_actor_that_leaves_no_process(cluster, tmp_path):
    if not (torch.cuda.is_available() or is_built_for_cpus()):
        pytest.skip("this vLLM needs a GPU")

    def engines():
        return [one for one in psutil.Process().children(recursive=True) if one.name().startswith("VLLM")]

    with Cluster(cluster.log) as joined:
        vlm, llm = (
            choose_language_model(LanguageSettings(model=name, backend="vllm"), None, joined, Location.of(tmp_path))
            for name in (VLM, LLM)
        )
        said = captions(vlm, [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")])
        assert engines()
        vlm.release()
        (hypotheses,) = hypothesise(llm, [("cat", ["a white cat on a sofa", "a white cat in the snow"])])
    assert ("flower" in said[0].lower(), "flower" in said[1].lower()) == (False, True)
    assert 1 <= len(hypotheses) <= 5
    assert all(one.phrase and one.sentences for one in hypotheses)
    until(lambda: not engines(), 60)


@pytest.mark.skipif(not (has_vllm() and torch.cuda.is_available()), reason="vLLM needs the gpu extra and a GPU")
@pytest.mark.slow
def test_vllm_captions_a_batch_under_the_schema_and_gives_the_gpus_back(cluster, tmp_path):
    gpus, free = torch.cuda.device_count(), torch.cuda.mem_get_info()[0]
    settings = LanguageSettings(model="Qwen/Qwen3-VL-2B-Instruct", backend="vllm", gpus=min(2, gpus))
    with Cluster(cluster.log) as joined:
        vlm = choose_language_model(settings, None, joined, Location.of(tmp_path))
        said = captions(vlm, [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")])
        assert hypothesise(vlm, [("picture", said)])[0]
        assert torch.cuda.mem_get_info()[0] < free / 2
    assert ("flower" in said[0].lower(), "flower" in said[1].lower()) == (False, True)
    until(lambda: torch.cuda.mem_get_info()[0] > 0.9 * free, 60)
