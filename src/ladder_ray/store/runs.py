"""The run folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.location import Location
from ladder_ray.store.findings import FORMAT, Findings
from ladder_ray.store.formats import read_record

_MARKER = ".ladder-run"


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def stages(self) -> Location:
        return self.root / "stages"

    @property
    def bundle(self) -> Location:
        return self.root / "model"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def _findings(self) -> Location:
        return self.root / "findings.json"

    def check(self) -> None:
        """Refuse a place that holds anything but a run."""
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. Give --out a new folder, or a run.")
        if self.root.entries() and not (self.root / _MARKER).is_file():
            with suppress(InputError):  # a copy of a run may have lost the hidden marker
                self.read_findings()
                return
            raise InputError(f"{self.root} is not a run, and not empty. Give --out a new folder, or a run.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Mark the folder as a run, and on a disk keep other commands out of it."""
        self.check()
        with ExitStack() as stack:
            try:
                if not (self.root / _MARKER).is_file():
                    (self.root / _MARKER).write(b"This folder is a run of Ladder, which may replace what it holds.\n")
                self.stages.make_folder()
                if not self.root.scheme:
                    stack.enter_context(filelock.FileLock(Path(self.stages.path, "lock"), timeout=0))
            except filelock.Timeout as error:
                raise LadderError(f"Another command is working in {self.root}. Wait for it to end.") from error
            except OSError as error:
                raise InputError(f"{self.root} cannot be written: {first_line(error)}") from error
            yield

    def record(self, place: str) -> str:
        """A place inside the run is recorded relative to it, so that the run can be moved."""
        return "./" + place.removeprefix(f"{self.root}/") if place.startswith(f"{self.root}/") else place

    def resolve(self, recorded: str) -> str:
        return str(self.root / recorded) if recorded.startswith("./") else recorded

    def read_findings(self) -> Findings:
        if not self._findings.is_file():
            raise InputError(f"{self.root} is not a finished run: it has no findings.json. Run `ladder audit` first.")
        return read_record(self._findings, Findings, FORMAT)

    def write_findings(self, findings: Findings) -> None:
        self._findings.write(findings.model_dump_json(indent=2).encode() + b"\n")

    def read_table(self, name: str) -> pa.Table:
        file = self.root / f"{name}.parquet"
        try:
            return pq.read_table(file.path, filesystem=file.filesystem)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{file} is missing or damaged. Run the audit again to rewrite it.") from error

    def write_table(self, name: str, table: pa.Table) -> None:
        (self.root / f"{name}.parquet").write(parquet(table))


def parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())
