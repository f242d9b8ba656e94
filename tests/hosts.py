"""A Ray head and two workers that share nothing but a network and an S3 store. It needs root, on Linux.

    python tests/hosts.py [COMMAND...]

This brings them up, runs the command or a shell, and takes them down. The command is given the dashboard's URL in
$DASHBOARD, the cluster's token, and the store's address and keys, whose bucket is s3://tests.

Each host has network, mount and process namespaces of its own. It has no route beyond the others and the store, and no
name server. It sees this machine's programs read-only, and has its own /tmp, which holds its home and caches.
"""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from machines import BIN, S3_ENVIRONMENT, Dashboard, kill, running, s3_store, until

HOSTS = {"head": 10, "first": 11, "second": 12}  # the last byte of each one's address
WORKERS = ("first", "second")
_PROGRAMS = (Path(__file__).resolve().parents[1], Path(sys.prefix), Path(sys.base_prefix))
_NAMESPACES = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


def can_make_hosts():
    trial = [*_NAMESPACES, "ip", "link", "add", "trial", "type", "veth"]
    return all(map(shutil.which, ("ip", "unshare"))) and not subprocess.run(trial, capture_output=True).returncode


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Hosts(Dashboard):
    def __init__(self, stack, weed):
        self._stack, self.processes = stack, {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
        number = secrets.randbelow(256)
        self._bridge, self._network = f"ladder{number}", f"198.18.{number}"  # a range that is kept for tests
        ip(f"link add {self._bridge} type bridge")
        stack.callback(ip, f"link delete {self._bridge}")
        ip(f"address add {self._network}.1/24 dev {self._bridge}")
        ip(f"link set {self._bridge} up")
        (self.folder / "store").mkdir()
        uri = stack.enter_context(s3_store(weed, self.folder / "store", f"{self._network}.1"))
        self.url, self.token = f"http://{self.address('head')}:8265", secrets.token_hex(16)
        self.variables = S3_ENVIRONMENT | {
            "AWS_ENDPOINT_URL": f"http://{parse_qs(urlsplit(uri('')).query)['endpoint_override'][0]}",
            "LADDER_KEY": secrets.token_hex(16),
            "LADDER_SERVE_TOKEN": secrets.token_hex(16),
            "NO_PROXY": ",".join(f"{self._network}.{last}" for last in (1, *HOSTS.values())),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }
        self.uri = uri
        self.start("head")
        self.start(*WORKERS)

    def address(self, name):
        return f"{self._network}.{HOSTS[name]}"

    def start(self, *names):
        """Boot these hosts, or boot them again with the disks that they had."""
        for name in names:
            self.kill(name)
        until(lambda: not set(map(self.address, names)) & self.alive(), pause=0.5)
        for name in names:
            self._boot(name)
        for name in names:
            until(lambda name=name: self.processes[name].poll() or self.address(name) in self.alive(), pause=0.5)
            assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()

    def kill(self, name):
        if name in self.processes:
            kill(self.processes[name])

    @contextmanager
    def cut(self, name):
        ip(f"link set {self._bridge}-{HOSTS[name]} nomaster")
        try:
            yield
        finally:
            with suppress(subprocess.CalledProcessError):  # the host has shut down, and its link is gone
                ip(f"link set {self._bridge}-{HOSTS[name]} master {self._bridge}")

    def alive(self):
        return {node["node_ip"] for node in self.living_nodes()}

    def _boot(self, name):
        disk, link = self.folder / name, f"{self._bridge}-{HOSTS[name]}"
        (disk / "home").mkdir(parents=True, exist_ok=True)
        (disk / "home/ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes the clouds' metadata addresses
        (disk / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{self.address(one)} {one}\n" for one in HOSTS))
        environment = self.variables | {
            "GLOO_SOCKET_IFNAME": "eth0",
            "HF_HUB_OFFLINE": "1",
            "HOME": "/tmp/home",
            "LANG": "C.UTF-8",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(_PROGRAMS[0]),
            "RAY_worker_niceness": "0",
        }
        command = [*_NAMESPACES, "sh", "-ec", self._script(name, disk)]
        process = self.processes[name] = self._stack.enter_context(
            running(command, self.folder / f"{name}.log", environment)
        )
        until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        until(lambda: subprocess.run(["ip", "link", "show", link], capture_output=True).returncode)  # of its last life
        hardware = f"02:00:00:00:00:{HOSTS[name]}"  # the same in each life, since the others remember it
        ip(f"link add {link} master {self._bridge} up type veth peer name eth0 address {hardware} netns {process.pid}")

    def _script(self, name, disk):
        """What a host runs from its boot. A head takes no tasks, as in cluster.yaml."""
        hidden = [folder for folder in _PROGRAMS if folder.is_relative_to("/tmp")]
        head = ["--head", "--num-cpus=0", "--port=6379", f"--dashboard-host={self.address('head')}"]
        worker = [f"--address={self.address('head')}:6379", "--num-cpus=2"]
        ray = ["ray", "start", "--block", f"--node-ip-address={self.address(name)}", "--num-gpus=0"]
        commands = [
            ["hostname", name],
            ["ip", "address", "add", f"{self.address(name)}/24", "dev", "eth0"],
            *(["ip", "link", "set", device, "up"] for device in ("lo", "eth0")),
            *(["mount", "--mkdir", "--bind", "-r", folder, disk / folder.relative_to("/tmp")] for folder in hidden),
            ["mount", "--rbind", disk, "/tmp"],
            ["mount", "-t", "tmpfs", "none", "/dev/shm"],
            ["mount", "--bind", "/tmp/hosts", "/etc/hosts"],
            ["mount", "--bind", "/dev/null", "/etc/resolv.conf"],
            ["mount", "-o", "remount,bind,ro", "/"],
            ["cd", "/tmp/home"],
            [*ray, "--object-store-memory=400000000", *(head if name == "head" else worker)],
            ["exit"],  # the shell stays as the first process, and reaps the orphans
        ]
        lines = (shlex.join(map(str, command)) for command in commands)
        return "\n".join(["until ip link show eth0 > /dev/null 2>&1; do sleep 0.1; done", *lines])


def main():
    if not (can_make_hosts() and shutil.which("weed")):
        sys.exit("This needs root, iproute2, unshare and SeaweedFS's weed.")
    os.environ.update(S3_ENVIRONMENT)
    with ExitStack() as stack:
        hosts = Hosts(stack, "weed")
        print(f"Ray's dashboard is at {hosts.url}, and the hosts' disks and logs are in {hosts.folder}.", flush=True)
        environment = os.environ | hosts.variables | {"DASHBOARD": hosts.url}
        sys.exit(subprocess.run(sys.argv[1:] or ["bash"], env=environment).returncode)


if __name__ == "__main__":
    main()
