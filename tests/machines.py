"""Real servers for tests, all on loopback: Ray nodes, an S3 store, and `ladder serve`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml
from helpers import free_port
from pyarrow import fs

BIN = Path(sys.executable).parent
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "the tests' own",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# As ray.cluster_utils adds a node. `ray start --address` refuses to, where Ray is kept on loopback.
WORKER = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus, folder = sys.argv[1:]
sizes = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": 300_000_000}
ports = {"node_manager_port": 0, "dashboard_agent_listen_port": None}
node = Node(RayParams(gcs_address=address, temp_dir=folder, include_log_monitor=False, **sizes, **ports), head=False)
signal.pause()
"""


def until(condition, seconds=180, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return result


def descendants(process, title=""):
    """Those whose command line holds `title`. Ray writes what a worker runs there."""
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] * (title in " ".join(child.cmdline()))
    return found


def kill(process):
    """SIGKILL, to it and to all that it started."""
    if process.poll() is None:
        for one in [process, *descendants(process)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()


@contextmanager
def running(command, log, environment=None):
    with log.open("a") as stream:
        process = subprocess.Popen(list(map(str, command)), stdout=stream, stderr=stream, env=environment)
    try:
        yield process
    finally:
        kill(process)


class Dashboard:
    """What a Ray cluster says of itself, at `url` to the holder of its `token`."""

    def get(self, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        reply = httpx.get(f"{self.url}/api/{path}", headers=headers, timeout=60, trust_env=False)
        return reply.raise_for_status().json()

    def state(self, kind):
        """Ray's own record of its "nodes" or "actors", living and dead."""
        return self.get(f"v0/{kind}?detail=1&limit=10000")["data"]["result"]["result"]

    def living_nodes(self):
        with suppress(httpx.HTTPError):
            return [node for node in self.state("nodes") if node["state"] == "ALIVE"]
        return []


class RayNodes(Dashboard):
    """A head with no CPUs, as in cluster.yaml, and workers by `node`. Programs run with `environment` belong to it."""

    def __init__(self, stack):
        self._folder = Path(tempfile.mkdtemp(prefix="ray-"))  # a socket's path must be short
        stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes the clouds' metadata addresses
        port, dashboard = free_port(), free_port()
        self.url, self.token = f"http://127.0.0.1:{dashboard}", secrets.token_hex(16)
        self.environment = os.environ | S3_ENVIRONMENT | {
            "HOME": str(self._folder),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }  # fmt: skip
        head = [BIN / "ray", "start", "--block", "--head", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={self._folder}"]
        head += [f"--port={port}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={free_port()}"]
        head += [f"--dashboard-agent-listen-port={free_port()}", "--object-store-memory=300000000"]
        stack.enter_context(self._started(head))
        self.environment["RAY_ADDRESS"] = f"127.0.0.1:{port}"

    @contextmanager
    def node(self, cpus, gpus=0, before=()):
        command = [*before, sys.executable, "-c", WORKER, self.environment["RAY_ADDRESS"], cpus, gpus, self._folder]
        with self._started(command) as process:
            yield process
            # Told so, the cluster forgets it at once. It takes half a minute to notice a kill.
            for raylet in descendants(process, "raylet/raylet"):
                raylet.terminate()
            until(lambda: process.node_id not in self.alive())

    def alive(self):
        return {node["node_id"] for node in self.living_nodes()}

    @contextmanager
    def _started(self, command):
        known, log = self.alive(), self._folder / "nodes.log"
        with running(command, log, self.environment) as process:
            joined = until(lambda: process.poll() is not None or self.alive() - known, pause=0.3)
            assert process.poll() is None, log.read_text()
            (process.node_id,) = joined
            yield process


class Deployment:
    """`serve deploy` with the project's own `config`, which a test may change. Leaving it shuts Serve down."""

    def __init__(self, cluster, environment, client, file):
        self._cluster, self._environment, self.client, self._file = cluster, environment, client, file
        self.config = yaml.safe_load((Path(__file__).parents[1] / "serve/config.yaml").read_text())
        self.arguments = self.config["applications"][0]["args"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self._serve("shutdown", "--yes")

    def deploy(self, **settings):
        self.arguments["settings"]["serve"] |= settings
        self._file.write_text(yaml.safe_dump(self.config))
        self._serve("deploy", self._file)

    def is_ready(self):
        with suppress(httpx.HTTPError):
            return self.client.get("/v2/health/ready").is_success

    def details(self):
        return self._cluster.get("serve/applications/")["applications"]["ladder"]["deployments"]

    def replicas(self, name, state):
        """Their ids. None are listed while the application is being built."""
        return {one["replica_id"] for one in self.details().get(name, {}).get("replicas", ()) if one["state"] == state}

    def _serve(self, *arguments):
        subprocess.run([BIN / "serve", *arguments, "--address", self._cluster.url], env=self._environment, check=True)


@contextmanager
def s3_store(weed, folder, host="127.0.0.1"):
    """Yields a function from a key to its URI. Needs `S3_ENVIRONMENT`."""
    keys = {"accessKey": S3_ENVIRONMENT["AWS_ACCESS_KEY_ID"], "secretKey": S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [weed, "server", f"-dir={folder}", f"-ip={host}", "-master.telemetry=false", "-volume.minFreeSpace=0"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=30", "-s3", f"-s3.config={folder}/s3.json"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    query = f"?endpoint_override={host}:{ports['s3.port']}&scheme=http&region=us-east-1"

    def takes_files():
        with suppress(OSError):
            store = fs.FileSystem.from_uri(f"s3://tests{query}&allow_bucket_creation=true")[0]
            store.create_dir("tests")
            with store.open_output_stream("tests/first") as stream:
                return stream.write(b"first")

    with running(command, folder / "log"):
        until(takes_files, pause=0.5)
        yield lambda key: f"s3://tests/{key}{query}"


@contextmanager
def serving(bundle, log, *options, before=(), environment=None):
    """Yields the process, with a `client` for it."""
    port = free_port()
    command = [*before, sys.executable, "-m", "ladder_ray", "serve", bundle, "--port", port, *options]
    with ExitStack() as stack:
        process = stack.enter_context(running(command, log, environment))
        until(lambda: process.poll() is not None or "Serving at" in log.read_text())
        assert process.poll() is None, log.read_text()
        process.client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120))
        yield process
