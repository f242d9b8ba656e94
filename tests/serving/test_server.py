"""`ladder serve`, in a process of its own, asked by real clients."""

import base64
import io
import json
import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.http as triton
from helpers import addresses_in, ladder, tracing
from machines import descendants, serving, until
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import ladder_ray

pytestmark = pytest.mark.slow

LIMITS = {"max_bytes": 500_000, "max_pixels": 1_000_000, "max_images": 50, "max_queue": 60, "max_replicas": 2}


@pytest.fixture(scope="module")
def repaired(audited, tmp_path_factory):
    run = shutil.copytree(audited.path, tmp_path_factory.mktemp("ensemble") / "run")
    return ladder_ray.repair(run, method="ensemble", progress=False)


@pytest.fixture(scope="module")
def expected(repaired, case):
    rows = repaired.predictions().query("split == 'test'")
    return rows.assign(file=[(case / name).read_bytes() for name in rows.id])


@pytest.fixture(scope="module")
def server(repaired, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    bundle = shutil.copytree(repaired.bundle, folder / "model")
    with serving(bundle, folder / "log", *(f"--set=serve.{key}={value}" for key, value in LIMITS.items())) as process:
        shutil.rmtree(bundle)  # it has a copy of its own, for replicas that start later
        yield process


def post_each(server, files):
    with ThreadPoolExecutor(24) as clients:
        return list(clients.map(lambda file: server.client.post("/predict", content=file), files))


def metrics(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def blank(width, height):
    Image.new("1", (width, height)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_served_answers_are_the_audits_and_are_counted(server, repaired, expected):
    before = metrics(server)
    answers = [response.json()["predictions"][0] for response in post_each(server, expected.file)]
    assert [one["label"] for one in answers] == expected.repaired.tolist()
    np.testing.assert_allclose([one["confidence"] for one in answers], expected.repaired_confidence, atol=1e-4)
    assert len({one["head"] for one in answers}) > 1
    name, its_class = repaired.findings.slices[0].name, expected.label == repaired.findings.slices[0].class_name
    flagged = expected.id[its_class & np.array([name in one["slices"] for one in answers])]
    assert set() < set(flagged) <= set(repaired.members().query("slice == 's1'").id)

    after = metrics(server)
    gained = {key: value - before.get(key, 0) for key, value in after.items()}
    assert gained["ladder_head_images_total", "0"] == sum(one["head"] == 0 for one in answers)
    assert gained["ladder_slice_images_total", name] == sum(name in one["slices"] for one in answers) > 0
    assert after["ladder_slice_share", name] == after["ladder_slice_images_total", name] / after["ladder_images_total",]
    (having,) = (count for key, count in gained.items() if key[:2] == ("ladder_cause_images_total", "c1"))
    assert having == pytest.approx(expected.id.isin(repaired.causes().query("cause == 'c1'").id).sum(), abs=4)
    assert gained["ladder_batch_images_sum",] > len(answers)  # so some images of different requests ran together


def test_a_form_is_answered_in_its_order(server, expected):
    response = server.client.post("/predict", files=[("image", file) for file in expected.file[:50]])
    assert [one["label"] for one in response.json()["predictions"]] == expected.repaired[:50].tolist()


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_same(server, expected, binary):
    labels, confidences, slices = [], [], []
    with triton.InferenceServerClient(server.client.base_url.netloc.decode()) as client:
        assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("ladder")) == (True,) * 3
        assert not client.is_model_ready("another")
        assert (client.is_model_ready("ladder", "1"), client.is_model_ready("ladder", "2")) == (True, False)
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        described = client.get_model_metadata("ladder")
        outputs = None if binary else [triton.InferRequestedOutput(one["name"], False) for one in described["outputs"]]
        for files in np.split(expected.file.to_numpy(), 4):
            tensor = triton.InferInput(described["inputs"][0]["name"], [len(files)], "BYTES")
            tensor.set_data_from_numpy(
                files if binary else np.array(list(map(base64.b64encode, files)), object), binary
            )
            result = client.infer("ladder", [tensor], outputs=outputs, request_id="7")
            assert result.get_response()["id"] == "7"
            labels += result.as_numpy("label").astype(str).tolist()
            confidences += result.as_numpy("confidence").tolist()
            slices += map(json.loads, result.as_numpy("slices"))
        tensor.set_shape([1]).set_data_from_numpy(np.array([b"no image"], object))
        with pytest.raises(triton.InferenceServerException, match="not an image"):
            client.infer("ladder", [tensor])
    assert labels == expected.repaired.tolist()
    np.testing.assert_allclose(confidences, expected.repaired_confidence, atol=1e-4)
    assert slices[:24] == [one.json()["predictions"][0]["slices"] for one in post_each(server, expected.file[:24])]


def test_a_bad_image_is_named_and_fails_no_other(server, expected):
    good, label = expected.file.iloc[0], expected.repaired.iloc[0]
    bad = {
        b"http://127.0.0.1/cat.png": (400, "not an image"),
        good[:200]: (400, "truncated"),
        b"": (400, "holds no image"),
        blank(1001, 1000): (413, "over the limit of 1,000,000 pixels"),
        blank(5000, 1): (400, "thinner than the limit"),
        bytes(500_001): (413, "over the limit of 500,000 bytes"),
    }
    responses = post_each(server, [file for one in bad for file in (one, good)])
    for response, (status, why) in zip(responses[::2], bad.values(), strict=True):
        assert (response.status_code, why in response.json()["error"]) == (status, True), response.text
    assert {one.json()["predictions"][0]["label"] for one in responses[1::2]} == {label}

    form = server.client.post("/predict", files=[("image", good), ("image", b"broken")])
    assert (form.status_code, form.json()["error"][:40]) == (400, "Image 2 of 2 cannot be used: not an imag")
    assert [one and one["label"] for one in form.json()["predictions"]] == [label, None]
    assert server.client.post("/predict", content=(bytes(100_000) for _ in range(6))).status_code == 413


def test_stalled_uploads_keep_nobody_out_and_past_the_queue_the_answer_is_a_quick_503(server, expected):
    image, replicas = expected.file.iloc[0], descendants(server, "ServeReplica:ladder:Model")
    with ExitStack() as stack:
        for _ in range(LIMITS["max_queue"]):
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", server.client.base_url.port)))
            slow.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf")
        until(lambda: metrics(server)["ladder_queue_bytes",] == 4 * LIMITS["max_queue"], 30)
        assert server.client.post("/predict", content=image).status_code == 200

        callers = stack.enter_context(ThreadPoolExecutor(2))
        for replica in replicas:  # so that the queue stays full
            replica.suspend()
            stack.callback(replica.resume)
        form = [("image", image)] * (LIMITS["max_queue"] // 2)
        taken = [callers.submit(server.client.post, "/predict", files=form) for _ in range(2)]
        until(lambda: metrics(server)["ladder_queue_images",] == LIMITS["max_queue"], 30)
        start, response = time.monotonic(), server.client.post("/predict", content=image)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert time.monotonic() - start < 2
    assert [one.result().status_code for one in taken] == [200, 200]
    until(lambda: metrics(server)["ladder_queue_images",] == metrics(server)["ladder_queue_bytes",] == 0, 30)


def test_when_every_replica_is_killed_requests_wait_for_new_ones(server, expected):
    replicas = descendants(server, "ServeReplica:ladder:Model")
    assert replicas
    with ThreadPoolExecutor(1) as background:
        responses = background.submit(post_each, server, expected.file)
        until(lambda: metrics(server)["ladder_queue_images",], pause=0)
        for replica in replicas:
            replica.kill()
        until(lambda: server.client.get("/v2/health/ready").status_code == 400, 30)
    assert [one.json()["predictions"][0]["label"] for one in responses.result()] == expected.repaired.tolist()
    assert server.client.get("/v2/health/ready").status_code == 200


def test_it_listens_on_loopback_alone(server):
    sockets = [
        one
        for process in (psutil.Process(server.pid), *descendants(server))
        for one in process.net_connections()
        if one.status == "LISTEN"
    ]
    assert {one.laddr.ip.removeprefix("::ffff:") for one in sockets} <= {"127.0.0.1", "::1"}
    assert server.client.base_url.port in {one.laddr.port for one in sockets}


def test_with_a_token_it_asks_for_it_connects_to_loopback_alone_and_stops_cleanly(audited, case, tmp_path, program):
    environment = os.environ | {"LADDER_SERVE_TOKEN": "open sesame", "RAY_ADDRESS": "127.0.0.1:1"}
    trace, image = tracing(program("strace"), tmp_path / "trace"), (case / "images/0000.png").read_bytes()
    with serving(
        audited.path, tmp_path / "log", "--set=serve.max_replicas=1", before=trace, environment=environment
    ) as server:
        for token, status in (("guess", 401), ("open sesame", 200)):
            headers = {"Authorization": f"Bearer {token}"}
            assert server.client.post("/predict", content=image, headers=headers).status_code == status
        descendants(server, "-m ladder_ray serve")[0].send_signal(signal.SIGTERM)
        assert server.wait(120) == 0  # strace ends with the last process that it follows
    assert addresses_in(tmp_path / "trace") <= {"127.0.0.1", "::1"}
    assert len([line for line in (tmp_path / "log").read_text().splitlines() if not line.endswith("so far")]) == 2


def test_another_address_needs_a_token_and_a_taken_port_is_named(tmp_path):
    done = ladder("serve", tmp_path, "--host", "0.0.0.0")
    assert (done.returncode, "$LADDER_SERVE_TOKEN" in done.stderr, "--no-auth" in done.stderr) == (2, True, True)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ladder_ray.InputError, match="in use"):
        ladder_ray.serve(tmp_path, port=taken.getsockname()[1])


def test_a_newer_bundle_is_refused_at_the_start(run):
    manifest = Path(run, "model/bundle.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    done = ladder("serve", run, "--port", 0)
    assert (done.returncode, done.stdout, "Upgrade Ladder" in done.stderr) == (2, "", True)
