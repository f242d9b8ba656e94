"""One draw of a case after its default audit, with the parts that the other methods start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

import ladder_ray
from benchmarks.stored import StoredAudit, reopen
from ladder_ray.auditing.discover import discover
from ladder_ray.auditing.records import Discovery, Reading, Survey
from ladder_ray.auditing.shortcuts import weigh_evidence
from ladder_ray.auditing.tasks import numbered
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.truth import read_truth


def discovery_of(stored: StoredAudit, settings: Settings) -> Discovery:
    with stored.runtime.claimed():
        found = discover(stored.runtime, stored.task, Survey(), Reading(), stored.models, settings)
    return numbered([weigh_evidence(stored.task, found, stored.models, settings.seed)])[0]


@dataclass(frozen=True)
class Audited:
    run: ladder_ray.Run
    stored: StoredAudit
    discovery: Discovery
    truth: pd.DataFrame  # each attribute, by id
    attributes: np.ndarray  # for each row of the table, a number for its true attributes together

    @classmethod
    def of(cls, case: Path, out: Path, config: Path | None, seed: int) -> Self:
        run = ladder_ray.audit(case, model=case / "model", out=out, config=config, settings={"seed": seed})
        stored = reopen(run.path)
        ids, discovery = list(stored.task.features.table.ids), discovery_of(stored, stored.settings)
        truth = read_truth(Location.of(case / "truth.csv"), ids, (), stored.settings.data)
        if len(truth) < len(ids):
            raise SystemExit(f"{case / 'truth.csv'} must hold every val and test image.")
        return cls(run, stored, discovery, truth, truth.groupby(list(truth)).ngroup()[ids].to_numpy())
