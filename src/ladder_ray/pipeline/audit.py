"""An audit from start to report: extract, discover, repair, write."""

from collections.abc import Sequence
from contextlib import nullcontext

from torch import nn

from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.pipeline.adapting import adapted
from ladder_ray.pipeline.discovery import Discovery, discover, embed_corpus
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.extraction import extract_features
from ladder_ray.pipeline.gallery import galleries, surest_errors
from ladder_ray.pipeline.gathering import gather
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.label_order import refuse_permuted
from ladder_ray.pipeline.outcomes import (
    Outcomes,
    images_table,
    members_table,
    outcomes_of,
    predictions_table,
    taken_for,
)
from ladder_ray.pipeline.probing import probe_files
from ladder_ray.pipeline.repairing import RepairedModel, with_new_heads
from ladder_ray.pipeline.retraining import retrained
from ladder_ray.pipeline.splits import separated
from ladder_ray.pipeline.summary import Summary
from ladder_ray.report.page import render
from ladder_ray.report.sharing import shareable
from ladder_ray.store import learnt
from ladder_ray.store.bundle import Bundle, KnownSlice, bundle_files
from ladder_ray.store.findings import Findings
from ladder_ray.store.handed import model_files
from ladder_ray.store.runs import BUNDLE, CLASSIFIER, FINDINGS, REPORT, SHAREABLE, RunFolder, parquet


def audit(
    data: Data,
    source: str | nn.Module | None,
    run: RunFolder,
    settings: Settings,
    progress: Progress,
    notes: Sequence[str] = (),
) -> Findings:
    """Stages that the run has finished with the same inputs are read, not run again. `notes` join the warnings."""
    with progress.stage("load", "Reading the labels and the model"):
        inputs = gather(data, source, run, settings, progress)
    classifier = inputs.classifier
    with run.claimed(progress) as confirm_claim, inputs.cluster:
        inputs = inputs.placed()
        inputs.prepare()
        models = "the classifier and its surrogates" if inputs.surrogates else "the classifier"
        if inputs.encoder:
            with progress.stage("corpus", "Embedding the corpus"):
                embed_corpus(inputs, inputs.encoder)
        with nullcontext() if inputs.given else progress.stage("extract", f"Running {models}"):
            extracted = extract_features(inputs, inputs.table)
        has_splits = data.splits is not None
        table = separated(inputs.table, extracted.shards, settings, has_splits=has_splits, images=not inputs.given)
        inputs, extracted = inputs.with_table(table), extracted.of(table)
        if settings.data.check_order:
            refuse_permuted(extracted, classifier.classes)
        discovery = discover(inputs, extracted)
        if settings.repair.method == "lora" and any(one.status == "confirmed" for one in discovery.findings):
            model = adapted(inputs, extracted, discovery)
        elif settings.repair.method != "lora" and settings.repair.changes_backbone:
            model = retrained(inputs, extracted, discovery)
        else:
            model = with_new_heads(inputs, extracted, discovery)
        with progress.stage("report", "Writing the report"):
            candidates = [finding.candidate for finding in discovery.findings]
            outcomes = outcomes_of(extracted, model, candidates)
            findings = Summary(inputs, extracted, discovery, model, outcomes).findings(notes)
            files = _files(inputs, extracted, discovery, model, outcomes, findings)
        # Nothing is replaced until all is worked out.
        confirm_claim()
        findings = findings.model_copy(update={"seconds": dict(progress.seconds)})
        files[FINDINGS] = findings.model_dump_json(indent=2).encode() + b"\n"
        with progress.stage("save", "Saving the results"):
            run.publish(files, progress, superseded=f"{BUNDLE}/")
    return findings


def _files(
    inputs: Inputs,
    extracted: Extracted,
    discovery: Discovery,
    model: RepairedModel,
    outcomes: Outcomes,
    findings: Findings,
) -> dict[str, bytes]:
    """The results beside the findings, by their paths in the run."""
    classifier, table, repaired = inputs.classifier, inputs.table, model.repaired
    errors = surest_errors(inputs, extracted.val, outcomes)
    known = tuple(
        KnownSlice(one.id, one.name, finding.candidate.label, rule, taken_for(table, outcomes, at))
        for at, (one, finding, rule) in enumerate(zip(findings.slices, discovery.findings, model.rules, strict=True))
        if one.status == "confirmed"
    )
    names = classifier.classes.names
    bundle = Bundle(
        model.backbone, names, repaired.heads, repaired.method, known, classifier.output, inputs.given, table.bit_depth
    )
    taught = [*table.fingerprints[extracted.val]] if repaired.method != "none" else []
    if inputs.train_table and model.backbone is not classifier.backbone:
        taught += [*inputs.train_table.fingerprints]
    handed = model_files(inputs.handed, classifier.network) if inputs.handed else {}
    return {
        "predictions.parquet": parquet(predictions_table(extracted, outcomes, names)),
        "members.parquet": parquet(members_table(extracted, outcomes, [one.id for one in findings.slices])),
        "images.parquet": parquet(images_table(extracted, inputs.run)),
        REPORT: render(findings, list(galleries(inputs, discovery, outcomes)), errors).encode(),
        SHAREABLE: render(shareable(findings), shared=True).encode(),
        **probe_files(inputs, extracted, discovery),
        **{f"{CLASSIFIER}/{name}": content for name, content in handed.items()},
        f"{BUNDLE}/{learnt.NAME}": learnt.recorded([*inputs.learnt, *taught]),
        **{f"{BUNDLE}/{name}": content for name, content in bundle_files(bundle).items()},
    }
