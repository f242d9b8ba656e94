"""The routes, with a model that answers each file with its own text."""

import asyncio
import base64
import json
import re
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from machines import until
from prometheus_client.parser import text_string_to_metric_families

import ladder_ray
from ladder_ray.core.answers import Answer
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import ServeSettings
from ladder_ray.run.bundle import Bundle, BundledTask
from ladder_ray.serving.gateway import gateway
from ladder_ray.serving.replicas import Replicas
from ladder_ray.serving.service import BundleInfo, Outcome, Service
from ladder_ray.web.access import Access
from ladder_ray.web.listener import listening

AWKWARD = 'cats with "a\\b"\n} 1'
INFER = "/v2/models/ladder/infer"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\nfile\r\n'


class Echo:
    async def classify(self, files):
        return [Outcome(Answer(file.hex(), 0.5, 1, (AWKWARD,)), 1) for file in files]

    async def ready(self):
        return True


def client_of(access=None, address="127.0.0.1"):
    service = Service(Echo(), BundleInfo(2, (AWKWARD,)), ServeSettings(max_images=4))
    return TestClient(gateway(service, access or Access()), base_url=f"http://{address}")  # no socket is opened


@pytest.fixture(scope="module")
def client():
    return client_of()


def tensor(**changes):
    return {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["AAAA"]} | changes]}


def binary(tail, count=1, **parameters):
    head = json.dumps(tensor(shape=[count], data=None, parameters={"binary_data_size": len(tail)} | parameters))
    return {"content": head.encode() + tail, "headers": {"Inference-Header-Content-Length": str(len(head))}}


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4))
def test_files_arrive_whole_by_every_way_in(client, files):
    expected = [file.hex() for file in files]
    form = client.post("/predict", files=[("image", file) for file in files])
    assert [one["label"] for one in form.json()["predictions"]] == expected
    texts = [[base64.encodebytes(file).decode()] for file in files]
    packed = b"".join(struct.pack("<I", len(file)) + file for file in files)
    for request in ({"json": tensor(shape=[len(files), 1], data=texts)}, binary(packed, len(files))):
        assert client.post(INFER, **request).json()["outputs"][0]["data"] == expected


@given(st.binary(max_size=60))
def test_no_body_is_a_server_error(client, noise):
    requests = [(INFER, {"content": noise}), (INFER, binary(noise))]
    requests += [
        ("/predict", {"content": start + noise + b"--b--", "headers": FORM}) for start in (b"", PART, PART[:9])
    ]
    for path, request in requests:
        assert client.post(path, **request).status_code in (200, 400)


