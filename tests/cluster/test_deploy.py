"""`serve deploy`, with the project's own config."""

import re
import shutil
import socket
import time
from contextlib import ExitStack

import httpx
import pytest
from helpers import free_port
from machines import Deployment, until

import ladder_ray

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def adjusted(audited, tmp_path_factory):
    copy = shutil.copytree(audited.path, tmp_path_factory.mktemp("adjusted") / "run")
    return ladder_ray.repair(copy, method="adjusted", progress=False)


@pytest.fixture(scope="module")
def deployed(nodes, adjusted, tmp_path_factory):
    client = httpx.Client(base_url=f"http://127.0.0.1:{free_port()}", timeout=120)
    with Deployment(nodes, nodes.environment, client, tmp_path_factory.mktemp("deploy") / "config.yaml") as deployment:
        deployment.config["proxy_location"] = "HeadOnly"  # the nodes share one machine's ports
        deployment.config["http_options"]["port"] = client.base_url.port
        deployment.arguments["bundle"] = adjusted.bundle
        deployment.deploy(max_queue=64)
        until(deployment.is_ready, pause=0.5)
        yield deployment


def queued_bytes(deployed):
    return float(re.search(r"^ladder_queue_bytes (.+)", deployed.client.get("/metrics").text, re.MULTILINE)[1])


def start_upload(deployed, image):
    """All but its last byte."""
    caller = socket.create_connection(("127.0.0.1", deployed.client.base_url.port), timeout=120)
    caller.sendall(
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(image), image[:-1])
    )
    return caller


def test_a_deployed_adjusted_head_gives_the_audits_labels(deployed, adjusted, case):
    expected = adjusted.predictions().query("split == 'test'")
    answers = [deployed.client.post("/predict", content=(case / name).read_bytes()).json() for name in expected.id]
    assert adjusted.findings.repair.method == "adjusted"
    assert [one["predictions"][0]["label"] for one in answers] == expected.repaired.tolist()


def test_stalled_uploads_do_not_bring_on_serves_own_refusal(deployed, case):
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(start_upload(deployed, b"ab"))
        until(lambda: queued_bytes(deployed) == 600, 120, 0.5)
        assert deployed.client.post("/predict", content=(case / "images/0000.png").read_bytes()).status_code == 200
    until(lambda: queued_bytes(deployed) == 0, 120, 0.5)


def test_a_redeploy_lets_a_slow_request_finish(deployed, case):
    image = (case / "images/0000.png").read_bytes()
    with start_upload(deployed, image) as caller:
        until(lambda: queued_bytes(deployed))
        deployed.deploy(max_queue=65)
        until(lambda: deployed.replicas("Gateway", "STOPPING"), pause=0.5)
        time.sleep(23)  # by default, Serve ends a replica after 20 seconds
        caller.sendall(image[-1:])
        assert caller.recv(12) == b"HTTP/1.1 200"
    assert deployed.details()["Model"]["deployment_config"]["graceful_shutdown_timeout_s"] > 120
    assert deployed.details()["Gateway"]["deployment_config"]["graceful_shutdown_timeout_s"] > 240
