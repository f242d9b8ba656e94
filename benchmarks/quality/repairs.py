"""The repairs. Every head learns from the same val features, and its settings are chosen on val alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from benchmarks.quality.audited import Audited
from ladder_ray.core.config import load_settings
from ladder_ray.core.heads import Heads
from ladder_ray.core.protocols import Alone
from ladder_ray.core.settings import BaselineSettings, GroupedName, HeadSettings
from ladder_ray.core.splits import folds
from ladder_ray.pipeline.grouping import attributes_of
from ladder_ray.pipeline.repairing import rows_to_learn, training_of
from ladder_ray.repairs.adjusted import class_balanced
from ladder_ray.repairs.balanced_sets import ensemble
from ladder_ray.repairs.baseline_heads import BaselineHead
from ladder_ray.repairs.baselines import BASELINES
from ladder_ray.repairs.methods import repair
from ladder_ray.repairs.regression import Offset
from ladder_ray.repairs.softmax import Fitter
from ladder_ray.repairs.training import Training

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


def searched(method: str, attributes: np.ndarray, training: Training, fitter: Fitter, seed: int) -> Heads:
    """The descent and then the method's own setting, by each class's worst group on two folds."""
    halves = replace(training, folds=folds(training.labels, training.groups, 2, np.random.default_rng(seed)))
    merits: dict[tuple[HeadSettings, BaselineSettings], float] = {}

    def head(descent: HeadSettings, settings: BaselineSettings) -> BaselineHead:
        return BaselineHead(method, settings, descent.descent, seed, attributes)

    def best_of(options: Iterator[tuple[HeadSettings, BaselineSettings]]) -> tuple[HeadSettings, BaselineSettings]:
        for option in options:
            right = halves.held_out(lambda rows, option=option: head(*option).fit(fitter, rows)) > 0
            merits[option] = accuracies(right, training.labels, attributes)["worst_group_per_class"]
        return max(merits, key=merits.get)

    descent, _ = best_of(product(DESCENTS, [BaselineSettings()]))
    knob, values = KNOBS.get(method, ("", ()))
    return head(*best_of((descent, BaselineSettings(**{knob: value})) for value in values)).fit(fitter, training.rows)


def adjusted_by(attributes: np.ndarray, fitter: Fitter) -> Heads:
    counts = pd.crosstab(attributes, fitter.labels).reindex(attributes).to_numpy() + 0.5
    offset = Offset(np.log(counts), np.eye(len(fitter.classes)))
    return fitter.heads(fitter.fit(np.arange(len(attributes)), offset=offset))


def repair_rows(audited: Audited) -> Iterator[dict[str, object]]:
    inputs, extracted, discovery = audited.inputs, audited.extracted, audited.discovery
    rows = rows_to_learn(inputs, extracted, discovery, rng := inputs.rng("repair"))
    training, test, seed = training_of(inputs, extracted, discovery, rows, rng), extracted.test, inputs.settings.seed
    fitter = Fitter(training.features, training.labels, training.original, Alone())
    grouping = replace(inputs, settings=load_settings(None, {"repair.method": "dfr"}, inputs.settings))
    slices = attributes_of(grouping, [(extracted, rows)], discovery.findings)[0]
    true, features, labels = audited.attributes[rows], extracted.observed(test).features, inputs.table.labels[test]

    def row(method: str, groups: str, heads: Heads) -> dict[str, object]:
        right = heads.answers(features)[0] == labels
        return {"method": method, "groups": groups, **accuracies(right, labels, audited.attributes[test])}

    yield row("The classifier", "no groups", training.original)
    yield row("Ladder's auto", "found slices", repair("auto", training, Alone()).heads)
    yield row("LADDER's ensemble", "found slices", ensemble(training, fitter).heads)
    yield row("class-balanced retraining", "no groups", class_balanced(training, fitter).heads)
    for method, baseline in BASELINES.items():
        grouped = method in get_args(GroupedName)
        yield row(
            baseline.title, "found slices" if grouped else "no groups", searched(method, slices, training, fitter, seed)
        )
        if grouped:
            yield row(baseline.title, "true groups", searched(method, true, training, fitter, seed))
    yield row("The adjusted head", "true groups", adjusted_by(true, fitter))
