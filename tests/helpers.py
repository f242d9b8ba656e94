"""What tests in more than one folder share."""

import csv
import io
import re
import socket
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ladder_ray.core.examples import Examples
from ladder_ray.core.scorers import Observed

# Once the tests' Ray is up, every pass would start actors, which takes far longer than the pass.
_IN_THE_DRIVER = {"ray.fit_on": "driver", "ray.extract_on": "driver"}
SMALL = _IN_THE_DRIVER | {"encoder.sample": 160, "effort": "light"}
NO_ENCODER = _IN_THE_DRIVER | {"encoder.model": None}


def rewrite(file, change, to=None):
    """Pass a CSV file's rows, as dictionaries, through `change`."""
    with file.open(newline="") as stream:
        rows = change(list(csv.DictReader(stream)))
    with (to or file).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return to or file


def features_table(count=600):
    """Two classes, with the best logits for all but a cluster of the second class, which lies on the wrong side."""
    rng = np.random.default_rng(0)
    labels, features = np.arange(count) % 2, rng.normal(size=(count, 6))
    cluster = (labels == 1) & (rng.random(count) < 0.2)
    features[:, 0] += np.where(cluster, -0.5, 4 * labels - 2)
    features[:, 1] += 8 * cluster
    columns = {
        "id": [f"r{row}" for row in range(count)],
        "label": labels,
        "split": np.where(np.arange(count) < 400, "val", "test"),
    }
    logits = {"logit_0": -features[:, 0], "logit_1": features[:, 0]}
    return pd.DataFrame(columns | {f"feature_{at}": values for at, values in enumerate(features.T)} | logits).round(4)


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def write_tar(file, members):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:gz" if file.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file


def extractions(run):
    shards = (file for file in Path(run).glob("stages/*/*.parquet") if file.name != "rows.parquet")
    return {file: file.stat().st_mtime_ns for file in shards}


def ladder(*arguments, before=(), environment=None, seconds=600):
    command = [*before, sys.executable, "-m", "ladder_ray", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=seconds, check=False)


def tracing(strace, file):
    return [strace, "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg,execve", "-o", file]


def addresses_in(trace):
    """All that a traced command, which must have started Ray, connected or sent to."""
    calls = trace.read_text()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', calls))
    assert "raylet" in calls
    assert addresses
    return addresses


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def examples_of(labels, margins, *, features=None, groups=None, properties=None, columns=None, surrogates=()):
    features = np.zeros((len(labels), 1)) if features is None else features
    observed = Observed(features, properties or {}, columns or {}, surrogates)
    answers = np.where(margins < 0, (labels + 1) % max(labels.max(initial=0) + 1, 2), labels)
    return Examples(labels, margins, margins < 0, groups, observed, labels, answers)


@dataclass(frozen=True)
class Tensors:
    """Images that are ready for a network."""

    inputs: object

    def batches(self, plan, device):
        return (self.inputs[rows] for rows in plan)


class Kept:
    """Checkpoints in memory, and an interruption after step `fail_at`."""

    def __init__(self, fail_at=None):
        self.tensors, self.steps, self.fail_at = {}, [], fail_at

    def load(self):
        return self.tensors

    def save(self, tensors):
        self.tensors = {name: value.clone() for name, value in tensors.items()}

    def note(self, done, total, unit="steps"):
        if unit != "steps":
            return
        self.steps.append(done)
        if done == self.fail_at:
            raise KeyboardInterrupt


@dataclass(frozen=True)
class ArrayClasses:
    examples: Examples

    @property
    def labels(self):
        return np.unique(self.examples.labels).tolist()

    def of(self, label):
        return self.examples if label is None else self.examples.take(np.flatnonzero(self.examples.labels == label))

    def each(self, jobs):
        return {label: job(self.of(label)) for label, job in jobs.items()}
