"""A finished run, opened with its stored features and its images, for the commands that work from one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_keys
from ladder_ray.data.strings import Strings
from ladder_ray.data.table import Table
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.features import require_readable
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.report.pictures import Picture, pictures_of
from ladder_ray.run.findings import Cause, Findings
from ladder_ray.run.fingerprints import scan
from ladder_ray.run.runs import COLUMN, RunFolder
from ladder_ray.run.shards import Shards
from ladder_ray.run.state import RunState, TaskState, lost, read_state

_SAMPLE = 1000  # val images to embed, where the audit embedded none


def encoder_of(settings: Settings, progress: Progress) -> LazyEncoder | None:
    """A run's settings say which effort it had."""
    return LazyEncoder(settings.encoder, progress, light=settings.effort == "light") if settings.encoder.model else None


@dataclass(frozen=True)
class FinishedRun:
    """One task of it, if it has several."""

    folder: RunFolder
    findings: Findings
    state: RunState
    task: TaskState
    predictions: pd.DataFrame
    table: Table  # with the same rows. Its `rows` are their places in images.parquet
    runtime: Runtime
    encoder: LazyEncoder | None
    stored: Shards | None = None  # the classifier's features, if they are not those that the audit stored

    @classmethod
    def open(
        cls, folder: RunFolder, name: str | None, findings: Findings, runtime: Runtime, encoder: LazyEncoder | None
    ) -> Self:
        images = folder.read_table("images").to_pandas()
        state, stored = read_state(folder)
        (output,) = (task for task in state.tasks if task.name == name)
        answers = folder.read_table("predictions")
        frame = (answers if name is None else answers.filter(pc.field("output") == name)).to_pandas()
        images = images.iloc[rows := pd.Index(images.id).get_indexer(frame.id)]
        groups, names = pd.factorize(images.group) if "group" in images else (None, ())
        columns = {one.removeprefix(COLUMN): images[one] for one in images if one.startswith(COLUMN)}
        table = Table(
            root=Location.of(folder.resolve(state.root)),
            ids=Strings.of(frame.id),
            paths=Strings.of(stored["path"].combine_chunks()).take(rows),
            fingerprints=Strings.of(stored["fingerprint"].combine_chunks()).take(rows),
            labels=pd.Index(output.classes).get_indexer(frame.label),
            is_test=(frame.split == "test").to_numpy(),
            groups=groups,
            group_names=Strings.of(names),
            columns={
                key: one.to_numpy(float if pd.api.types.is_numeric_dtype(one) else object)
                for key, one in columns.items()
            },
            rows=rows,
            ranks=np.arange(len(rows)),
            copies=stored["copies"].to_numpy()[rows],
            decoding=state.decoding,
        )
        return cls(folder, findings, state, output, frame, table, runtime, encoder if state.backbone else None)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @property
    def head(self) -> Heads:
        if self.task.head is None:
            raise lost(self.folder, "the classifier's head")
        return self.task.head

    @property
    def audited_classes(self) -> Classes:
        """With all that the audit read labels by."""
        is_finding = self.task.index is not None or self.findings.threshold is not None
        return Classes(
            self.classes,
            self.state.aliases,
            finding=self.classes[1] if is_finding else None,
            outputs=self.state.output_names,
            output=self.task.index,
            among_others=self.task.name is not None,
        )

    @property
    def has_images(self) -> bool:
        return self.state.backbone is not None

    @cached_property
    def val(self) -> Ints:
        return np.flatnonzero(~self.table.is_test)

    @cached_property
    def sampled(self) -> Ints:
        """The val rows that the audit embedded. They favour its errors."""
        own = np.flatnonzero(np.isin(self.table.rows, self.state.sampled))
        return own if len(own) else self.drawn(self.val, _SAMPLE)

    def drawn(self, rows: Ints, count: int) -> Ints:
        """At most so many of these rows."""
        return np.sort(self.shuffled(rows)[:count])

    def shuffled(self, rows: Ints) -> Ints:
        """The order goes by the images, so another run of them has the same."""
        return rows[np.argsort(random_keys(self.table.fingerprints[rows], 0, "drawn"))]

    def features(self, *, repaired: bool = False) -> Shards:
        return self._whole(self._shards(self.task.repaired_features) if repaired else self._features)

    def val_features(self) -> Shards:
        return self._whole(self._features, self.val)

    @cached_property
    def _features(self) -> Shards:
        return self.stored or self._shards(self.state.features)

    def _shards(self, name: str) -> Shards:
        return Shards.found(self.folder.stages / name, self.table.fingerprints)

    def _whole(self, shards: Shards, rows: Ints | slice = slice(None)) -> Shards:
        if not shards.readable[rows].all():
            raise InputError(f"{self.folder.stages} has lost the classifier's features. Run the audit again.")
        return shards

    @cached_property
    def scorer(self) -> TableScorer:
        measured = None
        with suppress(InputError):  # the measures can be taken again
            measured = self.features()
        return TableScorer(self.runtime, self.table, self.encoder, measured, self.require_unchanged)

    def embeddings(self, rows: Ints) -> Floats:
        shards = self.scorer.embeddings(rows)
        require_readable("The encoder", self.table.paths[rows], shards, {})
        return shards.read("vector", np.arange(len(rows)))

    @property
    def encoder_reads(self) -> bool:
        """Whether there is an encoder, and nothing has shown that it cannot read these images."""
        return self.encoder is not None and (self.findings.reading is None or self.findings.reading.can_read)

    @property
    def phrase_bank(self) -> PhraseBank | None:
        """The built-in vocabulary, if the encoder can be trusted to read it in these images."""
        if self.encoder is None or self.encoder.record or not self.encoder_reads:
            return None
        return PhraseBank(self.classes, self.encoder.texts, vocabulary())

    def having(self, cause: Cause) -> Bools:
        return self._listed("causes", "cause", [cause.id])

    def members(self, *slices: str) -> Bools:
        return self._listed("members", "slice", slices)

    def kept_members(self, key: str) -> Bools:
        frame = self.folder.read_table("kept").to_pandas()
        return np.asarray(self.predictions.id.isin(frame.id[frame.kept == key]))

    def weak(self, cause: Cause) -> Bools:
        confirmed = self.findings.with_status("confirmed")
        return self.members(*(one.id for one in confirmed if one.id in cause.slices and not one.overlaps))

    def first_causes(self, most: int) -> tuple[list[Cause], Bools]:
        """The first causes that have weak images, and which rows those are. -> k causes, (n, k)"""
        causes = [one for one in self.findings.causes if one.val.inside.size][:most]
        return causes, np.reshape([*map(self.weak, causes)], (len(causes), len(self.table))).T.astype(bool)

    def pictures(self, ids: Sequence[str]) -> list[Picture]:
        rows = pd.Index(self.predictions.id).get_indexer(ids)
        answers = self.predictions.iloc[rows]
        return list(pictures_of(self.table, rows, answers.label, answers.original))

    def on(self, table: Table) -> TableScorer:
        """For other images."""
        return TableScorer(self.runtime, table, self.encoder)

    @cached_property
    def _tables(self) -> dict[str, pd.DataFrame]:
        return {name: self.folder.read_table(name).to_pandas() for name in ("causes", "members")}

    def _listed(self, table: str, column: str, ids: list[str] | tuple[str, ...]) -> Bools:
        frame = self._tables[table]
        return np.asarray(self.predictions.id.isin(frame.id[frame[column].isin(ids)]))

    def require_unchanged(self, rows: Ints) -> None:
        """Or another image's vector would be stored under this one's fingerprint."""
        root, paths = self.table.root, self.table.paths[rows].tolist()
        if gone := [path for path, entry in zip(paths, root.infos(paths), strict=True) if not entry.is_file]:
            raise InputError(
                f"{len(gone):,} images of {self.folder.root} are no longer under {root}, such as {some(gone, 2)}. "
                "Put them back, or run the audit again with their new place."
            )
        now = np.array([one.fingerprint for one in scan(root, paths, self.runtime.out.stages, serial_map)], object)
        if changed := self.table.paths[rows[now != self.table.fingerprints[rows]]].tolist():
            raise InputError(f"{some(changed, 2)} changed after the audit in {self.folder.root}. Run it again.")
