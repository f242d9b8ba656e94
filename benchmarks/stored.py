"""A finished run's stages up to the split of val, for benchmarks that repeat a later part of the audit."""

from dataclasses import dataclass

from ladder_ray.auditing import embed, extract, fingerprint, load, models, splits
from ladder_ray.auditing.list_data import list_data
from ladder_ray.auditing.records import AuditedClassifier, AuxiliaryModels
from ladder_ray.commands.run import open_run
from ladder_ray.core.examples import Sample
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.runtime import Runtime


@dataclass(frozen=True)
class StoredAudit:
    settings: Settings
    runtime: Runtime
    data: Data
    classifier: AuditedClassifier
    models: AuxiliaryModels
    features: FeatureSet
    halves: ValSplit
    sample: Sample


def reopen(path: str) -> StoredAudit:
    run, settings = open_run(path, None, None)
    findings, runtime = run.read_findings(), Runtime(run, settings, Progress())
    data = list_data(Location.of(run.resolve(findings.data)), settings, run, Progress(), images=True)
    classifier = load.classifier(run.resolve(findings.models.classifier), data, run, settings)
    with runtime.claimed():
        table = data.audited(classifier.classes)
        table, _ = fingerprint.fingerprint(runtime, data, table, None, classifier, settings.data)
        auxiliary = models.choose_models(runtime, data, table, classifier, load.corpus(data, settings), settings)
        features = extract.extract(runtime, data, table, classifier, auxiliary, settings)
        features = splits.split_test(features, settings, has_splits=bool(data.splits))
        halves = splits.split_val(features, auxiliary, settings)
        sample = features.sample(halves.sampled, embed.embed_sample(runtime, features, halves, auxiliary.encoder))
    return StoredAudit(settings, runtime, data, classifier, auxiliary, features, halves, sample)
