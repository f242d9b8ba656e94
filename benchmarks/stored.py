"""A finished run's inputs and features, for benchmarks that repeat a part of the audit."""

from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.extraction import extract_features
from ladder_ray.pipeline.gathering import gather
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.opening import open_data
from ladder_ray.pipeline.splits import separated
from ladder_ray.store.runs import RunFolder


def reopen(path: str) -> tuple[Inputs, Extracted]:
    run = RunFolder(Location.of(path))
    stored = run.read_findings()
    data, model = Location.of(run.resolve(stored.data)), run.resolve(stored.models.classifier)
    listed = open_data(data, stored.settings, run, Progress(), images=True)
    inputs = gather(listed, model, run, stored.settings, Progress()).placed()
    with inputs.cluster:
        extracted = extract_features(inputs, inputs.table)
    table = separated(inputs.table, extracted.shards, stored.settings, has_splits=bool(listed.splits), images=True)
    return inputs.with_table(table), extracted.of(table)
