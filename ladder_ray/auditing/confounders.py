"""Stage: find the marks, devices and sites that give a class away, from the pixels and the headers of val."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ladder_ray.auditing.records import Model, Survey, TaskData
from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import some
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import FEW_CLASSES, random_stream
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.core.views import Viewed
from ladder_ray.data.headers import header_values
from ladder_ray.data.images import fetch
from ladder_ray.data.table import Table
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.discover.sources.confounders.confounder import Confounder, confounders_of
from ladder_ray.discover.sources.confounders.groups import (
    FEWEST_TO_SEARCH,
    SAMPLE,
    Searched,
    can_search,
    find_groups,
    has_groups_enough,
)
from ladder_ray.engine.donors import read_donors
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer, seeing_as
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.findings import Skipped
from ladder_ray.run.stages import Stage

REVISION = 2  # raise it when the same images would give other confounders
_SHARE_OF_THE_RATE = 0.02  # a confounder is far beyond chance, so its test need take next to nothing from the others


def find_confounders(
    runtime: Runtime, features: FeatureSet, model: Model, tasks: Sequence[TaskData], settings: Settings
) -> tuple[list[Survey], dict[str, Floats]]:
    """Each task's survey, and the confounders' scores for every image."""
    backbone, table = model.classifier.backbone, features.table
    if not (backbone and settings.confounders.enabled and settings.discover.finder == "ladder"):
        return [Survey()] * len(tasks), {}
    rng = random_stream(settings.seed, "confounders")
    # The table's order is random, so the tasks' samples share most of their images.
    samples = [_sample(data.features) for data in tasks]
    searched = np.unique(np.concatenate([data.rows[rows] for data, rows in zip(tasks, samples, strict=True)]))
    images = TableScorer(runtime, table, None)
    viewed = cache(lambda: Viewed.of(images.appearance(searched, backbone.preprocessing)))

    def survey(data: TaskData, rows: Ints) -> Survey:
        own, what = data.features.table, "The search for marks and devices"
        if data.task.name:
            what += f" for {data.task.name}"
        if not can_search(own.labels[data.features.val]):
            why = f"It needs two classes in val, and {FEWEST_TO_SEARCH} images of one."
            return Survey(untested=(Skipped(what=what, why=why),))
        labels, groups, held_out = own.labels[rows], own.groups_of(rows), np.isin(rows, data.halves.second)
        known = Searched(labels, data.features.predictions.labels[rows], groups, held_out)
        rate = settings.confirm.false_discovery_rate * _SHARE_OF_THE_RATE

        def search() -> tuple[Confounder, ...]:
            its = viewed().take(np.searchsorted(searched, data.rows[rows]))
            found = find_groups(its, known, rate, deepcopy(rng))
            confounders = confounders_of(found, its.appearance, labels, _Files(own, rows, backbone.preprocessing))
            return tuple(
                replace(new, scorer=seeing_as(new.scorer, backbone.preprocessing), key=digest(key, place))
                for place, new in enumerate(confounders)
            )

        seen = (repr(backbone.preprocessing), runtime.speed.gpu_decoding, own.decoding.key, own.fingerprints[rows])
        answers = known.answers if known.has_many_classes else None
        key = digest(seen, labels, answers, groups, held_out, rate, settings.seed, REVISION, repr(THRESHOLDS))
        found = Stage(runtime.out.stages, "confounders", tuple[Confounder, ...], key).load_or(search)
        untested = list(_unsearched(data))
        if groups is not None and not found and not has_groups_enough(labels[held_out], groups[held_out], rate):
            why = "Val has too few groups, such as patients, for even a perfect one to pass its test."
            untested.append(Skipped(what=what, why=why))
        return Survey(key if found else "", found, tuple(untested), backbone.preprocessing)

    with runtime.progress.stage("confounders", "Looking for marks and devices"):
        surveys = list(map(survey, tasks, samples))
        marks = [confounder.scorer for found in surveys for confounder in found.confounders]
        return surveys, images.mark_scores(marks, np.flatnonzero(features.shards.readable))


def _sample(features: FeatureSet) -> Ints:
    return features.val[uniform_sample(features.table.labels[features.val], SAMPLE, None)]


def _unsearched(data: TaskData) -> Iterator[Skipped]:
    table = data.features.table
    if table.decoding.channels == 4:
        yield Skipped(what="Marks that show only in the fourth channel", why="That search looks at the first three.")
    sizes = np.bincount(table.labels[data.features.val])
    small = [data.classes[label] for label in np.flatnonzero((sizes > 0) & (sizes < FEWEST_TO_SEARCH))]
    if small and np.count_nonzero(sizes) <= FEW_CLASSES:
        why = f"Too few images: that search needs {FEWEST_TO_SEARCH} of a class in val."
        yield Skipped(what=f"Marks and devices that give away {some(small)}", why=why)


@dataclass(frozen=True)
class _Files:
    table: Table
    rows: Ints
    preprocessing: Preprocessing

    def donors(self, order: Ints, members: Bools, labels: Sequence[int]) -> Donors:
        return read_donors(self.table, self.rows[order], members, labels, self.preprocessing)

    def header(self, image: int) -> Mapping[str, str]:
        return header_values(fetch(self.table.root / self.table.paths[self.rows[image]]))
