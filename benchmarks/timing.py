"""Wall-clock time of the command, as a user meets it. Run it with nothing else running and the models downloaded.

    python benchmarks/timing.py CASE [--against CHECKOUT]

CASE is a folder with `metadata.csv` and a timm `model/`. It is audited with nothing cached, and again with only the
phrases cached. With `--against`, another checkout of Ladder then does the same. Otherwise the audits are set beside
two plain loops in fp32, which are timed without imports or loading. The second covers train too, as LADDER's code
does, and is scaled from its steady rate on a twentieth.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import plain
import timm
import torch

from ladder_ray.core.settings import EncoderSettings
from ladder_ray.engine.embedded import environment
from ladder_ray.models.encoder import EncoderSource


def command(status: int, *arguments: object) -> float:
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "ladder_ray", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} ended with {done.returncode}: {done.stderr}")
    return time.monotonic() - start


def short_commands(case: Path, table: pd.DataFrame, scratch: Path) -> None:
    """The slowest of three."""
    table.assign(label="?").to_csv(scratch / "labels.csv", index=False)
    audit, model = ("audit", "--out", scratch / "refused"), ("--model", case / "model")
    for title, status, arguments in (
        ("`ladder --help`", 0, ["--help"]),
        ("A refusal: an unknown setting", 2, [*audit, case, *model, "--set", "sed=1"]),
        ("A refusal: missing images", 2, [*audit, scratch / "labels.csv", *model]),
        ("A refusal: a missing model", 2, [*audit, case, "--model", scratch / "absent"]),
        ("A refusal: an unknown label", 2, [*audit, scratch / "labels.csv", *model, "--set", f"data.root={case}"]),
    ):
        print(f"| {title} | {max(command(status, *arguments) for _ in range(3)):.1f} | |", flush=True)


def audits(case: Path, scratch: Path, title: str) -> dict[str, float]:
    """Seconds, by what was cached. The last run stays in `scratch`."""
    found, run, cache = {}, scratch / "run", scratch / title
    for cached in ("nothing", "the phrases"):
        for folder in (run, *(one for one in cache.glob("*") if one.name != "texts")):
            shutil.rmtree(folder, ignore_errors=True)
        with environment({"LADDER_CACHE": str(cache)}):
            found[cached] = command(0, "audit", case, "--model", case / "model", "--out", run)
        stages = json.loads((run / "findings.json").read_text())["seconds"]
        notes = ", ".join(f"{name} {seconds:.0f}" for name, seconds in stages.items() if seconds >= 1)
        print(f"| {title}, with {cached} cached | {found[cached]:.0f} | {notes} |", flush=True)
    return found


def plain_loops(case: Path, table: pd.DataFrame) -> tuple[float, float]:
    """Seconds for the classifier over val and test, and for it and the encoder over all images."""
    model = timm.create_model(f"local-dir:{case / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    audited = [case / name for name in table.file_name[table.split != "train"]]
    workers = plain.best_workers(plain.Files(audited[: 15 * plain.BATCH], transform), model)
    one_pass = plain.loop(plain.Files(audited, transform), model, workers)[-1]
    encoder = EncoderSource(EncoderSettings(), light=True).build()
    crop, normalise = encoder.preprocessing.crop, encoder.preprocessing.normalise

    def both(batch: list[torch.Tensor]) -> object:
        return model(batch[0]), encoder.vectors(normalise(batch[1], encoder.device))

    some = plain.Files([case / name for name in table.file_name[::20]], lambda one: (transform(one), crop(one)))
    done = plain.loop(some, both, workers)
    return one_pass, (done[-1] - done[0]) * len(table) / (len(some) - plain.BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    case = arguments.case.resolve()
    print("| What | Seconds | Notes |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch, table = Path(folder), pd.read_csv(case / "metadata.csv")
        own = audits(case, scratch, "The audit")

        def ratios(seconds: float) -> str:
            return " and ".join(f"{one / seconds:.2f}" for one in own.values())

        if arguments.against:
            with environment({"PYTHONPATH": os.fspath(arguments.against.resolve())}):
                other = audits(case, scratch, "The other checkout")
            print("It takes", " and ".join(f"{other[key] / own[key]:.2f}" for key in own), "times as long.")
            return
        with environment({"LADDER_CACHE": str(scratch / "The audit")}):
            again = command(0, "audit", case, "--model", case / "model", "--out", scratch / "run")
            print(f"| The audit again | {again:.0f} | |")
            print(f"| `ladder probe` | {command(0, 'probe', scratch / 'run', 'a photo taken at night'):.0f} | |")
        short_commands(case, table, scratch)
        titles = ("The classifier over val and test", "It and the encoder over all images")
        for title, seconds in zip(titles, plain_loops(case, table), strict=True):
            print(f"| {title} | {seconds:.0f} | The audits take {ratios(seconds)} times this |")


if __name__ == "__main__":
    main()
