"""The run folder."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ladder_ray.core.decoding import Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.user_key import keyed_hashes
from ladder_ray.run import migrate
from ladder_ray.run.findings import Findings
from ladder_ray.run.folders import UNFINISHED, OwnFolder
from ladder_ray.run.formats import BUNDLE_FORMAT, RUN_FORMAT, read_decoding, read_record, refuse_newer
from ladder_ray.run.manifest import UNCHECKED, checksum
from ladder_ray.run.provenance import claims, named_places, store_options

COLUMN = "column."  # before a named column's own name, in images.parquet
FINDINGS, REPORT, SHAREABLE = "findings.json", "report.html", "shareable.html"
BUNDLE, CLASSIFIER = "model", "classifier"  # folders
_TABLES = tuple(f"{name}.parquet" for name in ("predictions", "members", "images", "causes", "kept"))
_REWRITE = "Run the audit again to rewrite it."


@dataclass(frozen=True)
class RunFolder(OwnFolder):
    kind = "run"
    results = (FINDINGS, REPORT, SHAREABLE, *_TABLES, f"{BUNDLE}/bundle.json")
    # Keys of `named_places` that this user did not name. They must lead to what the run has already read.
    unchanged: frozenset[str] = frozenset()

    @property
    def bundle(self) -> Location:
        return self.root / BUNDLE

    @property
    def report(self) -> Location:
        return self.root / REPORT

    @property
    def shareable(self) -> Location:
        return self.root / SHAREABLE

    @property
    def classifier(self) -> Location:
        return self.root / CLASSIFIER

    def decoding(self) -> Decoding:
        """How the audit turned its files into pixels, which its bundle records."""
        return read_decoding(self.bundle / "bundle.json")

    def check(self) -> None:
        refuse_newer(self.root / FINDINGS, RUN_FORMAT)
        refuse_newer(self.bundle / "bundle.json", BUNDLE_FORMAT)
        super().check()

    def record(self, place: str) -> str:
        """A place inside a run on a disk is recorded relative to it, so that the run can be moved."""
        inside = not self.root.is_remote and place.startswith(f"{self.root}/")
        return "./" + place.removeprefix(f"{self.root}/") if inside else place

    def resolve(self, recorded: str) -> str:
        """Where a recorded place is now. One that has gone is looked for as if it had moved with the run."""
        if (store := store_options(recorded)) and not self._knows_store(store):
            raise InputError(
                f"{self.root} is not known to be your own run, and it names {recorded}, which would be sent your "
                "credentials. If you trust that server, set AWS_ENDPOINT_URL to it, or audit again with that URI."
            )
        if recorded.startswith("./"):
            return str(self.root / recorded)
        if self._moved_from and posixpath.isabs(recorded) and not Path(recorded).exists():
            moved = self.root / posixpath.relpath(recorded, self._moved_from)
            return str(moved) if moved.exists() else recorded
        return recorded

    def was_named(self, key: str, place: str) -> bool:
        """Whether this user gave the run that place, under that key of `named_places`."""
        return keyed_hashes([f"{key}={place}"])[0] in self._listed().named

    def _knows_store(self, options: str) -> bool:
        return options == store_options(str(self.root)) or options in self._named_stores

    @cached_property
    def _named_stores(self) -> set[str]:
        stores = map(store_options, named_places(self.last_findings()).values())
        return {options for options in stores if options and self.was_named("store", options)}

    def _named(self, files: Mapping[str, bytes]) -> tuple[str, ...]:
        if FINDINGS not in files:
            return self._listed().named
        return tuple(keyed_hashes(claims(Findings.model_validate_json(files[FINDINGS]))))

    @cached_property
    def _moved_from(self) -> str | None:
        origin = self._listed().origin
        return origin if origin and posixpath.isabs(origin) and origin != str(self.root) else None

    def read_findings(self) -> Findings:
        self._require_whole()
        findings = self.last_findings()
        self._verified(FINDINGS)
        return findings

    def last_findings(self) -> Findings:
        """Even if the other files have been replaced since: for a command that will write them all again."""
        if not (self.root / FINDINGS).is_file():
            raise InputError(f"{self.root} is not a finished run: it has no findings.json. Run `ladder audit` first.")
        self.refuse_links()
        return read_record(self.root / FINDINGS, Findings, RUN_FORMAT, migrate.findings)

    def read_table(self, name: str) -> pa.Table:
        self._require_whole()
        try:
            return pq.read_table(pa.BufferReader(self._verified(f"{name}.parquet")))
        except (OSError, pa.ArrowException) as error:
            if (absent := migrate.absent_table(name, self.root / FINDINGS)) is not None:
                return absent
            file = self.root / f"{name}.parquet"
            raise InputError(f"{file} is missing or damaged. {_REWRITE}") from error

    def _require_whole(self) -> None:
        if (self.root / UNFINISHED).is_file():
            raise InputError(
                f"The results in {self.root} are half written. If the command has stopped, run it again to finish them."
            )

    def _verified(self, name: str) -> bytes:
        file = self.root / name
        content = file.read()
        if self._listed().files.get(name, UNCHECKED) not in (UNCHECKED, checksum(name, content)):
            raise InputError(f"{file} is damaged: it is not the file that Ladder wrote. {_REWRITE}")
        return content


def parquet(parts: Iterable[pa.Table]) -> bytes:
    """One file of one or more parts, which are never all in memory together."""
    sink, parts = pa.BufferOutputStream(), iter(parts)
    first = next(parts)
    with pq.ParquetWriter(sink, first.schema, write_page_checksum=True) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
    return bytes(sink.getvalue())
