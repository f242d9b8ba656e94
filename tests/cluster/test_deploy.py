"""`serve deploy`, with the project's own config."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import yaml
from helpers import free_port
from machines import BIN, until

import ladder_ray


def test_a_deployed_adjusted_head_gives_the_audits_labels(nodes, audited, case, tmp_path):
    run = ladder_ray.repair(shutil.copytree(audited.path, tmp_path / "run"), method="adjusted", progress=False)
    config, port = yaml.safe_load((Path(__file__).parents[2] / "serve/config.yaml").read_text()), free_port()
    config["proxy_location"], config["http_options"]["port"] = "HeadOnly", port  # the nodes share one machine's ports
    config["applications"][0]["args"]["bundle"] = run.bundle
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    def serve(*arguments):
        subprocess.run([BIN / "serve", *arguments, "--address", nodes.url], env=nodes.environment, check=True)

    def ready():
        with suppress(httpx.HTTPError):
            return client.get("/v2/health/ready").is_success

    expected = run.predictions().query("split == 'test'")
    serve("deploy", tmp_path / "config.yaml")
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            until(ready, pause=0.5)
            answers = [client.post("/predict", content=(case / name).read_bytes()).json() for name in expected.id]
    finally:
        serve("shutdown", "--yes")
    assert run.findings.repair.method == "adjusted"
    assert [one["predictions"][0]["label"] for one in answers] == expected.repaired.tolist()
