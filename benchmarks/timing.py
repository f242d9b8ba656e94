"""Wall-clock time of the command, as a user meets it. Run it with nothing else running and the models downloaded.

    python benchmarks/timing.py CASE RUN

CASE is a folder with `metadata.csv` and a timm `model/`. A whole audit, from a cold start but with the vocabulary
cached, is set beside two plain loops in fp32, which are timed without imports or loading. The second covers train too,
as LADDER's code does, and is scaled from its steady rate on a tenth.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import plain
import timm
import torch

from ladder_ray.core.hypotheses import directions
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.engine.encoder import LazyEncoder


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("run", type=Path, help="a new folder for the audit")
    case, run = (path.resolve() for path in vars(parser.parse_args()).values())
    if run.exists():
        parser.error(f"{run} exists, and an audit would reuse its work")
    table, model = pd.read_csv(case / "metadata.csv"), timm.create_model(f"local-dir:{case / 'model'}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model.eval()))
    encoder = LazyEncoder(EncoderSettings(), Progress(), light=True)
    directions([one for name in (None, *table.label.unique()) for one in vocabulary(name)], encoder.texts)
    audited, loaded = [case / name for name in table.file_name[table.split != "train"]], encoder.load()
    preprocessing, workers = (
        loaded.preprocessing,
        plain.best_workers(plain.Files(audited[: 30 * plain.BATCH], transform), model),
    )
    tenth = plain.Files(
        [case / name for name in table.file_name[::10]], lambda one: (transform(one), preprocessing.crop(one))
    )

    def both(batch: list[torch.Tensor]) -> object:
        return model(batch[0]), loaded.vectors(preprocessing.normalise(batch[1], loaded.device))

    print("| What | Seconds | Notes |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        short_commands(case, table, Path(folder))
        one_pass = plain.loop(plain.Files(audited, transform), model, workers)[-1]
        audit = command(0, "audit", case, "--model", case / "model", "--out", run)
        stages = json.loads((run / "findings.json").read_text())["seconds"]
        done = plain.loop(tenth, both, workers)
        everything = (done[-1] - done[0]) * len(table) / (len(tenth) - plain.BATCH)
        print(f"| The audit | {audit:.0f} | {', '.join(f'{name} {n:.0f}' for name, n in stages.items() if n >= 2)} |")
        print(
            f"| The classifier over val and test | {one_pass:.0f} | The audit takes {audit / one_pass:.2f} times this |"
        )
        print(f"| It and the encoder over all images | {everything:.0f} | {everything / audit:.1f} times the audit |")
        print(f"| The audit again | {command(0, 'audit', case, '--model', case / 'model', '--out', run):.0f} | |")
        print(f"| `ladder probe` | {command(0, 'probe', run, 'a photo taken at night'):.0f} | |")


if __name__ == "__main__":
    main()
