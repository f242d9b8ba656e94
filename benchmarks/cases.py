"""What the default audit finds and repairs, scored against true groups.

    python benchmarks/cases.py RUNS CASE...

Each CASE is a folder with `metadata.csv`, `model/` and `truth.csv`. Its run is kept in RUNS, under its name.
"""

import argparse
from pathlib import Path

import ladder_ray


def row(case: Path, runs: Path) -> list[str]:
    run = ladder_ray.audit(case, model=case / "model", out=runs / case.name)
    scored = ladder_ray.evaluate(run, truth=case / "truth.csv")
    before, after = scored.original, scored.repaired
    named = [one.name for one in run.findings.with_status("confirmed") if one.name_verified and not one.overlaps]
    return [
        case.name,
        run.findings.repair.method,
        f"{100 * before.worst_group:.1f} → {100 * after.worst_group:.1f}",
        f"{100 * before.mean:.1f} → {100 * after.mean:.1f}",
        *("n/a" if figure is None else f"{figure:.2f}" for figure in (scored.precision_at_10, scored.acc_gap)),
        "; ".join(named) or "none",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    arguments = parser.parse_args()
    header = ["Case", "Repair", "Worst group", "Mean", "Precision@10", "AccGap", "Confirmed and named"]
    for cells in (header, ["---"] * len(header), *(row(case, arguments.runs) for case in arguments.cases)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
