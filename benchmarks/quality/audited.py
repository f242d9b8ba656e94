"""One draw of a case after its default audit, with the parts that the other methods start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

import ladder_ray
from benchmarks.stored import reopen
from ladder_ray.core.location import Location
from ladder_ray.data.truth import read_truth
from ladder_ray.pipeline.discovery import Discovery, discover
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs


@dataclass(frozen=True)
class Audited:
    run: ladder_ray.Run
    inputs: Inputs
    extracted: Extracted
    discovery: Discovery
    truth: pd.DataFrame  # each attribute, by id
    attributes: np.ndarray  # for each row of the table, a number for its true attributes together

    @classmethod
    def of(cls, case: Path, out: Path, config: Path | None, seed: int) -> Self:
        run = ladder_ray.audit(case, model=case / "model", out=out, config=config, settings={"seed": seed})
        inputs, extracted = reopen(run.path)
        with inputs.cluster:
            discovery = discover(inputs, extracted)
        ids = list(inputs.table.ids)
        truth = read_truth(Location.of(case / "truth.csv"), ids, (), inputs.settings.data)
        if len(truth) < len(ids):
            raise SystemExit(f"{case / 'truth.csv'} must hold every val and test image.")
        return cls(run, inputs, extracted, discovery, truth, truth.groupby(list(truth)).ngroup()[ids].to_numpy())
