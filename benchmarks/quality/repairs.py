"""The repairs. Every head learns from the same val features, and its settings are chosen on val alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from benchmarks.quality.audited import Audited
from ladder_ray.auditing.repair.groups import Source, group_attributes
from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.core.config import load_settings
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import BaselineSettings, GroupedName, HeadSettings
from ladder_ray.core.splits import folds, random_stream
from ladder_ray.repairs.baselines.head import BaselineHead
from ladder_ray.repairs.baselines.methods import BASELINES
from ladder_ray.repairs.heads.adjusted import class_balanced
from ladder_ray.repairs.heads.balanced_sets import paper_ensemble
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.operating_point import at_the_same_operating_point
from ladder_ray.repairs.select import repair
from ladder_ray.repairs.training_set import FittedHead, TrainingSet

Option = tuple[HeadSettings, BaselineSettings]
Merit = Callable[[np.ndarray], float]  # of margins out of fold

DESCENTS = [
    HeadSettings(learning_rate=rate, weight_decay=decay)
    for rate, decay in ((1e-3, 1), (3e-3, 1), (1e-2, 1), (3e-2, 10))
]
# Beside each default.
KNOBS = {
    "group-dro": ("group_dro_step", (0.001, 0.1)),
    "cvar-dro": ("cvar_share", (0.05, 0.5)),
    "lff": ("lff_q", (0.3, 0.9)),
    "jtt": ("jtt_weight", (5, 50)),
    "lisa": ("lisa_alpha", (0.5, 8)),
    "mixup": ("mixup_alpha", (1, 4)),
    "irm": ("irm_penalty", (0.1, 10)),
    "mmd": ("mmd_penalty", (0.1, 10)),
    "focal": ("focal_gamma", (0.5, 5)),
    "cb-loss": ("cb_beta", (0.99, 0.999)),
    "ldam": ("ldam_margin", (0.5, 5)),
}


def accuracies(right: np.ndarray, labels: np.ndarray, attributes: np.ndarray) -> dict[str, float]:
    groups = pd.Series(100.0 * right).groupby([labels, attributes])
    return {
        "worst_group": groups.mean().min(),
        "worst_group_per_class": groups.mean().groupby(level=0).min().mean(),
        "mean": 100 * right.mean(),
        "smallest_group": groups.size().min(),
    }


def searched(
    method: str, attributes: np.ndarray, merit: Merit, halves: TrainingSet, fitter: Fitter, seed: int
) -> FittedHead:
    """The descent, and then the method's own setting."""
    held_out: dict[Option, np.ndarray] = {}

    def fit(option: Option, rows: np.ndarray) -> Heads:
        return BaselineHead(method, option[1], option[0].descent, seed, attributes).fit(fitter, rows)

    def best_with(options: Iterable[Option]) -> Option:
        held_out.update({option: halves.held_out(partial(fit, option)) for option in options})
        return max(held_out, key=lambda option: merit(held_out[option]))

    descent, _ = best_with(product(DESCENTS, [BaselineSettings()]))
    knob, values = KNOBS.get(method, ("", ()))
    best = best_with((descent, BaselineSettings(**{knob: value})) for value in values)
    return FittedHead(method, fit(best, halves.rows), held_out[best], "")


def adjusted_by(attributes: np.ndarray, halves: TrainingSet, fitter: Fitter) -> FittedHead:
    counts = pd.crosstab(attributes, fitter.labels).reindex(attributes).to_numpy() + 0.5
    offset = Offset(np.log(counts), np.eye(len(fitter.classes)))

    def fit(rows: np.ndarray) -> Heads:
        return fitter.heads(fitter.fit(rows, offset=offset))

    return FittedHead("adjusted", fit(halves.rows), halves.held_out(fit), "")


def repair_rows(audited: Audited) -> Iterator[dict[str, object]]:
    """Without true groups, settings are chosen by the measure that `auto` goes by; with them, by the worst groups."""
    stored, settings = audited.stored, audited.stored.settings
    extracted, seed, test = stored.task.features, settings.seed, stored.task.features.test

    def problem_for(method: str) -> Problem:
        chosen = load_settings(None, {"repair.method": method, "baseline.attributes": []}, settings)
        return Problem(
            stored.runtime, stored.data, stored.classifier, stored.models, stored.task, audited.discovery, chosen
        )

    default = problem_for("auto").training_set()
    by_ensemble = problem_for("paper-ensemble")  # like the baselines, it balances the classes
    rows, training = by_ensemble.rows, by_ensemble.training_set()
    halves = replace(training, folds=folds(training.labels, training.groups, 2, random_stream(seed, "benchmark")))
    fitter = training.fitter()
    slices = group_attributes(problem_for("dfr"), [Source(extracted, rows)])[0]
    true, features, labels = audited.attributes[rows], extracted.observed(test).features, extracted.table.labels[test]

    def row(method: str, groups: str, made: Heads | FittedHead) -> dict[str, object]:
        heads = made if isinstance(made, Heads) else at_the_same_operating_point(made, training).heads
        right = heads.answers(features)[0] == labels
        return {"method": method, "groups": groups, **accuracies(right, labels, audited.attributes[test])}

    def by_truth(held_out: np.ndarray) -> float:
        return accuracies(held_out > 0, training.labels, true)["worst_group_per_class"]

    yield row("the classifier", "no groups", training.original)
    yield row("auto", "found slices", repair("auto", default).heads)
    yield row("class-balanced retraining", "no groups", class_balanced(training, fitter))
    yield row("LADDER's ensemble", "found slices", paper_ensemble(training, fitter))
    for method, baseline in BASELINES.items():
        grouped = method in get_args(GroupedName)
        blind = searched(method, slices, training.judge.accuracy, halves, fitter, seed)
        yield row(baseline.title, "found slices" if grouped else "no groups", blind)
        if grouped:
            yield row(baseline.title, "true groups", searched(method, true, by_truth, halves, fitter, seed))
    yield row("the adjusted head", "true groups", adjusted_by(true, halves, fitter))
