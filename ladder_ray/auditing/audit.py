"""An audit, as the list of its stages."""

from collections.abc import Sequence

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
    models,
    outputs,
    reading,
    repair,
    results,
    shortcuts,
    splits,
    validate,
)
from ladder_ray.auditing.records import AuditedOutput, Discovery, Output
from ladder_ray.auditing.results.marks import with_marks_followed
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.applied import applied_file
from ladder_ray.run.runs import RunFolder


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
        corpus, slices = load.corpus(data, settings), kept.read(settings)
        load.check_auxiliary_models(settings)
        classifier = load.classifier(model, data, run, settings)
        settings = load.with_own_decoding(settings, classifier)
        table, train = load.tables(data, classifier, settings)
    runtime = Runtime(run, settings, progress)
    with runtime.claimed() as confirm_claim:
        table, train = fingerprint.fingerprint(runtime, data, table, train, classifier, settings.data)
        auxiliary = models.choose_models(runtime, data, table, classifier, corpus, settings)
        kept.check(slices, table, classifier, auxiliary.encoder, settings)
        embed.embed_corpus(runtime, classifier.classes, auxiliary)
        features = extract.extract(runtime, data, table, classifier, auxiliary, settings)
        features = splits.split_test(features, settings, has_splits=bool(data.splits))
        features = outputs.with_predictions(features, progress)
        auxiliary = splits.without_test_reports(auxiliary, data, features.table, settings)
        validation = validate.validate(data, features, classifier, settings)
        halves = splits.split_val(features, auxiliary, settings)
        embeddings = embed.embed_sample(runtime, features, halves, auxiliary.encoder)
        parts = outputs.outputs_of(features, halves, embeddings, classifier)
        read = reading.read(
            runtime, features, halves.sampled, embeddings, parts, auxiliary, check=settings.encoder.check
        )

        found, strict = list[tuple[Output, Discovery]](), outputs.shared_rate(settings, len(parts))
        for part in parts:
            with progress.about(part.name):
                output, survey = confounders.find_confounders(runtime, reading.with_concepts(part, read), strict)
                discovery = discover.discover(runtime, output, survey, read, auxiliary, strict)
                discovery = edits.test_use(runtime, output, discovery, strict)
                found.append((output, shortcuts.weigh_evidence(output, discovery, auxiliary, settings.seed)))

        audited, numbering = [], outputs.numbered([discovery for _, discovery in found])
        settings, mark_notes = with_marks_followed(run, found, numbering, settings)
        for (output, discovery), ids in zip(found, numbering, strict=True):
            with progress.about(output.name):
                repaired = repair.repair(
                    runtime, data, train, output, auxiliary, discovery, outputs.for_repair(settings, ids)
                )
                members = kept.find(runtime, slices, output, auxiliary.encoder)
            audited.append(AuditedOutput(output, discovery, ids, repaired, members))

        with progress.stage("report", "Writing the report"):
            findings, files = results.results(
                run, features, classifier, auxiliary, validation, read, audited, settings, [*notes, *mark_notes]
            )
        confirm_claim()  # nothing is replaced until everything has been computed
        results.publish(run, findings, files | applied_file(run, data.corrections), progress)
