"""The corrections that a run's labels hold. Their file may have changed since, and the viewer says if it has."""

import posixpath

from ladder_ray.data.corrections import LabelList
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

Corrections = list[tuple[str, str]]  # an id and a label, as the file spelt them


def applied_stage(run: RunFolder) -> Stage[Corrections]:
    return Stage(run.stages, "corrections", Corrections)


def applied_file(run: RunFolder, corrections: LabelList | None) -> dict[str, bytes]:
    """The content by its path in the run, to be published with the results."""
    stage = applied_stage(run)
    rows = list(zip(corrections.ids, corrections.labels, strict=True)) if corrections else []
    return {posixpath.relpath(stage.manifest.path, run.root.path): stage.encoded(rows)}
