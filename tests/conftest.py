import os
import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import NO_ENCODER, SMALL, free_port, rewrite
from hypothesis import settings
from machines import S3_ENVIRONMENT, running, s3_store, until

import ladder_ray
from ladder_ray.commands.demo_case import case_files
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.engine.cluster import Cluster

# In a process of its own, since pyarrow holds the interpreter while it waits for an answer.
GCS_EMULATOR = """
import http.server, sys, threading
from gcp_storage_emulator.server import create_server

http.server.HTTPServer = http.server.ThreadingHTTPServer  # Ladder reads several files at a time
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="tests").start()
print("ready", flush=True)
threading.Event().wait()
"""
NO_CALLING_HOME = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that take many minutes")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    """A test that needs the encoder, an S3 server or Ray is slow, unless it only reads the quick suite's one audit."""
    for item in items:
        needs = set(item.fixturenames) - ({"cluster"} if "audited_without_encoder" in item.fixturenames else set())
        if needs & {"audited", "cluster", "nodes", "s3", "user"}:
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("long") and not item.config.getoption("long"):
            item.add_marker(pytest.mark.skip("it takes many minutes, and runs with --long"))


@pytest.fixture(scope="session", autouse=True)
def _private_environment(pytestconfig):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LADDER_CACHE", str(pytestconfig.cache.mkdir("ladder")))
        for name in ("RAY_ADDRESS", "LADDER_SERVE_TOKEN", *(name for name in os.environ if name.startswith("AWS_"))):
            patch.delenv(name, raising=False)
        patch.setenv("RAY_worker_niceness", "0")  # or any other busy program starves the workers of a test's cluster
        patch.setenv("LADDER_KEY", "the key of the user who runs the tests")
        for name, value in S3_ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def program():
    def find(*names):
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            stop = pytest.fail if os.environ.get("LADDER_TESTS_NEED_PROGRAMS") else pytest.skip
            stop(f"{names[0]} is not installed")
        return path

    return find


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright  # which a machine that runs only tests/gpu may lack

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_CALLING_HOME)


@pytest.fixture(scope="session")
def samples(pytestconfig):
    """Public sample files that may not be kept in this repository."""
    folder = Path(os.environ.get("LADDER_SAMPLES") or pytestconfig.rootpath.parent / "shared/data")
    if not folder.is_dir():
        pytest.skip("the sample files are not here; see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def s3(program, tmp_path_factory):
    """From a key to its URI on a real S3 server, SeaweedFS."""
    with s3_store(program("weed"), tmp_path_factory.mktemp("s3")) as uri:
        yield uri


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    """From a key to its URI on a GCS emulator. The client is anonymous, so it looks for no credentials."""
    port, log = free_port(), tmp_path_factory.mktemp("gcs") / "log"
    with running([sys.executable, "-c", GCS_EMULATOR, port], log):
        until(lambda: "ready" in log.read_text(), 60)
        yield lambda key: f"gs://anonymous@tests/{key}?endpoint_override=127.0.0.1:{port}&scheme=http"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One Ray for every test. An audit in this process joins it."""
    with Cluster(Location.of(tmp_path_factory.mktemp("ray") / "ray.log")) as started:
        with started.working():
            pass
        yield started


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    """The demo's digits and classifier, thinned, with one file that is no image."""
    folder = tmp_path_factory.mktemp("case")
    for name, content in case_files(0, Progress()):
        (Location.of(folder) / name).write(content)
    (folder / "images/broken.png").write_text("not an image")
    broken = {"file_name": "images/broken.png", "label": "odd digit", "split": "val"}
    truth = pd.read_csv(folder / "truth.csv", index_col=0)
    rare = (truth.label == "odd digit") == (truth.ink == "red")

    def thinned(rows):
        """Val keeps its images in the rare ink, so that the encoder's small sample has enough of them on any draw."""
        kept = set(rare[truth.split == "val"].sort_values(kind="stable").index[-500:])
        return [*rows[:10], *(row for row in rows if row["file_name"] in kept), *rows[-400:-200], broken]

    rewrite(folder / "metadata.csv", thinned)
    return folder


@pytest.fixture(scope="session")
def audited_without_encoder(cluster, case, tmp_path_factory):
    """A real audit on Ray's actors, which needs no download. Do not change it."""
    out, settings = tmp_path_factory.mktemp("plain") / "run", NO_ENCODER | {"ray.extract_on": "auto"}
    return ladder_ray.audit(case, model=case / "model", out=out, settings=settings, progress=False)


@pytest.fixture(scope="session")
def audited(cluster, case, tmp_path_factory):
    """A real audit, with the pretrained encoder. Do not change it: `run` gives a copy."""
    out = tmp_path_factory.mktemp("audited") / "run"
    return ladder_ray.audit(case, model=case / "model", out=out, settings=SMALL, progress=False)


@pytest.fixture(scope="session")
def adapted(audited, tmp_path_factory):
    """The same audit, repaired by LoRA."""
    copy = shutil.copytree(audited.path, tmp_path_factory.mktemp("adapted") / "run")
    settings = {"lora.epochs": 8, "lora.batch_size": 32, "lora.fisher_images": 16}
    return ladder_ray.repair(copy, method="lora", settings=settings, progress=False)


@pytest.fixture
def run(audited, tmp_path):
    return shutil.copytree(audited.path, tmp_path / "run")
