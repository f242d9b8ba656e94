"""Stage: predict with both models, and write the findings, the tables, the reports and the bundle."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Model, Reading, Validation
from ladder_ray.auditing.results import causes, merging, predictions, unexplained, warnings
from ladder_ray.auditing.results import findings as figures
from ladder_ray.auditing.results.bundling import model_files
from ladder_ray.auditing.results.evidence import cause_pictures
from ladder_ray.auditing.results.flags import Flagged, flagged
from ladder_ray.auditing.results.gallery import answered, galleries, kept_galleries, surest_errors
from ladder_ray.auditing.results.kept import kept_results
from ladder_ray.auditing.results.predictions import Outcomes, members_table
from ladder_ray.auditing.results.state import state_files
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.engine.application import Members
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.runtime import Runtime
from ladder_ray.report.page import Pictures, render
from ladder_ray.report.pictures import PER_ROW
from ladder_ray.report.sharing import shareable
from ladder_ray.report.verdict import with_verdicts
from ladder_ray.run import findings as record
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import BUNDLE, FINDINGS, REPORT, SHAREABLE, RunFolder, parquet


@dataclass(frozen=True)
class Audit:
    """All that the earlier stages have made."""

    run: RunFolder
    runtime: Runtime
    features: FeatureSet
    model: Model
    models: AuxiliaryModels
    validation: Validation
    reading: Reading
    tasks: Sequence[AuditedTask]
    settings: Settings
    notes: Sequence[str]  # they join the warnings


@dataclass(frozen=True)
class _TaskResults:
    findings: Findings
    tables: dict[str, Iterator[pa.Table]]
    pictures: Pictures
    flags: Flagged


def results(audit: Audit) -> tuple[Findings, dict[str, bytes]]:
    """The findings, and the content of every other result by its path in the run."""
    run, features, tasks = audit.run, audit.features, [audited.data for audited in audit.tasks]
    shared, outcomes = _shared_fields(audit), predictions.outcomes_of(features, audit.tasks)
    parts = [_of_task(audit, audited, own, shared) for audited, own in zip(audit.tasks, outcomes, strict=True)]
    findings = with_verdicts(merging.merged(tasks, [part.findings for part in parts]))
    files = {name: parquet(merging.stacked([part.tables[name] for part in parts], tasks)) for name in parts[0].tables}
    files["images.parquet"] = parquet(predictions.images_table(features, run))
    return findings, {
        **files,
        REPORT: render(findings, [part.pictures for part in parts], run=str(run.root)).encode(),
        SHAREABLE: render(shareable(findings), shared=True).encode(),
        **state_files(run, features, audit.model, audit.tasks, audit.models),
        **model_files(audit.model, audit.tasks, [part.flags for part in parts], features.table.decoding),
    }


def _shared_fields(audit: Audit) -> dict[str, Any]:
    """Those of the findings that are the same for every task."""
    run, features, models, validation = audit.run, audit.features, audit.models, audit.validation
    table, classifier, settings = features.table, audit.model.classifier, _settled(audit.settings, models)
    absent = audit.model.tasks_besides([audited.data for audited in audit.tasks])
    return {
        "skipped": tuple(warnings.skipped_by_all(features, audit.model, models, audit.reading, absent, settings)),
        "unreadable": tuple(
            record.Skipped(what=table.ids[row], why=why) for row, why in features.shards.unreadable.items()
        ),
        "left_out": tuple(warnings.listed(table.left_out)),
        "absent_outputs": absent,
        "duplicates": validation.duplicates,
        "columns": dict(validation.columns),
        "warnings": (*audit.notes, *classifier.notes, *validation.warnings),
        "data": run.record(str(validation.place)),
        "models": record.Models(
            classifier=classifier.source and run.record(classifier.source),
            preprocessing=str(classifier.backbone.preprocessing) if classifier.backbone else None,
            encoder=settings.encoder.model,
            surrogates=tuple(models.surrogates),
            llm=settings.llm.model,
            vlm=settings.vlm.model,
        ),
        "reading": figures.encoder_reading(audit.reading, models),
        "settings": settings,
        "thresholds": asdict(THRESHOLDS),
        "seconds": {},
    }


def publish(run: RunFolder, findings: Findings, files: dict[str, bytes], progress: Progress) -> None:
    """Put all the results in place together, with the findings last."""
    timed = findings.model_copy(update={"seconds": dict(progress.seconds)})
    with progress.stage("save", "Saving the results"):
        content = timed.model_dump_json(indent=2).encode() + b"\n"
        run.publish({**files, FINDINGS: content}, progress, superseded=f"{BUNDLE}/")


def _of_task(audit: Audit, audited: AuditedTask, outcomes: Outcomes, shared: dict[str, Any]) -> _TaskResults:
    data, discovery, repaired = audited.data, audited.discovery, audited.repaired
    features, classes, settings, models = data.features, data.classes, audit.settings, audit.models
    class_results = tuple(figures.class_results(features, outcomes, classes))
    flags, by_name = flagged(audited, settings), figures.by_class_names(data, models, audit.reading)
    weak = unexplained.weak_rows(audited, outcomes)
    left_over = list(unexplained.unexplained(data, weak, models, audit.reading))
    accuracy_warnings = warnings.class_warnings(features, classes, outcomes.original.labels)
    findings = Findings(
        causes=tuple(causes.cause_results(audited, outcomes, audit.reading, models.corpus, by_name, settings)),
        kept=tuple(kept_results(audited, outcomes, settings)),
        slices=tuple(figures.slice_results(audited, outcomes)),
        repair=figures.repair_result(audited, outcomes, flags, settings.seed),
        val=figures.tally(features.table, outcomes.original, features.val),
        classes=class_results,
        absent_classes=len(classes) - len(class_results),
        suggestions=tuple(
            record.Suggestion(
                class_name=None if suggestion.label is None else classes[suggestion.label],
                phrase=suggestion.hypothesis.phrase,
                sentences=suggestion.hypothesis.sentences,
            )
            for suggestion in discovery.suggestions
        ),
        confusions=figures.confusions(features, outcomes.original, classes),
        explained=unexplained.explained(data, weak),
        unexplained=tuple(pair for pair, _ in left_over),
        confusable=figures.confusable_classes(data, by_name),
        easy=tuple(figures.easy_sets(audited)),
        threshold=figures.operating_point(features.head, repaired.outcome.heads, classes),
        **shared
        | {
            "skipped": (*shared["skipped"], *warnings.skipped(audited, models, audit.reading, settings)),
            "warnings": (*accuracy_warnings, *repaired.warnings, *shared["warnings"]),
        },
    )
    slice_ids = discovery.slice_ids()
    members = {slice_id: outcomes.members[key] for key, slice_id in slice_ids.items()}
    tables = {
        "predictions.parquet": predictions.predictions_table(features, outcomes, classes),
        "members.parquet": members_table(features, "slice", members),
        "causes.parquet": members_table(
            features, "cause", {cause.id: outcomes.having(cause) for cause in discovery.causes}
        ),
        "kept.parquet": members_table(
            features, "kept", {found.kept.id: Members(found.rows, found.scores) for found in audited.kept}
        ),
    }
    pictures = Pictures(
        {slice_ids[key]: gallery for key, gallery in galleries(features, classes, outcomes, discovery, settings.seed)},
        surest_errors(features, classes, outcomes),
        dict(cause_pictures(audit.runtime, audited, audit.model.classifier, outcomes)),
        dict(kept_galleries(features, classes, outcomes, audited.kept)),
        [tuple(answered(features.table, classes, outcomes, rows[:PER_ROW])) for _, rows in left_over],
    )
    return _TaskResults(findings, tables, pictures, flags)


def _settled(settings: Settings, models: AuxiliaryModels) -> Settings:
    """With what the hardware decided written in, so that a repair on other hardware keeps the same findings."""
    decided = {
        "effort": "light" if models.light else "full",
        "llm": settings.llm.model_copy(update={"model": models.llm and models.llm.name}),
        "vlm": settings.vlm.model_copy(update={"model": models.vlm and models.vlm.name}),
        "ray": settings.ray.model_copy(update={"gpus": None}),
    }
    return settings.model_copy(update=decided).distrustful()
