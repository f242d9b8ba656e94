"""An audit, as the list of its stages."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from ladder_ray.auditing import (
    confounders,
    discover,
    edits,
    embed,
    extract,
    fingerprint,
    kept,
    load,
    marks,
    models,
    reading,
    repair,
    results,
    shortcuts,
    splits,
    tasks,
    train_sample,
    validate,
)
from ladder_ray.auditing.records import AuditedTask
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.applied import applied_file
from ladder_ray.run.runs import RunFolder


def audit(
    data: Data, named: str | nn.Module | None, run: RunFolder, attempts: Sequence[Settings], progress: Progress
) -> None:
    """Audit with the first settings. The others differ only in their repair, and are tried if that one is turned down.

    A stage that the run has finished with the same inputs is read back, not run.
    """
    with progress.stage("load", "Reading the labels and the model"):
        settings = load.checked_settings(attempts[0], has_images=named is not None)
        corpus, slices = load.corpus(data, settings), kept.read(settings)
        load.check_auxiliary_models(settings)
        model = load.model(named, data, run, settings)
        settings = load.with_own_decoding(settings, model.classifier)
        table = load.table(data, model, settings)
    runtime = Runtime(run, settings, progress)
    with runtime.claimed() as confirm_claim:
        may_train = any(attempt.repair.changes_backbone for attempt in attempts)
        table = fingerprint.fingerprint(runtime, data, table, model, settings.data, may_train=may_train)
        auxiliary = models.choose_models(runtime, data, table, model, corpus, settings)
        kept.check(slices, table, model, auxiliary.encoder, settings)
        embed.embed_corpus(runtime, model.tasks[0].classes, auxiliary)

        features = extract.extract(runtime, data, table, model, auxiliary, settings)
        del table  # the features hold its successor
        features = splits.split_test(features, settings, has_splits=bool(data.splits))
        auxiliary = splits.without_test_reports(auxiliary, data, features.table, settings)
        answered = tasks.with_answers(features, model, progress)
        validation = validate.validate(data, features, answered, model, settings)
        halves = splits.split_val(features, answered, auxiliary, settings)
        embeddings = embed.embed_sample(runtime, features, halves, auxiliary.encoder)
        parts = tasks.with_samples(answered, halves, embeddings)
        read = reading.read(
            runtime, features, halves.sampled, embeddings, parts, auxiliary, check=settings.encoder.check
        )

        strict = tasks.shared_rate(settings, len(parts))
        surveys, scores = confounders.find_confounders(runtime, features, model, parts, strict)
        features = replace(features, scored={**read.scores, **scores})
        parts = [part.with_scores(features.scored) for part in parts]
        discoveries = []
        for part, survey in zip(parts, surveys, strict=True):
            with progress.about(part.task.name):
                discovery = discover.discover(runtime, part, survey, read, auxiliary, strict)
                discovery = edits.test_use(runtime, part, model.classifier.backbone, discovery, strict)
                discoveries.append(shortcuts.weigh_evidence(part, discovery, auxiliary, settings.seed))
        discoveries, settings, notes = marks.with_marks(run, parts, tasks.numbered(discoveries), settings)

        audited, used = [], []
        for part, discovery in zip(parts, discoveries, strict=True):
            with progress.about(part.task.name):
                problem = repair.Problem(runtime, data, model.classifier, auxiliary, part, discovery, settings)
                repaired, its_settings = repair.repair(problem, attempts[1:])
                members = kept.find(runtime, slices, part, auxiliary.encoder)
                in_train = train_sample.causes_in_train(runtime, data, model, part, discovery, settings)
                audited.append(AuditedTask(part, discovery, repaired, members, in_train))
                used.append(its_settings)
        settings = used[0] if all(other == used[0] for other in used) else settings
        with progress.stage("report", "Writing the report"):
            whole = results.Audit(run, runtime, features, model, auxiliary, validation, read, audited, settings, notes)
            findings, files = results.results(whole)
        confirm_claim()  # nothing is replaced until everything has been computed
        results.publish(run, findings, files | applied_file(run, data.corrections), progress)
