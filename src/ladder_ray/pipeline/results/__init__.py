"""Stage: predict with both models, and write the findings, the tables, the reports and the bundle."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.probe_state import ProbeState, probe_stage
from ladder_ray.pipeline.records import AuditedClassifier, AuxiliaryModels, Discovery, RepairedModel, Validation
from ladder_ray.pipeline.results import causes, predictions, warnings
from ladder_ray.pipeline.results import findings as figures
from ladder_ray.pipeline.results.evidence import cause_pictures
from ladder_ray.pipeline.results.gallery import galleries, surest_errors
from ladder_ray.pipeline.results.predictions import members_table
from ladder_ray.report.page import render
from ladder_ray.report.sharing import shareable
from ladder_ray.report.verdict import verdict
from ladder_ray.store import training_record
from ladder_ray.store.bundle import Bundle, KnownSlice, bundle_files
from ladder_ray.store.findings import Findings, Models, Skipped, Suggestion
from ladder_ray.store.in_memory import model_files
from ladder_ray.store.runs import BUNDLE, CLASSIFIER, FINDINGS, REPORT, SHAREABLE, RunFolder, parquet


def results(
    run: RunFolder,
    features: ImageFeatures,
    classifier: AuditedClassifier,
    models: AuxiliaryModels,
    validation: Validation,
    discovery: Discovery,
    repaired: RepairedModel,
    settings: Settings,
    notes: Sequence[str],
) -> tuple[Findings, dict[str, bytes]]:
    """The findings, and the content of every other result by its path in the run."""
    table, classes, found = features.table, classifier.classes.names, discovery.findings
    settings = _settled(settings, models)
    outcomes = predictions.predict_all(
        features, repaired, [*(one.candidate for one in found), *causes.rules(discovery)]
    )
    having = causes.images_having(discovery, outcomes)
    outcomes = replace(outcomes, members=outcomes.members[: len(found)])
    class_results = tuple(figures.class_results(features, outcomes, classes))
    accuracy_warnings = warnings.class_warnings(features, classes, outcomes.original.labels)
    findings = Findings(
        causes=tuple(causes.cause_results(features, outcomes, discovery, having, classes)),
        slices=tuple(figures.slice_results(features, outcomes, found, classes)),
        repair=figures.repair_result(features, outcomes, found, repaired, settings.seed),
        val=figures.tally(table, outcomes.original, features.val),
        classes=class_results,
        absent_classes=len(classes) - len(class_results),
        suggestions=tuple(
            Suggestion(
                class_name=None if one.label is None else classes[one.label],
                phrase=one.hypothesis.phrase,
                sentences=one.hypothesis.sentences,
            )
            for one in discovery.suggestions
        ),
        skipped=tuple(warnings.skipped(features, classifier, models, discovery, settings)),
        unreadable=tuple(Skipped(what=table.ids[row], why=why) for row, why in features.shards.unreadable.items()),
        left_out=tuple(warnings.listed(table.left_out)),
        duplicates=validation.duplicates,
        confusions=figures.confusions(features, outcomes.original, classes),
        threshold=figures.thresholds(features.head, repaired.outcome.heads, classes),
        columns=dict(validation.columns),
        warnings=(*notes, *classifier.notes, *accuracy_warnings, *repaired.warnings, *validation.warnings),
        data=run.record(str(validation.place)),
        models=Models(
            classifier=classifier.source and run.record(classifier.source),
            preprocessing=str(classifier.backbone.preprocessing) if classifier.backbone else None,
            encoder=settings.encoder.model,
            surrogates=tuple(models.surrogates),
            llm=settings.llm.model,
            vlm=settings.vlm.model,
        ),
        settings=settings,
        seconds={},
    )
    findings = findings.model_copy(update={"verdict": tuple(verdict(findings))})
    pictures = dict(galleries(features, classes, outcomes, discovery, settings.seed))
    evidence = dict(cause_pictures(features, classifier, outcomes, discovery, having))
    slices = tuple(
        KnownSlice(one.id, one.name, finding.candidate.label, rule, predictions.taken_for(table, outcomes, at))
        for at, (one, finding, rule) in enumerate(zip(findings.slices, found, repaired.rules, strict=True))
        if one.status == "confirmed"
    )
    return findings, {
        "predictions.parquet": parquet(predictions.predictions_table(features, outcomes, classes)),
        "members.parquet": parquet(
            members_table(features, outcomes.members, "slice", [one.id for one in findings.slices])
        ),
        "causes.parquet": parquet(members_table(features, having, "cause", [one.id for one in findings.causes])),
        "images.parquet": parquet(predictions.images_table(features, run)),
        REPORT: render(findings, pictures, surest_errors(features, classes, outcomes), evidence).encode(),
        SHAREABLE: render(shareable(findings), {}, shared=True).encode(),
        **_probe_file(run, features, classes, models, discovery),
        **_model_files(classifier, repaired, slices, table.bit_depth),
    }


def publish(run: RunFolder, findings: Findings, files: dict[str, bytes], progress: Progress) -> None:
    """Put all the results in place together, with the findings last."""
    timed = findings.model_copy(update={"seconds": dict(progress.seconds)})
    with progress.stage("save", "Saving the results"):
        content = timed.model_dump_json(indent=2).encode() + b"\n"
        run.publish({**files, FINDINGS: content}, progress, superseded=f"{BUNDLE}/")


def _settled(settings: Settings, models: AuxiliaryModels) -> Settings:
    """With what the hardware decided written in, so that a repair on other hardware keeps the same findings."""
    decided = {
        "effort": "light" if models.light else "full",
        "llm": settings.llm.model_copy(update={"model": models.llm and models.llm.name}),
        "vlm": settings.vlm.model_copy(update={"model": models.vlm and models.vlm.name}),
        "ray": settings.ray.model_copy(update={"gpus": None}),
    }
    return settings.distrustful().model_copy(update=decided)


def _probe_file(
    run: RunFolder, features: ImageFeatures, classes: tuple[str, ...], models: AuxiliaryModels, discovery: Discovery
) -> dict[str, bytes]:
    """The file is empty if the audit had no encoder, so that a probe cannot use an earlier audit's."""
    table, val, stage, content = features.table, features.val, probe_stage(run), b""
    if models.encoder:
        about = (classes, features.head, models.encoder.fingerprint, features.shards.folder.name)
        rows = (table.ids[val].tolist(), table.fingerprints[val].tolist(), table.labels[val], table.groups_of(val))
        sample = (discovery.halves.codes(val), discovery.sample.embeddings)
        content = stage.encoded(ProbeState(*about, *rows, *sample))
    return {posixpath.relpath(stage.manifest.path, run.root.path): content}


def _model_files(
    classifier: AuditedClassifier, repaired: RepairedModel, slices: tuple[KnownSlice, ...], bit_depth: int
) -> dict[str, bytes]:
    """The bundle with its training record, and the classifier itself if it exists only in memory."""
    heads, method, classes = repaired.outcome.heads, repaired.outcome.method, classifier.classes.names
    bundle = Bundle(
        repaired.backbone, classes, heads, method, slices, classifier.output, classifier.precomputed, bit_depth
    )
    original = model_files(classifier.in_memory, classifier.network) if classifier.in_memory else {}
    record = training_record.recorded([*classifier.learnt_from, *repaired.learnt_from])
    bundled = {training_record.NAME: record, **bundle_files(bundle)}
    folders = {CLASSIFIER: original, BUNDLE: bundled}
    return {f"{folder}/{name}": content for folder, files in folders.items() for name, content in files.items()}
