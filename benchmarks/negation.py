"""How well Ladder tells what a clinical sentence affirms, on sentences that people have labelled.

    python benchmarks/negation.py FILE [--from-report N] [--errors]

FILE is laid out as NegEx's test kit is: tab-separated, with a report's number, a concept, a sentence in which that
concept is in capitals, and "Affirmed" or "Negated".
"""

import argparse

import pandas as pd

from ladder_ray.data.negation import affirmed


def is_affirmed(concept: str, sentence: str) -> bool:
    return any(" ".join(concept.upper().split()).strip(" ,.:") in part for part in affirmed(sentence))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--from-report", type=int, default=0)
    parser.add_argument("--errors", action="store_true")
    arguments = parser.parse_args()
    rows = pd.read_csv(arguments.file, sep="\t", header=0, names=["report", "concept", "sentence", "label"])
    rows = rows[rows.report >= arguments.from_report]
    rows = rows.assign(read=list(map(is_affirmed, rows.concept, rows.sentence)))
    print(pd.crosstab(rows.label, rows.read.map({True: "read as there", False: "not read as there"})))
    for row in rows[rows.read != (rows.label == "Affirmed")].itertuples() if arguments.errors else ():
        print(f"{row.label}: {' '.join(row.sentence.split())}")


if __name__ == "__main__":
    main()
