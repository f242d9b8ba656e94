"""How well subgroups match known subclasses, by setting and by surrogate.

    python benchmarks/subgroups.py COLUMN RUN...

Each RUN is a finished audit, all with the same surrogates, whose data folder has `truth.csv` with that COLUMN. Classes
are decomposed on val, as in the audit, and scored on all of val and test.

Detection success: in each class take the two least accurate groups of 15 images or more, label each by its commonest
subclass, and count how many of the two least accurate subclasses they name.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from stored import reopen

from ladder_ray.core.arrays import Ints
from ladder_ray.core.settings import SubgroupSettings
from ladder_ray.core.splits import random_stream
from ladder_ray.data.truth import read_truth
from ladder_ray.discover.sources.subgroups.decomposition import decompose
from ladder_ray.engine.feature_set import FeatureSet

_FEWEST = 15
Variant = tuple[str, str, str]  # surrogates, assignment, delta


def score(groups: Ints, images: pd.DataFrame) -> tuple[float, float, float]:
    """The number of groups, the adjusted Rand index, and detection success."""
    accuracy = images.right.groupby(groups).agg(["mean", "size"]).query("size >= @_FEWEST")["mean"]
    named = {images.subclass[groups == group].mode()[0] for group in accuracy.nsmallest(2).index}
    worst = set(images.right.groupby(images.subclass).mean().nsmallest(2).index)
    return len(set(groups)), adjusted_rand_score(images.subclass, groups), len(named & worst) / 2


def assign(features: FeatureSet, val: Ints, rows: Ints, settings: SubgroupSettings, seed: int) -> Ints:
    examples, observed = features.examples(val), features.observed(rows)
    parts = decompose(examples, features.head.logits(examples.observed.features), None, settings, seed)
    if parts.problem:
        return np.zeros(len(rows), int)
    return np.argmax(np.hstack([observed.features, *observed.surrogates]) @ parts.weight.T + parts.bias, axis=1)


def scores(run: str, column: str) -> Iterator[tuple[Variant, tuple[float, float, float]]]:
    audit = reopen(run)
    features = audit.task.features
    table, seed, usual = features.table, audit.settings.seed, SubgroupSettings()
    truth = read_truth(table.root / "truth.csv", list(table.ids), [column], audit.settings.data).iloc[:, 0]
    shards = dict(zip((name.rpartition("/")[2] for name in audit.models.surrogates), features.surrogates, strict=True))
    names, val = tuple(shards), features.val
    sets = dict.fromkeys([(), names[:1], names[1:], names])
    variants = [(chosen, usual) for chosen in sets] + [
        (names[:1], SubgroupSettings(assignment=assignment, delta=delta))
        for assignment, delta in product(("k-means", "cosine"), (0.01, 0.05, 0.1, 0.2))
    ]
    for label in np.unique(table.labels):
        rows = np.flatnonzero(features.shards.readable & (table.labels == label))
        right = features.head.logits(features.observed(rows).features).argmax(axis=1) == label
        images = pd.DataFrame({"subclass": truth[table.ids[rows]].to_numpy(), "right": right})
        for chosen, settings in dict.fromkeys(variants):
            seen = replace(features, surrogates=tuple(shards[name] for name in chosen))
            groups = assign(seen, np.intersect1d(val, rows), rows, settings, seed)
            yield (", ".join(chosen) or "none", settings.assignment, f"{settings.delta:.0%}"), score(groups, images)
            if (chosen, settings) == (names[:1], usual):
                yield ("", "random", ""), score(random_stream(seed, f"{run} {label}").permutation(groups), images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("column")
    parser.add_argument("runs", nargs="+")
    arguments = parser.parse_args()
    found = defaultdict(lambda: defaultdict(list))
    for run in arguments.runs:
        for variant, figures in scores(run, arguments.column):
            found[variant][run].append(figures)
    print(
        "| Surrogates | Assignment | Delta | Subgroups | Adjusted Rand index | Detection success, % |\n"
        + "|---" * 6
        + "|"
    )
    for variant, runs in found.items():
        counts, rand, success = np.array([np.mean(classes, axis=0) for classes in runs.values()]).T
        each = [", ".join(f"{one:.3f}" for one in rand), ", ".join(f"{100 * one:.1f}" for one in success)]
        print(f"| {' | '.join([*variant, f'{counts.mean():.1f}', *each])} |")


if __name__ == "__main__":
    main()
