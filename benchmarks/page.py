"""Measure the tables of docs/benchmarks.md again, and write them into that page. Run it alone.

    python -m benchmarks.page FOLDER [TABLE...] --data DATA

FOLDER is that of `benchmarks.net`, with its cases built. DATA has the Parquet files of the cases' images. A table
stands after a comment such as `<!-- table: net -->`. The peers must be installed for `copies`.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/benchmarks.md"
CASES = (
    *("pets", "pets-balanced", "pets-fair", "shoes", "shoes-two", "shoes-two-tuned", "actions", "cifar", "cifar-even"),
    *("office", "skin", "fundus", "celeba", "trash", "tiny"),
)
WITH_COPIES = ("trash", "pets", "fundus", "skin", "office", "cifar100", "shoes")


def commands(folder: Path, data: Path) -> dict[str, list[object]]:
    """Python's arguments for each table."""
    sources = (data / f"{name}.parquet" for name in WITH_COPIES)
    return {
        "net": ["-m", "benchmarks.net", folder, *(f"{name}-0" for name in CASES), "--brief"],
        "copies": ["benchmarks/planted_copies.py", folder / "copies", *sources, "--peers"],
        "timing": ["benchmarks/timing.py", folder / "cases/pets-0"],
        "scale": ["benchmarks/scale.py", folder / "scale", "--resume"],
    }


def place_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- table: {name} -->\n\n)(\|.*\n)+")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    known = commands(arguments.folder.resolve(), arguments.data.resolve())
    if unknown := set(arguments.tables) - known.keys():
        parser.error(f"there is no table {min(unknown)}. Choose from {', '.join(known)}.")
    for name in arguments.tables or known:
        line = [sys.executable, *map(str, known[name])]
        print(printed := subprocess.run(line, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout)
        table, page = "".join(re.findall(r"^\|.*\n", printed, re.MULTILINE)), PAGE.read_text(encoding="utf-8")
        if not (table and (place := place_of(name).search(page))):
            sys.exit(f"{name} printed no table, or {PAGE} has no place for it.")
        PAGE.write_text(page[: place.start()] + table + page[place.end() :], encoding="utf-8")


if __name__ == "__main__":
    main()
