"""The run folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.store.findings import FORMAT, Findings
from ladder_ray.store.folders import OwnFolder
from ladder_ray.store.formats import read_record

COLUMN = "column."  # before a named column's own name, in images.parquet


class RunFolder(OwnFolder):
    kind = "run"

    @property
    def bundle(self) -> Location:
        return self.root / "model"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def shareable(self) -> Location:
        return self.root / "shareable.html"

    @property
    def classifier(self) -> Location:
        return self.root / "classifier"

    @property
    def _findings(self) -> Location:
        return self.root / "findings.json"

    @property
    def _unfinished(self) -> Location:
        return self.root / "unfinished"

    def _is_ours(self) -> bool:
        with suppress(InputError):  # a copy of a run may have lost the hidden marker
            return super()._is_ours() or bool(self.last_findings())
        return False

    def record(self, place: str) -> str:
        """A place inside a run on a disk is recorded relative to it, so that the run can be moved."""
        inside = not self.root.is_remote and place.startswith(f"{self.root}/")
        return "./" + place.removeprefix(f"{self.root}/") if inside else place

    def resolve(self, recorded: str) -> str:
        return str(self.root / recorded) if recorded.startswith("./") else recorded

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Unless the block ends well, the files may be of two audits, and readers are refused."""
        self._unfinished.write(b"Ladder is writing this run's results, or was stopped while it did.\n")
        yield
        self._unfinished.remove()

    def _require_whole(self) -> None:
        if self._unfinished.is_file():
            raise InputError(
                f"The results in {self.root} are half written. If the command has stopped, run it again to finish them."
            )

    def read_findings(self) -> Findings:
        self._require_whole()
        return self.last_findings()

    def last_findings(self) -> Findings:
        """Even if the other files have been replaced since: for a command that will write them all again."""
        if not self._findings.is_file():
            raise InputError(f"{self.root} is not a finished run: it has no findings.json. Run `ladder audit` first.")
        return read_record(self._findings, Findings, FORMAT)

    def write_findings(self, findings: Findings) -> None:
        self._findings.write(findings.model_dump_json(indent=2).encode() + b"\n")

    def read_table(self, name: str) -> pa.Table:
        self._require_whole()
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
