"""One output's images as a table in DuckDB, which the viewer filters, sorts and counts.

No text of the user's is ever part of a query: classes and sets are numbers, columns are renamed, and values are bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ladder_ray.core.arrays import Ints, Texts
from ladder_ray.core.statistics import proportion
from ladder_ray.report.formatting import only_class, own_slices, weak_images
from ladder_ray.run.findings import Findings, Record, Tally
from ladder_ray.run.runs import COLUMN, RunFolder
from ladder_ray.viewer.selection import Selection
from ladder_ray.web.errors import RequestError

_MOST_VALUES, _MOST_IN_A_MATRIX = 200, 24  # of a column that are offered, and classes
_DUCKDB: dict[str, Any] = {"enable_external_access": False, "autoinstall_known_extensions": False}
_ANSWERS = ("label", "original", "repaired", "earlier")
_OUTCOMES = {
    "right": "original = label",
    "wrong": "original != label",
    "fixed": "original != label AND repaired = label",
    "broken": "original = label AND repaired != label",
    "better": "earlier != label AND original = label",
    "worse": "earlier = label AND original != label",
    "changed": "earlier != original",
}
_ORDERS = {"mixed": "turn", "surest": "confidence DESC, row", "doubtful": "confidence, row", "listed": "row"}


@dataclass(frozen=True)
class Earlier:
    """What a first run said of this run's images."""

    answers: Texts  # (rows,), in this run's spelling, and None where it lacks the image
    sets: Mapping[str, tuple[str, Ints]]  # by key, the name and the rows of each slice on which the two differ


class Column(Record):
    name: str
    values: tuple[str, ...] | None  # the commonest, unless it holds numbers


class Summary(Record):
    original: Tally
    # The repair learnt from val, so it is judged only on test.
    test: Tally
    repaired: Tally
    earlier: Tally
    shared: Tally  # this run, on the images that `earlier` counts


class Matrix(Record):
    classes: tuple[str, ...]
    counts: list[list[int]]  # by label, and then by answer
    left_out: int  # classes, of those that occur


