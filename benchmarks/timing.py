"""Wall-clock time of the command, as a user meets it. Run it with nothing else running and the models downloaded.

    python benchmarks/timing.py CASE

CASE is a folder with `metadata.csv` and `model/`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ladder_ray.core.hypotheses import directions
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.models.classifier import load_classifier
from ladder_ray.pipeline.tools import LazyEncoder


def timed(title: str, run: Path, *arguments: object) -> None:
    (run / "ray.log").unlink(missing_ok=True)
    start = time.monotonic()
    command = [sys.executable, "-m", "ladder_ray", *map(str, arguments), "--out", str(run)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, stages = time.monotonic() - start, json.loads((run / "findings.json").read_text())["seconds"]
    longest = ", ".join(f"{name} {taken:.0f}" for name, taken in stages.items() if taken >= 2)
    print(f"| {title} | {seconds:.0f} s | {'yes' if (run / 'ray.log').exists() else 'no'} | {longest} |", flush=True)


def cache_vocabulary(model: Path) -> None:
    phrases = [phrase for name in (None, *load_classifier(model).classes) for phrase in vocabulary(name)]
    directions(phrases, LazyEncoder(EncoderSettings(), lambda: True, Progress()).texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    case = parser.parse_args().case
    print("| Run | Time | Starts Ray | Stages, in seconds |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["LADDER_CACHE"] = str(scratch / "cache")
        timed("The first demo, with nothing cached", scratch / "demo", "demo")
        cache_vocabulary(case / "model")
        for title in ("An audit, with the vocabulary cached", "The same again"):
            timed(title, scratch / "audit", "audit", case, "--model", case / "model")


if __name__ == "__main__":
    main()
