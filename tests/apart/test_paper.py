"""From images to an endpoint, by `ladder submit` and `serve deploy`."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from hosts import WORKERS
from machines import Deployment, descendants, until


def test_the_papers_pipeline_runs_on_both_workers(user, paper):
    findings, workers = paper.findings, set(map(user.hosts.address, WORKERS))
    overall = findings.repair.test.overall
    assert overall.repaired.accuracy > overall.original.accuracy + 0.2
    assert findings.repair.method == "ensemble"
    assert findings.models.surrogates == ("s3://tests/models/surrogate",)
    assert (findings.models.vlm, findings.models.llm) == ("s3://tests/models/vlm", "s3://tests/models/llm")
    assert {"caption", "decompose", "project", "propose", "repair"} <= set(findings.seconds)
    for name in ("ModelActor", "RayTrainWorker"):
        assert set(user.actors(name)) - {None} == workers
    for name in ("CaptionActor", "LanguageActor"):
        assert set() < set(user.actors(name)) - {None} <= workers


def test_predict_on_the_workers_gives_the_audits_answers(user, paper):
    command = ["predict", "s3://tests/paper", "s3://tests/case/images", "--out", "s3://tests/answers.csv"]
    assert "1 could not be read" in user.submit(*command, settings={"ray.extract_on": "actors"})
    answers = user.table("answers.csv").assign(id=lambda rows: "images/" + rows.id).set_index("id")
    expected = paper.predictions().set_index("id")
    assert answers.label[expected.index].tolist() == expected.repaired.tolist()
    assert answers.index.is_monotonic_increasing
    assert user.actors("FileActor")


def test_a_run_on_the_heads_own_disk_is_refused(user):
    said = user.submit(
        "audit",
        "s3://tests/case",
        "--model",
        "s3://tests/case/model",
        "--out",
        "/tmp/run",
        status=(2,),
        settings={"encoder.model": "null"},
    )
    assert "cannot reach the run /tmp/run" in said


@pytest.fixture(scope="module")
def endpoint(user, paper, tmp_path_factory):
    headers = {"Authorization": f"Bearer {user.environment['LADDER_SERVE_TOKEN']}"}
    url, limits = f"http://{user.hosts.address('head')}:8000", httpx.Limits(max_connections=None)
    client = httpx.Client(base_url=url, headers=headers, timeout=250, limits=limits, trust_env=False)
    with Deployment(user.hosts, user.environment, client, tmp_path_factory.mktemp("serve") / "config.yaml") as served:
        served.config["http_options"]["host"] = "0.0.0.0"
        served.arguments.update(bundle="s3://tests/paper/model", settings={"serve": {}})
        served.deploy(min_replicas=2, max_replicas=2, max_queue=64)
        until(lambda: len(served.replicas("Model", "RUNNING")) == 2 and served.is_ready(), 400, 0.5)
        yield served


def processes(user, title):
    return [process for host in user.hosts.processes.values() for process in descendants(host, title)]


def under_load(clients, request, meanwhile):
    """Count the statuses that so many clients get, until `meanwhile` returns."""
    ended = threading.Event()

    def client(_):
        return Counter(request().status_code for _ in iter(ended.is_set, True))

    with ThreadPoolExecutor(clients) as threads:
        counts = threads.map(client, range(clients))
        try:
            meanwhile()
        finally:
            ended.set()
        return sum(counts, Counter())


def test_several_heads_answer_and_each_answer_is_the_audits(endpoint, paper, case):
    expected = paper.predictions().query("split == 'test'")
    with ThreadPoolExecutor(8) as clients:
        replies = clients.map(
            lambda name: endpoint.client.post("/predict", content=(case / name).read_bytes()), expected.id
        )
        answers = pd.DataFrame([reply.json()["predictions"][0] for reply in replies])
    assert answers.label.tolist() == expected.repaired.tolist()
    np.testing.assert_allclose(answers.confidence, expected.repaired_confidence, atol=1e-4)
    assert answers["head"].nunique() > 1


@pytest.mark.long
@pytest.mark.parametrize("how", ["killed", "redeployed"])
def test_a_replica_that_stops_and_starts_under_load_loses_no_request(user, endpoint, case, how):
    image, before = (case / "images/0000.png").read_bytes(), endpoint.replicas("Model", "RUNNING")

    def is_replaced():
        now = endpoint.replicas("Model", "RUNNING")
        return len(now) == 2 and now != before and (how == "killed" or not now & before)

    def replace_one():
        time.sleep(3)
        if how == "killed":
            processes(user, "ServeReplica:ladder:Model")[0].kill()
        else:
            endpoint.deploy(batch_size=8)
        until(is_replaced, 400, 1)
        time.sleep(3)

    statuses = under_load(8, lambda: endpoint.client.post("/predict", content=image), replace_one)
    print(statuses)
    assert set(statuses) == {200}


@pytest.mark.long
def test_ten_minutes_of_overload_do_not_make_the_memory_keep_growing(user, endpoint, case):
    files, megabytes = [("images", (case / "images/0000.png").read_bytes())] * 16, []

    def measure():
        for _ in range(10):
            time.sleep(60)
            servers = processes(user, "ServeReplica") + processes(user, "ProxyActor")
            megabytes.append(sum(psutil.Process(server.pid).memory_info().rss for server in servers) / 1e6)

    statuses = under_load(32, lambda: endpoint.client.post("/predict", files=files), measure)
    print(statuses, np.round(megabytes))
    assert statuses[200] > 1000 < statuses.total() - statuses[200]
    assert set(statuses) <= {200, 503}
    assert megabytes[-1] - megabytes[4] < 0.01 * megabytes[4]
