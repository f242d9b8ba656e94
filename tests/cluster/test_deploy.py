"""`serve deploy`, with the project's own config."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from helpers import free_port
from machines import BIN, until

import ladder_ray

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def adjusted(audited, tmp_path_factory):
    copy = shutil.copytree(audited.path, tmp_path_factory.mktemp("adjusted") / "run")
    return ladder_ray.repair(copy, method="adjusted", progress=False)


class Deployment:
    def __init__(self, nodes, bundle, file):
        self._nodes, self._file, self.port = nodes, file, free_port()
        self._config = yaml.safe_load((Path(__file__).parents[2] / "serve/config.yaml").read_text())
        self._config["proxy_location"] = "HeadOnly"  # the nodes share one machine's ports
        self._config["http_options"]["port"] = self.port
        self._config["applications"][0]["args"]["bundle"] = bundle
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=120)

    def serve(self, *arguments):
        command = [BIN / "serve", *arguments, "--address", self._nodes.url]
        subprocess.run(command, env=self._nodes.environment, check=True)

    def deploy(self, **settings):
        self._config["applications"][0]["args"]["settings"]["serve"] |= settings
        self._file.write_text(yaml.safe_dump(self._config))
        self.serve("deploy", self._file)

    def is_ready(self):
        with suppress(httpx.HTTPError):
            return self.client.get("/v2/health/ready").is_success

    def queued_bytes(self):
        return float(re.search(r"^ladder_queue_bytes (.+)", self.client.get("/metrics").text, re.MULTILINE)[1])

    def start_upload(self, image):
        """All but its last byte."""
        caller = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        caller.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(image), image[:-1])
        )
        return caller

    def details(self):
        return self._nodes.get("serve/applications/")["applications"]["ladder"]["deployments"]

    def gateway_is_stopping(self):
        replicas = self.details().get("Gateway", {}).get("replicas", ())  # none are listed while it is being built
        return any(one["state"] == "STOPPING" for one in replicas)


@pytest.fixture(scope="module")
def deployed(nodes, adjusted, tmp_path_factory):
    deployment = Deployment(nodes, adjusted.bundle, tmp_path_factory.mktemp("deploy") / "config.yaml")
    deployment.deploy(max_queue=64)
    try:
        until(deployment.is_ready, pause=0.5)
        yield deployment
    finally:
        deployment.client.close()
        deployment.serve("shutdown", "--yes")


def test_a_deployed_adjusted_head_gives_the_audits_labels(deployed, adjusted, case):
    expected = adjusted.predictions().query("split == 'test'")
    answers = [deployed.client.post("/predict", content=(case / name).read_bytes()).json() for name in expected.id]
    assert adjusted.findings.repair.method == "adjusted"
    assert [one["predictions"][0]["label"] for one in answers] == expected.repaired.tolist()


def test_stalled_uploads_do_not_bring_on_serves_own_refusal(deployed, case):
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(deployed.start_upload(b"ab"))
        until(lambda: deployed.queued_bytes() == 600, 120, 0.5)
        assert deployed.client.post("/predict", content=(case / "images/0000.png").read_bytes()).status_code == 200
    until(lambda: deployed.queued_bytes() == 0, 120, 0.5)


def test_a_redeploy_lets_a_slow_request_finish(deployed, case):
    image = (case / "images/0000.png").read_bytes()
    with deployed.start_upload(image) as caller:
        until(deployed.queued_bytes)
        deployed.deploy(max_queue=65)
        until(deployed.gateway_is_stopping, pause=0.5)
        time.sleep(23)  # by default, Serve ends a replica after 20 seconds
        caller.sendall(image[-1:])
        assert caller.recv(12) == b"HTTP/1.1 200"
    assert deployed.details()["Model"]["deployment_config"]["graceful_shutdown_timeout_s"] > 120
    assert deployed.details()["Gateway"]["deployment_config"]["graceful_shutdown_timeout_s"] > 240
