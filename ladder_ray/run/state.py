"""What an audit keeps under `stages/` for the commands that work from a finished run.

A row is a place in `images.parquet`. Released runs hold these records, so a change to one needs a migration.
"""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.decoding import USUAL_DECODING, Decoding
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.scorers import Portable
from ladder_ray.run import migrate
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

ROWS = "rows.parquet"


@dataclass(frozen=True)
class TaskState:
    name: str | None
    classes: tuple[str, ...]
    head: Heads | None  # the original one
    repaired_features: str  # the name of their folder
    index: int | None = None  # among the model's outputs, if the classes stand for one logit


@dataclass(frozen=True)
class RunState:
    root: str
    backbone: str | None  # its fingerprint
    features: str  # the name of their folder
    sampled: Ints  # the rows that the encoder embedded
    tasks: tuple[TaskState, ...]
    scorers: dict[str, Portable]  # by the id of a cause or a slice whose scorer can be kept as it is
    kept: tuple[KeptSlice, ...] = ()
    # By which the labels were read, as in `Classes` and `Table`:
    aliases: dict[str, int] = field(default_factory=dict)
    output_names: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()
    decoding: Decoding = USUAL_DECODING


@dataclass(frozen=True)
class EncoderSample:
    """One task's sample of val, so that a probe needs neither the images nor the classifier."""

    encoder: str  # its fingerprint
    rows: Ints
    embeddings: Floats  # (rows, embedding)
    weights: Floats | None  # as in `ValSplit`


def state_stage(run: RunFolder) -> Stage[RunState]:
    return Stage(run.stages, "state", RunState)


def sample_stage(run: RunFolder, task: str | None) -> Stage[EncoderSample | None]:
    return Stage(run.stages, "sample", cast(type[EncoderSample | None], EncoderSample | None), task)


def stored_state(run: RunFolder) -> RunState | None:
    """None if the run holds none."""
    if state := state_stage(run).load():
        return state
    earlier = migrate.stored_state(run)
    return TypeAdapter(RunState).validate_python(earlier) if earlier else None


def stored_rows(run: RunFolder) -> pa.Table | None:
    """Each row's `path` under the root, its `fingerprint`, and a number that its `copies` share."""
    if not (file := state_stage(run).folder / ROWS).is_file():
        return migrate.stored_rows(run)
    with suppress(OSError, pa.ArrowException):
        return pq.read_table(pa.BufferReader(file.read()), page_checksum_verification=True)
    return None


def read_state(run: RunFolder) -> tuple[RunState, pa.Table]:
    state, rows = stored_state(run), stored_rows(run)
    if state is None and (rebuilt := migrate.rebuilt_state(run)):
        state, rows = TypeAdapter(RunState).validate_python(rebuilt[0]), rebuilt[1]
    if state is None or rows is None or len(rows) != len(run.read_table("images")):
        raise lost(run, "its folder stages/")
    return state, rows


def read_sample(run: RunFolder, task: str | None) -> EncoderSample:
    if sample := sample_stage(run, task).load():
        return sample
    if earlier := migrate.stored_sample(run, task):
        return TypeAdapter(EncoderSample).validate_python(earlier)
    raise InputError(f"{run.stages} has lost what a probe needs. Run the audit again.")


def lost(run: RunFolder, what: str) -> InputError:
    return InputError(
        f"{run.root} has lost {what}. Run `ladder repair {shlex.quote(str(run.root))}`, or the audit again. "
        "Whatever it still holds is reused."
    )
