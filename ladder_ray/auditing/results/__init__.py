"""Stage: predict with both models, and write the findings, the tables, the reports and the bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ladder_ray.auditing.records import AuditedClassifier, AuditedOutput, AuxiliaryModels, Reading, Validation
from ladder_ray.auditing.results import causes, merging, predictions, rates, warnings
from ladder_ray.auditing.results import findings as figures
from ladder_ray.auditing.results.bundling import model_files
from ladder_ray.auditing.results.evidence import cause_pictures
from ladder_ray.auditing.results.flags import Flagged, flagged
from ladder_ray.auditing.results.gallery import galleries, kept_galleries, surest_errors
from ladder_ray.auditing.results.kept import kept_results
from ladder_ray.auditing.results.predictions import Members, Outcomes, members_table
from ladder_ray.auditing.results.state import state_files
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.engine.allocator import release_memory
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.report.commands import runnable
from ladder_ray.report.page import Pictures, render
from ladder_ray.report.sharing import shareable
from ladder_ray.report.verdict import with_verdicts
from ladder_ray.run import findings as record
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import BUNDLE, FINDINGS, REPORT, SHAREABLE, RunFolder, parquet


@dataclass(frozen=True)
class _OutputResults:
    findings: Findings
    outcomes: Outcomes
    tables: dict[str, pa.Table]
    pictures: Pictures
    flags: Flagged


def results(
    run: RunFolder,
    features: ImageFeatures,
    classifier: AuditedClassifier,
    models: AuxiliaryModels,
    validation: Validation,
    reading: Reading,
    audited: Sequence[AuditedOutput],
    settings: Settings,
    notes: Sequence[str],
) -> tuple[Findings, dict[str, bytes]]:
    """The findings, and the content of every other result by its path in the run."""
    table, settings, outputs = features.table, _settled(settings, models), [one.output for one in audited]
    shared = {
        "skipped": tuple(warnings.skipped_by_all(features, classifier, models, reading, outputs, settings)),
        "unreadable": tuple(
            record.Skipped(what=table.ids[row], why=why) for row, why in features.shards.unreadable.items()
        ),
        "left_out": tuple(warnings.listed(table.left_out)),
        "absent_outputs": classifier.outputs_besides(outputs),
        "duplicates": validation.duplicates,
        "columns": dict(validation.columns),
        "warnings": (*notes, *classifier.notes, *validation.warnings),
        "data": run.record(str(validation.place)),
        "models": record.Models(
            classifier=classifier.source and run.record(classifier.source),
            preprocessing=str(classifier.backbone.preprocessing) if classifier.backbone else None,
            encoder=settings.encoder.model,
            surrogates=tuple(models.surrogates),
            llm=settings.llm.model,
            vlm=settings.vlm.model,
        ),
        "reading": figures.encoder_reading(reading, models),
        "settings": settings,
        "seconds": {},
    }
    parts = [_of_output(one, models, reading, settings, shared) for one in audited]
    findings, outcomes = parts[0].findings, [one.outcomes for one in parts]
    if classifier.outputs:
        own = [_output_record(one, part) for one, part in zip(audited, parts, strict=True)]
        findings = merging.merged([one.findings for one in parts], own, merging.all_answers(outputs, outcomes))
    findings = with_verdicts(findings)
    files = {
        name: parquet(merging.stacked([one.tables.pop(name) for one in parts], outputs)) for name in [*parts[0].tables]
    }
    files["images.parquet"] = parquet(predictions.images_table(features, run))
    release_memory()  # the tables of a million rows took hundreds of megabytes
    return findings, {
        **files,
        REPORT: render(runnable(findings, str(run.root)), [one.pictures for one in parts]).encode(),
        SHAREABLE: render(shareable(findings), shared=True).encode(),
        **state_files(run, features, audited, models),
        **model_files(classifier, audited, [one.flags for one in parts], table.decoding),
    }


def publish(run: RunFolder, findings: Findings, files: dict[str, bytes], progress: Progress) -> None:
    """Put all the results in place together, with the findings last."""
    release_memory()
    timed = findings.model_copy(update={"seconds": dict(progress.seconds)})
    with progress.stage("save", "Saving the results"):
        content = timed.model_dump_json(indent=2).encode() + b"\n"
        run.publish({**files, FINDINGS: content}, progress, superseded=f"{BUNDLE}/")


def _of_output(
    audited: AuditedOutput, models: AuxiliaryModels, reading: Reading, settings: Settings, shared: dict[str, Any]
) -> _OutputResults:
    """`shared` has the fields that are the same for every output."""
    output, discovery, repaired, ids = audited.output, audited.discovery, audited.repaired, audited.ids
    features, classes, found = output.features, output.classifier.classes.names, discovery.findings
    outcomes = predictions.predict_all(
        features, repaired, [*(one.candidate for one in found), *causes.rules(discovery)]
    )
    having = causes.images_having(discovery, outcomes)
    outcomes = replace(outcomes, members=outcomes.members[: len(found)])
    class_results = tuple(figures.class_results(features, outcomes, classes))
    flags = flagged(audited)
    accuracy_warnings = warnings.class_warnings(features, classes, outcomes.original.labels)
    findings = Findings(
        causes=tuple(causes.cause_results(audited, outcomes, having, reading, models.corpus, settings)),
        kept=tuple(kept_results(audited, outcomes, settings)),
        slices=tuple(figures.slice_results(audited, outcomes)),
        repair=figures.repair_result(audited, outcomes, flags.on_val, settings.seed),
        val=figures.tally(features.table, outcomes.original, features.val),
        classes=class_results,
        absent_classes=len(classes) - len(class_results),
        suggestions=tuple(
            record.Suggestion(
                class_name=None if one.label is None else classes[one.label],
                phrase=one.hypothesis.phrase,
                sentences=one.hypothesis.sentences,
            )
            for one in discovery.suggestions
        ),
        confusions=figures.confusions(features, outcomes.original, classes),
        threshold=figures.thresholds(features.head, repaired.outcome.heads, classes),
        **shared
        | {
            "skipped": (*shared["skipped"], *warnings.skipped(output, models, reading, discovery, settings)),
            "warnings": (*accuracy_warnings, *repaired.warnings, *shared["warnings"]),
        },
    )
    tables = {
        "predictions.parquet": predictions.predictions_table(features, outcomes, classes),
        "members.parquet": members_table(features, outcomes.members, "slice", [one.id for one in findings.slices]),
        "causes.parquet": members_table(features, having, "cause", ids.causes),
        "kept.parquet": members_table(
            features, [Members(one.rows, one.scores) for one in audited.kept], "kept", [one.id for one in findings.kept]
        ),
    }
    pictures = Pictures(
        {ids.of_slice(at): one for at, one in galleries(features, classes, outcomes, discovery, settings.seed)},
        surest_errors(features, classes, outcomes),
        {ids.causes[at]: one for at, one in cause_pictures(features, output.classifier, outcomes, discovery, having)},
        dict(kept_galleries(features, classes, outcomes, audited.kept)),
    )
    return _OutputResults(findings, outcomes, tables, pictures, flags)


def _output_record(audited: AuditedOutput, part: _OutputResults) -> record.Output:
    features, own = audited.output.features, part.findings
    return record.Output(
        name=audited.output.name,
        index=audited.output.classifier.output,
        classes=audited.output.classifier.classes.names,
        val=own.val,
        rates=rates.rates(features, part.outcomes.original, features.test if len(features.test) else features.val, 1),
        threshold=own.threshold,
        repair=own.repair,
    )


def _settled(settings: Settings, models: AuxiliaryModels) -> Settings:
    """With what the hardware decided written in, so that a repair on other hardware keeps the same findings."""
    decided = {
        "effort": "light" if models.light else "full",
        "llm": settings.llm.model_copy(update={"model": models.llm and models.llm.name}),
        "vlm": settings.vlm.model_copy(update={"model": models.vlm and models.vlm.name}),
        "ray": settings.ray.model_copy(update={"gpus": None}),
    }
    return settings.model_copy(update=decided).distrustful()
