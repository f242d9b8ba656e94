"""Every repair and every slice finder on the same features, scored against true groups.

    python -m benchmarks.quality RUNS CASE... [--config FILE] [--parts repairs finders language]

A CASE is a folder with `metadata.csv`, `model/` and `truth.csv`, which is audited at three seeds.
NAME=FOLDER,FOLDER,... is one case in several draws, each audited once. RUNS keeps the runs and each one's figures, so
the command can carry on; delete the `*.csv` there to measure again. It writes `quality.md`, and all to `quality.csv`.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import pandas as pd

from benchmarks.quality.audited import Audited
from benchmarks.quality.finders import finder_rows
from benchmarks.quality.language import language_rows
from benchmarks.quality.repairs import repair_rows
from benchmarks.quality.tables import tables

PARTS = {"repairs": repair_rows, "finders": finder_rows, "language": language_rows}
SEEDS = (0, 1, 2)


def draws_of(case: str) -> tuple[str, list[tuple[Path, int]]]:
    if Path(case).is_dir() or "=" not in case:
        return Path(case).resolve().name, [(Path(case), seed) for seed in SEEDS]
    name, _, folders = case.partition("=")
    return name, [(Path(folder), 0) for folder in folders.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments, measured = parser.parse_args(), []
    cases = dict(map(draws_of, arguments.cases))
    if len(cases) < len(arguments.cases):
        parser.error("two cases have one name. Give them as NAME=FOLDER.")
    if lacking := [one for draws in cases.values() for one, _ in draws if not (one / "truth.csv").is_file()]:
        parser.error(f"{lacking[0]} has no truth.csv.")
    for name, draws in cases.items():
        for draw, (folder, seed) in enumerate(draws):
            audited = cache(partial(Audited.of, folder, arguments.runs / f"{name}-{draw}", arguments.config, seed))
            for part in arguments.parts:
                if not (file := arguments.runs / f"{name}-{draw}-{part}.csv").is_file():
                    pd.DataFrame(PARTS[part](audited())).to_csv(file, index=False)
                measured.append(pd.read_csv(file).assign(case=name, draw=draw, part=part))
    (figures := pd.concat(measured)).to_csv(arguments.runs / "quality.csv", index=False)
    (arguments.runs / "quality.md").write_text(page := "\n\n".join(tables(figures)) + "\n", encoding="utf-8")
    print(page)


main()
