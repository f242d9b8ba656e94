"""The net: audit every case again from its cached features, and print one table of what was found and repaired.

    python -m benchmarks.net FOLDER [CASE...] [--builder ../shared/cases/build.py] [--set KEY=VALUE] [--stored]
                             [--brief]

A case is a folder in FOLDER/cases with `metadata.csv`, `model/` and `truth.csv`, and its run is in FOLDER/runs. With
`--builder`, the cases of that script that are missing are built first. A case's first audit runs the networks, and
later ones only search and repair again. With `--stored`, the runs are scored as they are. With `--brief`,
a case has one row.

A cause's match is the true attribute that correlates most with it, within the classes that it hurts. A worst group is
a class with every true attribute. All figures but the match are percentages on test.
"""

import argparse
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ladder_ray
from ladder_ray.core.config import parse_overrides
from ladder_ray.report.formatting import capital
from ladder_ray.report.verdict import verdict

# The stages whose keys hold no code. They are dropped, so that a change of method shows.
COMPUTED = ("confounders", "decompositions", "projection", "causes", "repair", "cost")
ALSO_TUNED = ("shoes-two",)


def build_missing(builder: Path, cases: Path) -> None:
    wanted = {f"{name}-0": [name] for name in runpy.run_path(str(builder))["CASES"]}
    wanted |= {f"{name}-tuned-0": [name, "--tuned"] for name in ALSO_TUNED}
    for folder, (name, *options) in wanted.items():
        if not (cases / folder / "truth.csv").exists():
            subprocess.run([sys.executable, builder, name, cases / folder, *options], check=True)


def audit_again(case: Path, out: Path, settings: dict[str, object]) -> ladder_ray.Run:
    for name in COMPUTED:
        for stage in out.glob(f"stages/{name}-*"):
            shutil.rmtree(stage)
    return ladder_ray.audit(case, model=case / "model", out=out, settings=settings, progress=False)


def best_match(having: pd.Series, truth: pd.DataFrame) -> str:
    """Of the values of the true attributes, the one that correlates most with `having`, within classes."""
    values = pd.get_dummies(truth.drop(columns=["label", "split"]), prefix_sep="=", dtype=float)
    values -= values.groupby(truth.label).transform("mean")
    centred = having - having.groupby(truth.label).transform("mean")
    lengths = np.linalg.norm(values, axis=0) * np.linalg.norm(centred)
    correlations = centred @ values / np.maximum(lengths, 1e-12)
    return f"{correlations.idxmax()} {correlations.max():.2f}"


def wrong(tally) -> str:
    return f"{100 - 100 * tally.accuracy:.0f} of {tally.size}" if tally.size else "none"


def cause_rows(run: ladder_ray.Run, truth: pd.DataFrame) -> Iterator[dict[str, str]]:
    members = run.causes()
    for cause in run.findings.causes:
        classes = [affected.name for affected in cause.classes]
        scope = truth[truth.label.isin(classes)] if classes else truth
        having = pd.Series(scope.index.isin(members.id[members.cause == cause.id]), scope.index, float)
        yield {
            "Cause": f"{cause.id} {cause.name}{' (shortcut)' if cause.shortcut else ''}",
            "Match": best_match(having, scope),
            "Wrong inside": wrong(cause.test.inside),
            "Outside": wrong(cause.test.outside),
        }


def repair_row(run: ladder_ray.Run, truth: pd.DataFrame) -> dict[str, str]:
    test = truth[truth.split == "test"]
    right = 100.0 * run.predictions().set_index("id").loc[test.index, ["original", "repaired"]].eq(test.label, axis=0)
    groups = right.groupby([test[column] for column in test.columns if column != "split"]).mean()
    figures = {"Accuracy": right.mean(), "Worst group": groups.min(), "By class": groups.groupby("label").min().mean()}
    changes = {title: f"{pair.original:.1f} → {pair.repaired:.1f}" for title, pair in figures.items()}
    return {"Repair": run.findings.repair.method, **changes}


def case_rows(case: Path, run: ladder_ray.Run) -> list[dict[str, str]]:
    truth = pd.read_csv(case / "truth.csv", index_col="file_name", dtype=str)
    truth = truth[truth.index.isin(run.predictions().id)]
    first, *others = list(cause_rows(run, truth)) or [{"Cause": "none"}]
    return [{"Case": case.name, **first, **repair_row(run, truth)}, *others]


def brief_row(case: Path, run: ladder_ray.Run) -> dict[str, str]:
    told = verdict(run.findings).rows
    first = {"Causes": str(len(run.findings.causes)), "The verdict's first row": capital(told[0].name) if told else ""}
    return case_rows(case, run)[0] | first | {"Case": f"`{case.name.removesuffix('-0')}`"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--builder", type=Path)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--stored", action="store_true")
    parser.add_argument("--brief", action="store_true")
    arguments = parser.parse_intermixed_args()
    cases, runs = arguments.folder / "cases", arguments.folder / "runs"
    if arguments.builder:
        build_missing(arguments.builder, cases)
    of_causes = ["Cause", "Match", "Wrong inside", "Outside"]
    if arguments.brief:
        of_causes = ["Causes", "The verdict's first row"]
    titles = ["Case", *of_causes, "Repair", "Accuracy", "Worst group", "By class"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in arguments.cases or sorted(truth.parent.name for truth in cases.glob("*/truth.csv")):
        if arguments.stored:
            run = ladder_ray.Run(runs / name)
        else:
            run = audit_again(cases / name, runs / name, parse_overrides(arguments.set))
        for row in [brief_row(cases / name, run)] if arguments.brief else case_rows(cases / name, run):
            print(f"| {' | '.join(row.get(title, '') for title in titles)} |", flush=True)


if __name__ == "__main__":
    main()