@pytest.mark.parametrize(
    ("path", "sent", "status", "why"),
    [
        ("/predict", {"files": [("image", b"a")] * 5}, 413, "5 images, over the limit of 4"),
        ("/predict", {"files": {"url": (None, "http://127.0.0.1/a.png")}}, 400, "'url' is text"),
        ("/predict", {"content": PART * 2, "headers": FORM}, 400, "cut short"),
        ("/predict", {"content": b"a", "headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        ("/v2/models/other/infer", {"json": tensor()}, 404, "This server has 'ladder'"),
        ("/v2/repository/models/other/load", {}, 404, "Not Found"),
        ("/v2/models/other/versions/1/infer", {"json": tensor()}, 404, "This server has 'ladder'"),
        ("/v2/models/ladder/versions/2/infer", {"json": tensor()}, 404, "no version '2'. This server has '1'"),
        (INFER, {"json": tensor(data=[""] * 20_000)}, 413, "far more values"),
        (INFER, {"content": b"{"}, 400, "Invalid JSON"),
        (INFER, {"json": tensor(datatype="FP32")}, 400, "datatype: Input should be 'BYTES'"),
        (INFER, {"json": tensor(shape=[2])}, 400, "do not fill its shape"),
        (INFER, {"json": tensor(shape=[10**12])}, 413, "over the limit of 4"),
        (INFER, {"json": tensor(data=["http://127.0.0.1/a.png"])}, 400, "no URL is fetched"),
        (INFER, {"json": tensor() | {"outputs": [{"name": "logits"}]}}, 400, "no output 'logits'"),
        (INFER, binary(b"\x09\0\0\0ab"), 400, "runs past the end"),
        (INFER, binary(b"\x01\0\0\0a", binary_data_size=3), 400, "binary_data_size is 3, and 5 bytes"),
    ],
)
def test_a_wrong_request_is_told_why(client, path, sent, status, why):
    response = client.post(path, **sent)
    assert (response.status_code, why in response.json()["error"]) == (status, True), response.text


def test_the_routes_of_the_protocols_openapi_file_answer(client):
    model = client.get("/v2/models/ladder").json()
    versioned = f"/v2/models/ladder/versions/{model['versions'][0]}"
    assert model["platform"] == "pytorch_torchscript"  # the protocol's list has no other for PyTorch
    assert client.get(versioned).json() == model
    assert client.get(f"{versioned}/ready").json() == {"name": "ladder", "ready": True}
    answer = client.post(f"{versioned}/infer", json=tensor()).json()
    assert (answer["model_version"], answer["outputs"][0]["data"]) == ("1", ["000000"])
    assert client.get("/v2/", follow_redirects=False).json() == client.get("/v2").json()


class Held(Echo):
    """Answers nothing until it is released."""

    def __init__(self):
        self.released = threading.Event()

    async def classify(self, files):
        while not self.released.is_set():
            await asyncio.sleep(0.01)
        return await super().classify([file[:1] for file in files])


@contextmanager
def on_loopback(model, **limits):
    """A real HTTP server. Yields its queue, a client, and a function that starts an upload and leaves it unfinished."""
    service = Service(model, BundleInfo(2, (AWKWARD,)), ServeSettings(**limits))
    with ExitStack() as stack:
        bound = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = bound.getsockname()
        stack.enter_context(listening(gateway(service, Access()), bound))

        def stall(sent, length):
            caller = stack.enter_context(socket.create_connection(address, timeout=30))
            caller.sendall(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (length, bytes(sent))
            )
            return caller

        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{address[1]}", timeout=30))
        yield service.queue, client, stall
    assert (service.queue.images, service.queue.bytes) == (0, 0)


def test_stalled_uploads_take_no_place_in_the_queue():
    with on_loopback(Echo()) as (queue, client, stall):
        callers = [stall(4, 9) for _ in range(300)]
        until(lambda: queue.bytes == 4 * 300, 30, 0.01)
        assert client.post("/predict", files=[("image", b"a")] * 64).status_code == 200
        callers[0].sendall(b"later")
        assert callers[0].recv(12) == b"HTTP/1.1 200"


def test_stalled_uploads_give_up_their_bytes():
    with on_loopback(Echo(), max_bytes=1000, max_queue_bytes=3 * 900) as (queue, client, stall):
        first = stall(900, 1000)
        until(lambda: queue.bytes == 900, 30, 0.01)
        stall(900, 901), stall(900, 901)
        until(lambda: queue.bytes == queue.max_bytes, 30, 0.01)
        assert client.post("/predict", content=bytes(500)).status_code == 200  # at once, for a smaller request
        assert first.recv(12) == b"HTTP/1.1 503"
        time.sleep(1.1)
        assert client.post("/predict", content=bytes(1000)).status_code == 200  # and soon for any
        assert queue.bytes == 900


LARGE = bytes(30_000)
WAYS_IN = {
    "body": ("/predict", lambda: {"content": LARGE}),
    "chunked": ("/predict", lambda: {"content": iter([LARGE[:9], LARGE[9:]])}),
    "form": ("/predict", lambda: {"files": {"image": LARGE}}),
    "json": (INFER, lambda: {"json": tensor(data=[base64.b64encode(LARGE[:22_500]).decode()])}),
    "binary": (INFER, lambda: binary(struct.pack("<I", len(LARGE)) + LARGE)),
}


@pytest.mark.parametrize(
    ("way", "limits", "why"),
    [
        *((way, {"max_bytes": 40_000, "max_queue_bytes": 100_000}, "100,000 bytes is full") for way in WAYS_IN),
        ("body", {"max_images": 3, "max_queue": 3}, "3 images is full"),
    ],
)
def test_what_waits_for_the_model_is_capped_by_every_way_in(way, limits, why):
    model, (path, request) = Held(), WAYS_IN[way]
    with on_loopback(model, **limits) as (queue, client, _), ThreadPoolExecutor(3) as callers:
        try:
            taken = [callers.submit(client.post, path, **request()) for _ in range(3)]
            until(lambda: queue.images == 3, 30, 0.01)
            refused, metrics = client.post(path, **request()), client.get("/metrics").text
        finally:
            model.released.set()
        assert (refused.status_code, refused.headers["Retry-After"], why in refused.json()["error"]) == (503, "1", True)
        assert 90_000 <= float(re.search(r"^ladder_queue_bytes (.+)", metrics, re.MULTILINE)[1]) < 100_000
        assert [one.result().status_code for one in taken] == [200] * 3


def test_a_request_within_max_bytes_is_served_though_the_queues_cap_is_lower():
    with on_loopback(Echo(), max_bytes=1000, max_queue_bytes=10) as (_, client, _):
        assert client.post("/predict", content=bytes(1000)).status_code == 200


def test_a_slices_name_stays_text_in_the_metrics():
    client = client_of()
    client.post("/predict", content=b"a")
    families = {one.name: one.samples for one in text_string_to_metric_families(client.get("/metrics").text)}
    assert [(one.labels, one.value) for one in families["ladder_slice_share"]] == [({"slice": AWKWARD}, 1)]
    assert [one.value for one in families["ladder_head_share"]] == [0, 1]


def test_images_are_saved_only_when_asked_and_only_up_to_the_days_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client_of().post("/predict", content=b"a")
    assert not list(tmp_path.iterdir())
    service = Service(Echo(), BundleInfo(2, ()), ServeSettings(save_to=str(tmp_path), save_share=1, save_bytes=5))
    client = TestClient(gateway(service, Access()), base_url="http://127.0.0.1")
    assert {client.post("/predict", content=file).status_code for file in (b"aa", b"bb", b"cc")} == {200}
    assert sorted(file.read_bytes() for file in tmp_path.glob("*/*")) == [b"aa", b"bb"]
    assert {day.stat().st_mode & 0o777 for day in tmp_path.iterdir()} == {0o700}


@pytest.mark.parametrize(
    ("token", "no_auth", "address", "sent", "status"),
    [
        ("", False, "127.0.0.1", "", 200),
        ("", False, "192.0.2.1", "Bearer ", 403),
        ("", True, "192.0.2.1", "", 200),
        ("secret", False, "127.0.0.1", "", 401),
        ("secret", False, "192.0.2.1", "Basic secret", 401),
        ("secret\n", False, "192.0.2.1", "bearer secret", 200),
    ],
)
def test_who_is_answered(monkeypatch, token, no_auth, address, sent, status):
    monkeypatch.setenv("LADDER_SERVE_TOKEN", token)
    client, headers = client_of(Access.from_environment(no_auth), address), {"Authorization": sent}
    assert client.post("/predict", content=b"a", headers=headers).status_code == status
    assert client.get("/metrics", headers=headers).status_code == status
    assert client.get("/v2/health/ready").status_code == 200
    described = client.get("/openapi.json").json()
    assert ("security" in described, "/predict" in described["paths"]) == (bool(token), True)


@pytest.mark.parametrize(
    ("token", "no_auth", "headers", "status"),
    [
        ("", False, {"Host": "rebound.example:8000"}, 403),
        ("", False, {"Origin": "http://other.example"}, 403),
        ("", False, {"Origin": "null"}, 403),
        ("", False, {"Sec-Fetch-Site": "cross-site"}, 403),
        ("", False, {"Host": "localhost:8000"}, 200),
        ("", False, {"Host": "[::1]:8000"}, 200),
        ("", False, {"Host": "Own.example:8000"}, 200),
        ("", True, {"Host": "service.example"}, 200),
        ("", True, {"Origin": "http://other.example"}, 403),
        ("secret", False, {"Host": "inner.example", "Origin": "https://proxy.example"}, 200),
    ],
)
def test_with_no_token_other_sites_are_refused(monkeypatch, token, no_auth, headers, status):
    monkeypatch.setenv("LADDER_SERVE_TOKEN", token)
    client = client_of(Access.from_environment(no_auth, "own.example"))
    answer = client.post("/predict", content=b"a", headers=headers | {"Authorization": "Bearer secret"})
    assert answer.status_code == status


def test_the_docs_list_every_route_and_load_nothing(client):
    page = client.get("/docs").text
    assert all(f" {path}</code>" in page for path in client.get("/openapi.json").json()["paths"])
    assert not re.search("<script|<link|https?://", page)


def test_the_slowest_request_has_a_bucket_below_infinity():
    metrics = Service(Echo(), BundleInfo(1, ()), ServeSettings()).metrics
    metrics.count_request("/predict", 200, 240)
    (family,) = (
        one for one in text_string_to_metric_families(metrics.text().decode()) if one.name == "ladder_request_seconds"
    )
    assert [sample.labels["le"] for sample in family.samples if "le" in sample.labels and sample.value] == [
        "250.0",
        "+Inf",
    ]


def test_requests_that_come_together_share_a_call_and_each_gets_its_own_answers():
    calls, requests = [], [[bytes([at, part]) for part in range(1 + at % 3)] for at in range(12)]

    async def remote(files):
        calls.append(len(files))
        return await Echo().classify(files)

    async def ask():
        replicas = Replicas(SimpleNamespace(classify=SimpleNamespace(remote=remote)), 16)
        leaving, *staying = (asyncio.create_task(replicas.classify(files)) for files in requests)
        await asyncio.sleep(0)
        leaving.cancel()
        return await asyncio.gather(*staying)

    assert [[bytes.fromhex(one.answer.label) for one in some] for some in asyncio.run(ask())] == requests[1:]
    assert calls == [9, 9, 6]


def test_a_body_that_never_ends_gets_a_408(monkeypatch):
    async def stalled():
        yield b"half"
        await asyncio.sleep(60)

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client_of().app)) as asking:
            return await asking.post("http://127.0.0.1/predict", content=stalled())

    monkeypatch.setattr("ladder_ray.web.guard.REQUEST_SECONDS", 0.1)
    assert asyncio.run(ask()).status_code == 408


@pytest.mark.parametrize(("setting", "gpus_each"), [(None, 1), (0, 0)])
def test_on_a_cluster_with_gpus_none_is_taken_if_they_are_denied(monkeypatch, tmp_path, setting, gpus_each):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 8, "GPU": 2})
    bundle = Bundle(None, (BundledTask(("cat", "dog"), Heads.single(np.eye(2), np.zeros(2)), "none"),))
    monkeypatch.setattr("ladder_ray.serving.app.checked_bundle", lambda *_: bundle)
    ingress = ladder_ray.serve_app({"bundle": tmp_path, "settings": {"ray.gpus": setting}})._bound_deployment
    assert ingress.init_args[0]._bound_deployment.ray_actor_options["num_gpus"] == gpus_each
