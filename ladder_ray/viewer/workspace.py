"""Everything that one viewer has open: a run, output by output, any run that it is compared with, and the review."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from ladder_ray.core.arrays import Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.marks import AuditCauses, follow
from ladder_ray.data.cells import class_key
from ladder_ray.data.columns import id_key
from ladder_ray.data.images import UnreadableImageError, fetch, read_image
from ladder_ray.data.labels import ClassLookup
from ladder_ray.run.applied import applied_stage
from ladder_ray.run.command_results import Comparison
from ladder_ray.run.findings import Findings
from ladder_ray.run.marks import causes_stage, read_causes
from ladder_ray.run.review import ListedCorrection, ReviewFolder
from ladder_ray.run.runs import COLUMN, RunFolder
from ladder_ray.run.sheets import unescaped
from ladder_ray.run.state import stored_rows, stored_state
from ladder_ray.viewer.catalogue import Catalogue, Earlier
from ladder_ray.viewer.inspector import Commands, Inspector
from ladder_ray.viewer.selection import Selection
from ladder_ray.web.errors import RequestError

_SELECTIONS_KEPT, _FILES_TRIED = 8, 5


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    earlier: Mapping[str | None, Earlier]  # by output


@dataclass(frozen=True)
class _Audited:
    """The little that the viewer holds of the audit's state."""

    fingerprints: NDArray[np.bytes_]  # by the rows of images.parquet
    classes: tuple[tuple[str, ...], ...]  # of each output, with those that no image has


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
        self.decoding, self.stamp = self.run.decoding(), digest(self.findings)
        # The corrections that the run's labels hold, as keys of an id and a class. None if its release kept no record.
        rows = applied_stage(self.run).load() if self.findings.settings.data.corrections else []
        self.applied = (
            None if rows is None else {(id_key(unescaped(key)), class_key(unescaped(label))) for key, label in rows}
        )
        self._earlier_causes = lru_cache(lambda stamp: causes_stage(self.run, stamp).load())

    def may_have_corrected(self, image: str) -> bool:
        key = id_key(image)
        return self.applied is None or any(corrected == key for corrected, _ in self.applied)

    def follow(self, marks: Sequence[str]) -> list[str | None]:
        """The id that each marked cause has in this run, or None if it has gone."""
        return follow(marks, self._causes, self._earlier_causes) if marks else []

    @cached_property
    def _causes(self) -> AuditCauses:
        self.commands.unchanged()
        return read_causes(self.run, self.findings)

    @cached_property
    def audited(self) -> _Audited | None:
        """None if the run holds no state."""
        self.commands.unchanged()
        state, rows = stored_state(self.run), stored_rows(self.run)
        if state is None or rows is None:
            return None
        return _Audited(rows["fingerprint"].to_numpy().astype(bytes), tuple(task.classes for task in state.tasks))

    @cached_property
    def output_classes(self) -> list[Classes]:
        if self.findings.outputs:
            return [Classes(output.classes) for output in self.findings.outputs]
        if self.findings.absent_classes and self.audited:
            return [Classes(self.audited.classes[0])]
        return [self.output(None).classes]

    def unknown_ids(self, ids: Sequence[str]) -> set[str]:
        """Those that no image of the run has, however its path is spelt."""
        unknown = set(ids) - set(self._ids.filter(pc.is_in(self._ids, pa.array(ids, self._ids.type))).to_pylist())
        return {key for key in unknown if id_key(key) not in self.ids_by_key}

    @cached_property
    def ids_by_key(self) -> dict[str, str]:
        return {id_key(key): key for key in self._ids.to_pylist()}

    @cached_property
    def _ids(self) -> pa.ChunkedArray:
        return self.run.read_table("images")["id"]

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

    def corrections(self, listed: Sequence[ListedCorrection] | None = None) -> dict[str, str]:
        """Those of this output, by the run's own spelling of each id. Of two rows for one image, the first counts."""
        listed = self.workspace.review.listed_corrections() if listed is None else listed
        lookup, found = ClassLookup(self.classes), dict[str, str]()
        spelt = {} if self.catalogue.has_all([*{row.id for row in listed}]) else self.workspace.ids_by_key
        for row in listed:
            key = spelt.get(id_key(row.id)) if spelt else row.id
            if key and (label := lookup.find(row.label)) is not None:
                found.setdefault(key, self.classes.names[label])
        return found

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
        """Decoded as it was for the classifier. A file that has changed is refused, as the run says nothing of it."""
        if (file := self.catalogue.file(row)) is None:
            raise RequestError(404, "This run was audited from features, so it has no pictures.")
        try:
            content, audited = fetch(Location.of(file)), self.workspace.audited
            if audited and digest(content).encode() != audited.fingerprints[self.catalogue.places[row]]:
                raise RequestError(
                    409, f"{file} has changed since the audit, whose answers are for the old picture. Audit it again."
                )
            return read_image(Location.of(file), content, self.workspace.decoding)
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
        return f"The images have moved, changed or cannot be read, so only the figures are shown. {problem}"