class Catalogue:
    def __init__(self, run: RunFolder, output: str | None, findings: Findings, earlier: Earlier | None) -> None:
        self._run, self._output, self._database = run, output, duckdb.connect(config=_DUCKDB)
        said, files = self._read("predictions"), run.read_table("images")
        self.places: Ints = pc.index_in(said["id"], files["id"]).to_numpy()  # of the rows, in images.parquet
        self._listed = self._joined(said, files.take(self.places) if output else files, earlier)
        names = {name for one in _ANSWERS for name in pc.unique(self._listed[one]).drop_null().to_pylist()}
        self.classes = tuple(dict.fromkeys([*(one.name for one in findings.classes), *sorted(names)]))
        self._codes = {one: _codes(self._listed[one], self.classes) for one in _ANSWERS}
        self._is_test = np.asarray(pc.equal(said["split"], "test"))
        self._groups = _codes(files["group"].take(self.places)) if "group" in files.column_names else None
        self._own = [name for name in files.column_names if name.startswith(COLUMN)]
        self._load_images()
        self.sets, self._parts = self._load_sets(findings, earlier)
        self.columns = tuple(map(self._described, range(len(self._own))))

    def __len__(self) -> int:
        return len(self.places)

    def select(self, selection: Selection, corrected: Sequence[str]) -> Ints:
        """The rows of the selection, in its order. `corrected` are the ids that have a correction."""
        tests = list(self._tests(selection, corrected))
        where, values = " AND ".join(f"({test})" for test, _ in tests) or "true", [v for _, own in tests for v in own]
        if selection.order == "typical" and selection.within:
            scored = "SELECT row, max(score) AS score FROM members WHERE part IN (SELECT unnest(?)) GROUP BY row"
            query = f"SELECT row FROM ({scored}) JOIN images USING (row) WHERE {where} ORDER BY score DESC, row"
            return self._rows(query, [self._parts_of(selection.within[0]), *values])
        return self._rows(
            f"SELECT row FROM images WHERE {where} ORDER BY {_ORDERS.get(selection.order, 'turn')}", values
        )

    def summary(self, rows: Ints) -> Summary:
        rows = np.sort(rows)
        test, shared = rows[self._is_test[rows]], rows[self._codes["earlier"][rows] >= 0]

        def tally(model: str, some: Ints) -> Tally:
            right = self._codes[model][some] == self._codes["label"][some]
            return Tally.of(proportion(right, None if self._groups is None else self._groups[some]))

        return Summary(
            original=tally("original", rows),
            test=tally("original", test),
            repaired=tally("repaired", test),
            earlier=tally("earlier", shared),
            shared=tally("original", shared),
        )

    def matrix(self, rows: Ints) -> Matrix:
        """Of very many classes, it has those of the commonest confusions."""
        pairs = pd.DataFrame({one: self._codes[one][rows] for one in ("label", "original")}).value_counts()
        errors_first = sorted(pairs.index, key=lambda pair: pair[0] == pair[1])
        occurring = list(dict.fromkeys(one for pair in errors_first for one in pair))
        shown = sorted(occurring[:_MOST_IN_A_MATRIX])
        return Matrix(
            classes=tuple(self.classes[at] for at in shown),
            counts=[[pairs.get((label, answer), 0) for answer in shown] for label in shown],
            left_out=len(occurring) - len(shown),
        )

    def table(self, rows: Ints) -> pa.Table:
        """All that the run says of these rows."""
        return self._listed.take(rows)

    def file(self, row: int) -> str | None:
        if not 0 <= row < len(self):
            raise RequestError(404, f"The run has no image {row}.")
        recorded = self._listed["filepath"][row].as_py()
        return self._run.resolve(recorded) if recorded else None

    def row_of(self, key: str) -> int:
        if (row := pc.index(self._listed["id"], key).as_py()) < 0:
            raise RequestError(404, f'The run has no image "{key}".')
        return int(row)

    def has_all(self, keys: Sequence[str]) -> bool:
        return bool(pc.sum(pc.is_in(self._listed["id"], pa.array(keys, pa.string()))).as_py() == len(keys))

    def sets_of(self, row: int) -> list[str]:
        parts = self._parts_with(row)
        return [key for key, own in self._parts.items() if parts.intersection(own)]

    def attributes_of(self, row: int) -> list[str]:
        """The causes whose attribute an image has, even if it is not of the class that they are named for."""
        parts = self._parts_with(row)
        causes = {key.removeprefix("has:"): own[0] for key, own in self._parts.items() if key.startswith("has:")}
        return [cause for cause, part in causes.items() if part in parts or ~part in parts]

    def _parts_with(self, row: int) -> set[int]:
        return set(self._rows("SELECT part AS row FROM members WHERE row = ?", [row]).tolist())

    def _read(self, name: str) -> pa.Table:
        table = self._run.read_table(name)
        return table.filter(pc.field("output") == self._output) if self._output else table

    def _joined(self, said: pa.Table, files: pa.Table, earlier: Earlier | None) -> pa.Table:
        before = pa.array(earlier.answers, pa.string()) if earlier else pa.nulls(len(said), pa.string())
        columns = dict(zip([*files.column_names, *said.column_names], [*files.columns, *said.columns], strict=True))
        return pa.table({**columns, "earlier": before}).combine_chunks()

    def _load_images(self) -> None:
        listed, turns = self._listed, np.random.default_rng(0).permutation(len(self)).astype(np.int32)
        columns = {
            "row": np.arange(len(self), dtype=np.int32),
            "turn": turns,
            "id": listed["id"],
            "patient": listed["group"] if "group" in listed.column_names else pa.nulls(len(self), pa.string()),
            "is_test": self._is_test,
            "confidence": listed["original_confidence"],
            **{name: pa.array(codes, mask=codes < 0) for name, codes in self._codes.items()},
            **{f"c{at}": pa.array(listed[name].to_pandas()) for at, name in enumerate(self._own)},  # NaN becomes null
        }
        self._database.from_arrow(pa.table(columns)).create("images")

    def _load_sets(self, findings: Findings, earlier: Earlier | None) -> tuple[dict[str, str], dict[str, list[int]]]:
        """Return each set's name and its parts. A part is a slice, or the images that have a cause's attribute."""
        names, parts, numbers = dict[str, str](), dict[str, list[int]](), dict[str, int]()

        def declare(key: str, name: str, *own: str) -> None:
            names[key], parts[key] = name, [numbers.setdefault(one, len(numbers)) for one in own or (key,)]

        for cause in findings.causes:
            if slices := own_slices(cause, findings):
                declare(f"weak:{cause.id}", weak_images(cause, findings), *(f"slice:{one.id}" for one in slices))
            declare(f"has:{cause.id}", cause.name)
        for kind, listed in (("slice", findings.with_status("confirmed", "suspected")), ("kept", findings.kept)):
            for one in listed:
                declare(f"{kind}:{one.id}", one.name)
        self._database.execute("CREATE TABLE members (part INTEGER, row INTEGER, score DOUBLE)")
        files = (
            ("slice", "members", findings.slices),
            ("has", "causes", findings.causes),
            ("kept", "kept", findings.kept),
        )
        for kind, table in ((kind, self._read(file)) for kind, file, listed in files if listed):
            own = {key.partition(":")[2]: at for key, at in numbers.items() if key.startswith(f"{kind}:")}
            table = table.filter(pc.is_in(table[0], pa.array([*own], pa.string())))
            part, rows = (
                np.array([*own.values()], int)[_codes(table[0], [*own])],
                _codes(table["id"], self._listed["id"]),
            )
            self._add_members(self._confined(part, rows, numbers, findings), rows, table["score"])
        for key, (name, rows) in earlier.sets.items() if earlier else ():
            declare(key, name)
            self._add_members(np.full(len(rows), numbers[key]), rows, np.zeros(len(rows)))
        return names, parts

    def _confined(self, parts: Ints, rows: Ints, numbers: Mapping[str, int], findings: Findings) -> Ints:
        """The set of a cause that is named for a class holds only that class. Its other images go to the part ~n."""
        labels = np.full(len(numbers), -1)
        for cause in findings.causes:
            if (name := only_class(cause, findings)) is not None:
                labels[numbers[f"has:{cause.id}"]] = self.classes.index(name)
        is_within = (labels[parts] < 0) | (labels[parts] == self._codes["label"][rows])
        return np.where(is_within, parts, ~parts)

    def _add_members(self, *columns: object) -> None:
        self._database.from_arrow(pa.table(list(columns), ["part", "row", "score"])).insert_into("members")

    def _described(self, at: int) -> Column:
        name, kind = self._own[at].removeprefix(COLUMN), self._listed[self._own[at]].type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return Column(name=name, values=None)
        query = f"SELECT c{at} FROM images WHERE c{at} != '' GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_MOST_VALUES}"
        return Column(name=name, values=tuple(value for (value,) in self._database.execute(query).fetchall()))

    def _tests(self, chosen: Selection, corrected: Sequence[str]) -> Iterator[tuple[str, Sequence[object]]]:
        for verb, keys in (("IN", chosen.within), ("NOT IN", chosen.outside)):
            for key in keys:
                yield f"row {verb} (SELECT row FROM members WHERE part IN (SELECT unnest(?)))", [self._parts_of(key)]
        for column, name in (("label", chosen.label), ("original", chosen.answer)):
            if name is not None:
                yield f"{column} = ?", [_place(self.classes, name, "class")]
        bounds = {"confidence >= ?": chosen.least, "confidence <= ?": chosen.most}
        yield from ((test, [bound]) for test, bound in bounds.items() if bound is not None)
        if chosen.split:
            yield "is_test = ?", [chosen.split == "test"]
        if chosen.outcome:
            yield _OUTCOMES[chosen.outcome], []
        if chosen.search:
            yield "contains(lower(id), lower(?)) OR lower(patient) = lower(?)", [chosen.search] * 2
        if chosen.corrected:
            yield "id IN (SELECT unnest(?::VARCHAR[]))", [list(corrected)]
        for test, name, value in chosen.columns:
            at = _place([one.name for one in self.columns], name, "column")
            kind = "DOUBLE" if self.columns[at].values is None else "VARCHAR"
            yield f"c{at} { {'is': '=', 'min': '>=', 'max': '<='}[test] } TRY_CAST(? AS {kind})", [value]

    def _parts_of(self, key: str) -> list[int]:
        if key not in self._parts:
            raise RequestError(404, f'This run has no cause or slice "{key}". The link may be to another run.')
        return self._parts[key]

    def _rows(self, query: str, values: Sequence[object]) -> Ints:
        with self._database.cursor() as cursor:  # each thread needs its own
            return np.asarray(cursor.execute(query, values).fetchnumpy()["row"])


def _codes(values: pa.ChunkedArray, among: Sequence[str] | pa.ChunkedArray | None = None) -> Ints:
    """Each value's place, or -1."""
    known = pc.unique(values) if among is None else among
    known = known if isinstance(known, pa.Array | pa.ChunkedArray) else pa.array(known, pa.string())
    return np.asarray(pc.index_in(values, known).fill_null(-1))


def _place(names: Sequence[str], name: str, kind: str) -> int:
    if name not in names:
        raise RequestError(404, f'This run has no {kind} "{name}". The link may be to another run.')
    return names.index(name)
