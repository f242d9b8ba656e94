"""What an audit keeps for the commands that work from a finished run, beyond its findings and its tables."""

import shlex
from dataclasses import dataclass, field

from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.scorers import Portable
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage


@dataclass(frozen=True)
class OutputState:
    name: str | None
    classes: tuple[str, ...]
    head: Heads
    repaired_features: str  # the name of their folder
    index: int | None = None  # among the model's outputs, if the classes stand for one logit


@dataclass(frozen=True)
class AuditState:
    """Released runs hold this record, so its fields must stay readable. Rows are those of `images.parquet`."""

    root: str
    paths: list[str]
    fingerprints: list[str]
    backbone: str | None  # its fingerprint
    features: str  # the name of their folder
    sampled: Ints  # the rows that the encoder embedded
    outputs: tuple[OutputState, ...]
    detectors: dict[str, Portable]  # by the id of a cause or a slice whose scorer can be kept as it is
    kept: tuple[KeptSlice, ...]
    copies: Ints | None = None  # a number that the copies of one image share
    # By which the labels were read, as in `Classes` and `Table`:
    aliases: dict[str, int] = field(default_factory=dict)
    output_names: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()


def audit_stage(run: RunFolder) -> Stage[AuditState]:
    return Stage(run.stages, "audit", AuditState)


def read_audit_state(run: RunFolder, images: int) -> AuditState:
    """`images` counts the rows of `images.parquet`."""
    if (state := audit_stage(run).load()) is None or len(state.paths) != images:
        raise InputError(
            f"{run.root} is from an earlier release, or has lost its folder stages/. "
            f"Run `ladder repair {shlex.quote(str(run.root))}`, or the audit again. Whatever it still holds is reused."
        )
    return state
