"""The table that `ladder errors` and `ladder labels` hand to a reviewer, and that an audit reads back."""

import pandas as pd

from ladder_ray.commands.arguments import Place, locations
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.run.findings import Findings
from ladder_ray.run.out_files import check_out
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.sheets import write_sheet


class ReviewFile:
    def __init__(self, out: Place | None, run: RunFolder, findings: Findings, settings: Settings) -> None:
        """It is refused now, before any work, if it would replace an input or a reviewer's own corrections."""
        self._file = None if out is None else Location.of(out)
        self._inputs = locations(run.resolve(findings.data), settings.corpus.file, settings.data.corrections)
        if self._file:
            check_out(self._file, self._inputs)

    def written(self, listed: pd.DataFrame) -> pd.DataFrame:
        if self._file:
            write_sheet(listed, self._file, self._inputs)
        return listed
