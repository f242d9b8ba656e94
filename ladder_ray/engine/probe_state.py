"""What an audit keeps of its val images, so that a probe needs neither the data nor the classifier."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AliasChoices, Field

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage


@dataclass(frozen=True)
class ProbeState:
    """Released runs hold this record, so its fields, and those of `Heads`, must stay readable."""

    classes: tuple[str, ...]
    head: Heads
    encoder: str  # its fingerprint
    features: str  # the name of their folder
    ids: list[str]
    fingerprints: list[str]
    labels: Ints
    groups: Ints | None
    split_codes: Annotated[Ints, Field(validation_alias=AliasChoices("split_codes", "lots"))]  # "lots" in 0.1.0
    embeddings: Floats  # (sampled images, embedding)
    weights: Floats | None = None  # as in `ValSplit`


def probe_stage(run: RunFolder, output: str | None = None) -> Stage[ProbeState]:
    return Stage(run.stages, "probes", ProbeState, *filter(None, [output]))
