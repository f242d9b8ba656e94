"""Everything that one viewer has open: a run, output by output, any run that it is compared with, and the review."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from PIL import Image

from ladder_ray.core.arrays import Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.columns import id_key
from ladder_ray.data.images import UnreadableImageError, read_image
from ladder_ray.store.command_results import Comparison
from ladder_ray.store.findings import Findings
from ladder_ray.store.review import ReviewFolder
from ladder_ray.store.runs import COLUMN, RunFolder
from ladder_ray.web.errors import RequestError
from ladder_ray.web.viewer.catalogue import Catalogue, Earlier
from ladder_ray.web.viewer.inspector import Commands, Inspector
from ladder_ray.web.viewer.selection import Selection

_SELECTIONS_KEPT, _FILES_TRIED = 8, 5


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    earlier: Mapping[str | None, Earlier]  # by output


@dataclass
class Workspace:
    run: RunFolder
    findings: Findings
    review: ReviewFolder
    commands: Commands
    compared: Compared | None
    _outputs: dict[str | None, "OpenOutput"] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.decoding = self.run.decoding()

    def output(self, name: str | None) -> "OpenOutput":
        """Of a multi-label model, the first unless one is named."""
        names: list[str | None] = [one.name for one in self.findings.outputs] or [None]
        if (name := name or names[0]) not in names:
            raise RequestError(404, f'This run has no output "{name}". The link may be to another run.')
        with self._lock:
            if name not in self._outputs:
                self.commands.unchanged()
                self._outputs[name] = OpenOutput(self, name, self.findings.by_output()[names.index(name)])
            return self._outputs[name]


class OpenOutput:
    def __init__(self, workspace: Workspace, name: str | None, findings: Findings) -> None:
        self.workspace, self.name, self.findings = workspace, name, findings
        self.earlier = workspace.compared.earlier.get(name) if workspace.compared else None
        self.catalogue = Catalogue(workspace.run, name, findings, self.earlier)
        self.inspector = Inspector(workspace.run, name, findings, self.catalogue.places, workspace.commands)
        self.classes = Classes(self.catalogue.classes, among_others=name is not None)
        self._selected = lru_cache(_SELECTIONS_KEPT)(self._select)

    def corrections(self) -> dict[str, str]:
        """By the run's own spelling of each id."""
        listed = self.workspace.review.corrections(self.classes)
        known = {} if self.catalogue.has_all([*listed]) else self._ids_by_key
        return {known.get(id_key(key), key): label for key, label in listed.items()}

    @cached_property
    def _ids_by_key(self) -> dict[str, str]:
        return {id_key(one): one for one in self.catalogue.table(np.arange(len(self.catalogue)))["id"].to_pylist()}

    def rows(self, selection: Selection) -> Ints:
        return self._selected(selection, tuple(self.corrections()) if selection.corrected else ())

    def _select(self, selection: Selection, corrected: tuple[str, ...]) -> Ints:
        rows = self.catalogue.select(selection, corrected)
        if selection.phrase:
            return rows[np.argsort(-self.inspector.phrase_scores(selection.phrase)[rows], kind="stable")]
        return rows

    def exported(self, rows: Ints) -> pd.DataFrame:
        """With a column `corrected`, so that a reviewer can fill it in for `data.corrections`."""
        frame = self.catalogue.table(rows).to_pandas().drop(columns=[] if self.earlier else ["earlier"])
        files = frame.filepath.map(self.workspace.run.resolve, na_action="ignore")
        frame = frame.assign(filepath=files, corrected=frame.id.map(self.corrections()))
        return frame[sorted(frame, key=lambda name: name.startswith(COLUMN))]

    def image(self, row: int) -> Image.Image:
        """Decoded as it was for the classifier."""
        if (file := self.catalogue.file(row)) is None:
            raise RequestError(404, "This run was audited from features, so it has no pictures.")
        try:
            return read_image(Location.of(file), decoding=self.workspace.decoding)
        except (InputError, UnreadableImageError, OSError) as error:
            raise RequestError(404, str(error) if isinstance(error, InputError) else f"{file}: {error}") from error

    def why_no_pictures(self) -> str | None:
        """It tries a few files, since any one may be missing."""
        problem = None
        for row in np.linspace(0, len(self.catalogue) - 1, _FILES_TRIED, dtype=int).tolist():
            try:
                self.image(row)
                return None
            except RequestError as error:
                problem = str(error)
        if self.catalogue.file(0) is None:
            return problem
        return f"The images have moved or cannot be read, so only the figures are shown. {problem}"
