"""Stage: find the marks, devices and sites that give a class away, from the pixels and the headers of val."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.auditing.records import Output, Survey
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_stream
from ladder_ray.data.headers import header_values
from ladder_ray.data.images import fetch
from ladder_ray.data.table import Table
from ladder_ray.discover.confounders.confounder import Confounder, confounders_of
from ladder_ray.discover.confounders.groups import SAMPLE, find_groups, has_groups_enough
from ladder_ray.discover.edits.changes import Donors
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.donors import read_donors
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.run.stages import Stage

_SHARE_OF_THE_RATE = 0.02  # a confounder is far beyond chance, so its test need take next to nothing from the others


def find_confounders(runtime: Runtime, output: Output, settings: Settings) -> tuple[Output, Survey]:
    """Give the features each confounder's scores too. The classifier's answers have no part in the search."""
    features, halves, classifier = output.features, output.halves, output.classifier
    if features.appearance is None:
        return output, Survey()
    table, val, rng = features.table, features.val, random_stream(settings.seed, "confounders")
    rows = val[uniform_sample(table.labels[val], SAMPLE, rng)]
    labels, groups, held_out = table.labels[rows], table.groups_of(rows), np.isin(rows, halves.second)
    rate = settings.confirm.false_discovery_rate * _SHARE_OF_THE_RATE

    def search() -> tuple[Confounder, ...]:
        images, files = features.appearance_of(rows), _Files(table, rows, classifier.network.preprocessing)
        return confounders_of(find_groups(images, labels, groups, held_out, rate, rng), images, labels, files)

    key = digest(features.appearance.key(rows), labels, groups, held_out, rate, settings.seed)
    with runtime.progress.stage("confounders", "Looking for marks and devices"):
        found = Stage(runtime.out.stages, "confounders", tuple[Confounder, ...], key).load_or(search)
        scored = features.with_confounders([one.detector for one in found])
    too_few = groups is not None and not found and not has_groups_enough(labels[held_out], groups[held_out], rate)
    return replace(output, features=scored), Survey(key if found else "", found, too_few)


@dataclass(frozen=True)
class _Files:
    table: Table
    rows: Ints
    preprocessing: Preprocessing

    def donors(self, order: Ints, members: Bools, label: int) -> Donors:
        return read_donors(self.table, self.rows[order], members, label, self.preprocessing)

    def header(self, image: int) -> Mapping[str, str]:
        return header_values(fetch(self.table.root / self.table.paths[self.rows[image]]))
