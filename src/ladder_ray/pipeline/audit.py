"""An audit, as the list of its stages."""

from collections.abc import Sequence

from torch import nn

from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline import (
    confounders,
    discover,
    edits,
    embed,
    extract,
    fingerprint,
    load,
    models,
    repair,
    results,
    splits,
    validate,
)
from ladder_ray.store.runs import RunFolder


def audit(
    data: Data,
    model: str | nn.Module | None,
    run: RunFolder,
    settings: Settings,
    progress: Progress,
    notes: Sequence[str],
) -> None:
    """A stage that the run has finished with the same inputs is read back, not run. `notes` join the warnings."""
    with progress.stage("load", "Reading the labels and the model"):
        settings = load.checked_settings(settings, has_images=model is not None)
        corpus = load.corpus(settings)
        load.check_auxiliary_models(settings)
        classifier = load.classifier(model, data, run, settings)
        table, train = load.tables(data, classifier, settings)
    runtime, classes = Runtime(run, settings, progress), classifier.classes.names
    with runtime.claimed() as confirm_claim:
        table, train = fingerprint.fingerprint(runtime, data, table, train, classifier, settings.data)
        auxiliary = models.choose_models(runtime, table, classifier, corpus, settings)
        embed.embed_corpus(runtime, classes, auxiliary)
        features = extract.extract(runtime, data, table, classifier, auxiliary, settings)
        features = splits.split_test(features, settings, has_splits=bool(data.splits), has_images=model is not None)
        validation = validate.validate(data, features, classifier, settings)
        halves = splits.split_val(features, auxiliary, settings)
        sample = embed.embed_sample(runtime, features, halves, auxiliary.encoder)
        features, survey = confounders.find_confounders(runtime, features, halves, classifier, settings)
        discovery = discover.discover(runtime, features, halves, sample, survey, classes, auxiliary, settings)
        discovery = edits.test_use(runtime, features, classifier, discovery, settings)
        repaired = repair.repair(runtime, data, train, features, classifier, auxiliary, discovery, settings)
        with progress.stage("report", "Writing the report"):
            findings, files = results.results(
                run, features, classifier, auxiliary, validation, discovery, repaired, settings, notes
            )
        confirm_claim()  # nothing is replaced until everything has been computed
        results.publish(run, findings, files, progress)
