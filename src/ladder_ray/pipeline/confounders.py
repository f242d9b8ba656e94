"""Stage: find the marks, devices and sites that give a class away, from the pixels and the headers of val."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ladder_ray.core.appearance import Appearance
from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.data.headers import header_values
from ladder_ray.data.images import fetch
from ladder_ray.data.table import Table
from ladder_ray.discover.confounders.confounder import Confounder, described
from ladder_ray.discover.confounders.groups import SAMPLE, Detector, find_groups
from ladder_ray.discover.edits.fitting import Sides, fit_edit
from ladder_ray.discover.sampling import ValSplit, uniform_sample
from ladder_ray.engine.donors import read_donors
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.classifier import Classifier
from ladder_ray.pipeline.records import Survey
from ladder_ray.store.stages import Stage

_SHARE_OF_THE_RATE = 0.02  # a confounder is far beyond chance, so its test need take next to nothing from the others


def find_confounders(
    runtime: Runtime, features: ImageFeatures, halves: ValSplit, classifier: Classifier, settings: Settings
) -> tuple[ImageFeatures, Survey]:
    """Return the features with each confounder's scores too. The classifier's answers have no part in the search."""
    if features.appearance is None:
        return features, Survey()
    table, val, rng = features.table, features.val, random_stream(settings.seed, "confounders")
    rows = val[uniform_sample(table.labels[val], SAMPLE, rng)]
    labels, groups, held_out = table.labels[rows], table.groups_of(rows), np.isin(rows, halves.second)
    rate = settings.confirm.false_discovery_rate * _SHARE_OF_THE_RATE

    def search() -> Iterator[Confounder]:
        images = features.appearance_of(rows)
        for place, group in enumerate(find_groups(images, labels, groups, held_out, rate, rng)):
            sides, edit = Sides(images, group.scores > 0, labels), None
            if group.in_pixels:
                # A donor has to be on its side beyond doubt, and the images at a side's edge are the doubtful ones.
                doubtful = np.abs(group.scores) < np.median(np.abs(group.scores)) / 2
                order = np.argsort(doubtful, kind="stable")
                donors = read_donors(
                    table, rows[order], sides.members[order], group.label, classifier.network.preprocessing
                )
                edit = fit_edit(sides, donors, group.in_pixels.scores)
            yield described(place, group, sides, edit, partial(_header_value, table, rows, images, group.detector))

    key = digest(features.appearance.key(rows), labels, groups, held_out, rate, settings.seed)
    with runtime.progress.stage("confounders", "Looking for marks and devices"):
        found = Stage(runtime.out.stages, "confounders", tuple[Confounder, ...], key).load_or(lambda: (*search(),))
        return features.with_confounders([one.detector for one in found]), Survey(key if found else "", found)


def _header_value(table: Table, rows: Ints, images: Appearance, detector: Detector, field: str) -> str:
    row = rows[np.argmax(images.headers[:, detector.columns[0]] == detector.code)]
    return header_values(fetch(table.root / table.paths[row])).get(field, "")
