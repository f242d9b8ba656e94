"""The seconds that each command takes, as a user meets it. Run it alone, with the models downloaded.

    python benchmarks/timing.py CASE [--against CHECKOUT] [--only COMMAND...]

CASE is a folder with `metadata.csv`, `truth.csv` and a timm `model/`. It is audited with nothing cached, and then with
only the phrases cached. Every other command starts from a fresh copy of that run and its cache, and those that take new
images get 500 of train. From Python, the libraries have been imported already.

The plain loop does nothing but decode, classify or embed the images that the command has to. CHECKOUT is the
folder that holds another version's `ladder_ray`, whose command line is timed too. `viewer.py` and `serving.py` time
the servers.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import plain
import timm
import torch

import ladder_ray
import ladder_ray.auditing.audit
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.engine.embedded import environment
from ladder_ray.models.encoder import EncoderSource

NEW_IMAGES, SAMPLED = 500, 1000  # the second is about how many an audit embeds on a CPU


class Costs(NamedTuple):
    """Seconds for one image. The last two include its decoding."""

    decode: float
    classify: float
    embed: float


@dataclass(frozen=True)
class Job:
    command: str
    arguments: tuple[object, ...]
    options: Mapping[str, object] = field(default_factory=dict)
    least: float = 0  # seconds
    cached: str = "all"  # or "nothing", or "the phrases"

    @property
    def title(self) -> str:
        return f"`{self.command}`" if self.cached == "all" else f"`{self.command}`, with {self.cached} cached"

    def by_command_line(self) -> float | None:
        """None if this version of Ladder lacks the command or refuses it."""
        options = (f"--{name.replace('_', '-')}={value}" for name, value in self.options.items())
        line = [sys.executable, "-P", "-m", "ladder_ray", self.command, *map(str, self.arguments), *options]
        start = time.monotonic()
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            return None
        return time.monotonic() - start

    def by_python(self) -> float:
        start = time.monotonic()
        getattr(ladder_ray, self.command)(*self.arguments, **self.options)
        return time.monotonic() - start


def plain_costs(case: Path, names: pd.Series) -> Costs:
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    encoder = EncoderSource(EncoderSettings(), light=True).build()
    encoder.lower_precision()
    paths = [case / name for name in names[: 10 * plain.BATCH]]

    def cost(files: plain.Files, network: object) -> float:
        done = plain.loop(files, network, plain.best_workers(files, network))
        return (done[-1] - done[0]) / (len(files) - plain.BATCH)

    return Costs(
        cost(plain.Files(paths, lambda image: torch.zeros(1)), len),
        cost(plain.Files(paths, transform), model),
        cost(plain.Files(paths[: 4 * plain.BATCH], encoder.preprocessing.crop), encoder.embed_images),
    )


def jobs(case: Path, table: pd.DataFrame, costs: Costs, work: Path, images: Path) -> Iterator[Job]:
    run, audited = work / "run", int((table.split != "train").sum())
    sampled = min(SAMPLED, int((table.split == "val").sum()))
    for cached in ("nothing", "the phrases"):
        least = audited * costs.classify + sampled * costs.embed
        yield Job("audit", (case,), {"model": case / "model", "out": run}, least, cached)
    yield Job("repair", (run,), {"method": "refit"})
    yield Job("probe", (run, "a photo taken at night"))
    yield Job("errors", (run,), {"out": work / "errors.csv"})
    yield Job("evaluate", (run,), {"truth": case / "truth.csv"})
    yield Job("check", (run,), {"min_slice_accuracy": 0.001})
    yield Job("keep", (run, "c1"), {"out": work / "kept.yaml"})
    yield Job("compare", (run, work / "other"))
    yield Job("find", (run, images), {"like": "c1", "out": work / "found.csv"}, NEW_IMAGES * costs.classify)
    yield Job("watch", (run, images), {}, NEW_IMAGES * costs.classify)
    yield Job("stress", (run,))
    yield Job("labels", (run,), {"out": work / "labels.csv"}, (audited - sampled) * costs.embed)
    yield Job("copies", (run,), {"out": work / "copies.csv"}, len(table) * costs.decode)
    yield Job("export", (run,), {"out": work / "model.onnx"})
    yield Job("predict", (run, images), {"out": work / "answers.csv"}, NEW_IMAGES * costs.classify)


@contextmanager
def starting_from(audited: Path, work: Path, job: Job) -> Iterator[None]:
    """`audited` holds one version's run and cache. An audit leaves its own there."""
    shutil.rmtree(work, ignore_errors=True)
    wanted = {"nothing": [], "the phrases": ["cache/texts"], "all": ["cache", "run"]}[job.cached]
    for name in wanted:
        shutil.copytree(audited / name, work / name)
    if job.command == "compare":
        shutil.copytree(audited / "run", work / "other")
    with environment({"LADDER_CACHE": str(work / "cache")}):
        yield
    if job.cached == "nothing" and not audited.exists():
        work.rename(audited)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", metavar="COMMAND")
    arguments = parser.parse_args()
    case = arguments.case.resolve()
    table = pd.read_csv(case / "metadata.csv")
    costs = plain_costs(case, table.file_name)
    print(f"A plain pass of the classifier takes {(table.split != 'train').sum() * costs.classify:.1f} seconds.\n")
    titles = ["Command", "Command line", "Python", "A plain loop"]
    if arguments.against:
        titles.append("The other version")
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    with tempfile.TemporaryDirectory() as folder:
        scratch, work = Path(folder), Path(folder, "work")
        (images := scratch / "images").mkdir()
        for place, name in enumerate(table.file_name[table.split == "train"].sample(NEW_IMAGES, random_state=0)):
            shutil.copy(case / name, images / f"{place}{Path(name).suffix}")
        for job in jobs(case, table, costs, work, images):
            if arguments.only and job.command not in arguments.only and job.cached != "nothing":
                continue
            with starting_from(scratch / "ours", work, job):
                seconds = [job.by_command_line()]
            with starting_from(scratch / "ours", work, job):
                seconds += [job.by_python(), job.least]
            if arguments.against:
                other = {"PYTHONPATH": os.fspath(arguments.against.resolve())}
                with environment(other), starting_from(scratch / "theirs", work, job):
                    seconds.append(job.by_command_line())
            print(f"| {job.title} | {' | '.join(f'{taken:.1f}' if taken else '' for taken in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
