"""A finished run's stages up to the split of val, for benchmarks that repeat a later part of the audit."""

from dataclasses import dataclass

from ladder_ray.auditing import embed, extract, fingerprint, load, models, splits, tasks
from ladder_ray.auditing.list_data import list_data
from ladder_ray.auditing.records import AuxiliaryModels, TaskData
from ladder_ray.commands.run import open_run
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.engine.runtime import Runtime
from ladder_ray.models.classifier import Classifier


@dataclass(frozen=True)
class StoredAudit:
    settings: Settings
    runtime: Runtime
    data: Data
    classifier: Classifier
    models: AuxiliaryModels
    task: TaskData


def reopen(path: str) -> StoredAudit:
    run, settings = open_run(path, None, None)
    findings, runtime = run.read_findings(), Runtime(run, settings, Progress())
    data = list_data(Location.of(run.resolve(findings.data)), [settings], run, Progress(), images=True)
    model = load.model(run.resolve(findings.models.classifier), data, run, settings)
    if len(model.tasks) > 1:
        raise SystemExit(f"{path} audited several outputs. Audit one of them, with --set model.output=NAME.")
    with runtime.claimed():
        table = load.table(data, model, settings)
        table = fingerprint.fingerprint(runtime, data, table, model, settings.data, may_train=False)
        auxiliary = models.choose_models(runtime, data, table, model, load.corpus(data, settings), settings)
        features = extract.extract(runtime, data, table, model, auxiliary, settings)
        features = splits.split_test(features, settings, has_splits=bool(data.splits))
        answered = tasks.with_answers(features, model, runtime.progress)
        halves = splits.split_val(features, answered, auxiliary, settings)
        embeddings = embed.embed_sample(runtime, features, halves, auxiliary.encoder)
        (task,) = tasks.with_samples(answered, halves, embeddings)
    return StoredAudit(settings, runtime, data, model.classifier, auxiliary, task)
