"""Discovery and repair at ImageNet's size, from a synthetic table of features, beside a tenth of its rows.

    python benchmarks/scale.py FOLDER [--rows 1281167] [--classes 1000] [--width 2048] [--distance 22]
                                      [--against CHECKOUT] [--resume]

FOLDER takes the tables, which are kept for the next time, and the runs: about 25 GB. Rows are in no order. Each class
is a cloud around its own direction, with 16 factors of variation that all classes share, and white noise. In a tenth
of the classes, a tenth of the rows are moved in a direction of their own, by `distance` standard deviations of the
noise, and show their class less strongly. That strength is set, class by class, for 40% error against 10%.

With `--against`, another checkout of Ladder audits the full table too. With RAY_ADDRESS set, the audits run on that
cluster, whose nodes must be on this machine. Time counts as serial while fewer than two Ray workers are computing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from quality.tables import markdown

FACTORS, ROWS_IN_A_FILE = 16, 16_384
FIGURES = ("RssAnon", "rchar")
PAUSE = 0.5  # seconds between looks at the processes
FACTOR_ENERGY = 0.25  # of all the factors together, as a share of the white noise's


@dataclass(frozen=True)
class World:
    head: np.ndarray  # (classes, width)
    factors: np.ndarray  # (FACTORS, width)
    shifts: np.ndarray  # (classes, width)
    strengths: np.ndarray  # (classes, 2): outside a slice and inside

    @classmethod
    def drawn(cls, classes: int, width: int, distance: int, rng: np.random.Generator) -> "World":
        head, factors, shifts = (rng.standard_normal((n, width), np.float32) for n in (classes, FACTORS, classes))
        head /= np.linalg.norm(head, axis=1, keepdims=True)
        factors *= np.sqrt(FACTOR_ENERGY / FACTORS, dtype=np.float32)
        world = cls(head, factors, shifts * np.float32(distance / width**0.5), np.zeros((classes, 2), np.float32))
        noise = world.rows(np.zeros(4000, int), np.zeros(4000, int), rng) @ head.T
        for label, (inside, error) in product(range(classes), enumerate((0.1, 0.4))):
            logits = noise + inside * head @ world.shifts[label]
            needed = (logits - logits[:, [label]]) / np.maximum(1 - head @ head[label], 1e-3)
            world.strengths[label, inside] = np.quantile(needed.max(axis=1), 1 - error)
        return world

    def rows(self, labels: np.ndarray, inside: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        features = rng.standard_normal((len(labels), self.head.shape[1]), np.float32)
        features += rng.standard_normal((len(labels), FACTORS), np.float32) @ self.factors
        features += self.strengths[labels, inside, None] * self.head[labels]
        features[inside > 0] += self.shifts[labels[inside > 0]]
        return features


def build(case: Path, rows: int, classes: int, width: int, distance: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    world, labels = World.drawn(classes, width, distance, rng), rng.permutation(rows) % classes
    inside = ((labels % 10 == 0) & (rng.random(rows) < 0.1)).astype(int)
    (case / "data").mkdir(parents=True, exist_ok=True)
    for start in range(0, rows, ROWS_IN_A_FILE):
        at = slice(start, start + ROWS_IN_A_FILE)
        features = pa.FixedSizeListArray.from_arrays(world.rows(labels[at], inside[at], rng).ravel(), width)
        table = pa.table({"label": labels[at], "features": features})
        pq.write_table(table, case / f"data/{start:09}.parquet", compression="none", use_dictionary=False)
    safetensors.numpy.save_file({"weight": world.head * 3}, case / "head.safetensors")
    pd.DataFrame({"label": labels, "inside": inside > 0}).to_parquet(case / "truth.parquet")


def worker_seconds() -> pd.Series:
    """The processor time of each Ray worker on this machine."""
    found = {}
    for one in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            found |= {one.pid: sum(one.cpu_times()[:2])} if one.name().startswith("ray::") else {}
    return pd.Series(found, dtype=float)


def process_figures(pid: int) -> dict[str, int]:
    """A process's own memory in kB, without what it shares with Ray's store, and the bytes that it has read."""
    lines = [line for file in ("status", "io") for line in Path(f"/proc/{pid}/{file}").read_text().splitlines()]
    return {
        name: int(value.split()[0]) for name, _, value in (line.partition(":") for line in lines) if name in FIGURES
    }


def audit(case: Path, checkout: Path | None = None, *, resume: bool = False) -> dict[str, object]:
    if not resume:
        shutil.rmtree(case / "run", ignore_errors=True)
    os.sync()
    command = [sys.executable, "-P", "-m", "ladder_ray", "audit", case / "data", "--out", case / "run"]
    command += ["--set", f"model.checkpoint={case / 'head.safetensors'}"]
    variables = os.environ | ({"PYTHONPATH": os.fspath(checkout.resolve())} if checkout else {})
    start, peaks, spent, busy = time.monotonic(), dict.fromkeys(FIGURES, 0), worker_seconds(), []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables) as driver:
        while driver.poll() is None:
            peaks |= {name: max(peaks[name], value) for name, value in process_figures(driver.pid).items()}
            time.sleep(PAUSE)
            before, spent = spent, worker_seconds()
            busy.append((spent - before > PAUSE / 10).sum())
    if driver.returncode:
        sys.exit(driver.returncode)
    seconds = round(time.monotonic() - start)
    if resume:
        return {"A resume, seconds": seconds, "A resume's driver reads, GB": f"{peaks['rchar'] / 1e9:.2f}"}
    return {
        "Seconds": seconds,
        "Serial, %": f"{100 * np.mean(np.array(busy) < 2):.1f}",
        "The driver's own memory at its peak, GB": f"{peaks['RssAnon'] * 1024 / 1e9:.2f}",
    }


def score(case: Path) -> dict[str, object]:
    truth, findings = pd.read_parquet(case / "truth.parquet"), json.loads((case / "run/findings.json").read_text())
    said = pd.read_parquet(case / "run/predictions.parquet").astype({"id": int}).set_index("id")
    right, test = said[["original", "repaired"]].eq(said.label, axis=0), said.split == "test"
    members = pd.read_parquet(case / "run/members.parquet").astype({"id": int}).groupby("slice").id
    planted = {str(label): set(rows.index) for label, rows in truth[truth.inside].groupby("label")}
    overlaps, others = dict.fromkeys(planted, 0.0), []
    for one in (one for one in findings["slices"] if one["status"] == "confirmed"):
        found, meant = set(members.get_group(one["id"])), planted.get(one["class"], set())
        if (jaccard := len(found & meant) / len(found | meant)) >= 0.5:
            overlaps[one["class"]] = max(overlaps[one["class"]], jaccard)
        else:
            others.append((one["interval"], one["test"]["original"]))
    matched = [jaccard for jaccard in overlaps.values() if jaccard]
    return {
        "Error inside the planted slices and outside, %": ", ".join(
            f"{100 - 100 * right.original[side].mean():.1f}" for side in (truth.inside, ~truth.inside)
        ),
        "Planted slices confirmed": f"{len(matched)} of {len(planted)}",
        "Their least Jaccard": f"{min(matched, default=0):.2f}",
        "Other slices confirmed": len(others),
        "Of those, holding on test": sum(test["interval"][0] <= val[1] for val, test in others),
        "Repair": findings["repair"]["method"],
        **{
            f"Test accuracy {where}, %": " → ".join(f"{100 * one:.1f}" for one in right[rows].mean())
            for where, rows in (("inside", test & truth.inside), ("overall", test))
        },
        "Report, MB": f"{(case / 'run/report.html').stat().st_size / 1e6:.1f}",
        "Stages, seconds": ", ".join(f"{name} {taken:.0f}" for name, taken in findings["seconds"].items()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name, default in (("rows", 1_281_167), ("classes", 1000), ("width", 2048), ("distance", 22), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--resume", action="store_true", help="run each audit a second time, too")
    arguments, columns = parser.parse_args(), {}
    for rows in (arguments.rows // 10, arguments.rows):
        shape = (rows, arguments.classes, arguments.width, arguments.distance, arguments.seed)
        case = arguments.folder / "-".join(map(str, shape))
        if not (case / "truth.parquet").exists():
            build(case, *shape)
        columns[f"{rows:,} rows"] = audit(case) | score(case)
        if arguments.resume:
            columns[f"{rows:,} rows"] |= audit(case, resume=True)
        print(f"{rows:,} rows", columns[f"{rows:,} rows"], file=sys.stderr)
    if arguments.against:
        shutil.rmtree(case / "ours", ignore_errors=True)
        (case / "run").rename(case / "ours")
        columns["The other checkout"] = audit(case, arguments.against) | score(case)
    print(markdown(pd.DataFrame(columns).fillna("").reset_index(names="")))


if __name__ == "__main__":
    main()
