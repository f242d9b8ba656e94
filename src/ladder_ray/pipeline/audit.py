"""An audit from start to report: extract, discover, repair, write."""

from contextlib import nullcontext

from torch import nn

from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.pipeline.adapting import adapted
from ladder_ray.pipeline.discovery import discover, embed_corpus
from ladder_ray.pipeline.extraction import extract_features
from ladder_ray.pipeline.gallery import galleries, surest_errors
from ladder_ray.pipeline.gathering import gather
from ladder_ray.pipeline.outcomes import images_table, members_table, outcomes_of, predictions_table
from ladder_ray.pipeline.probing import keep_for_probes
from ladder_ray.pipeline.repairing import with_new_heads
from ladder_ray.pipeline.retraining import retrained
from ladder_ray.pipeline.summary import Summary
from ladder_ray.report.page import render
from ladder_ray.report.sharing import shareable
from ladder_ray.store.bundle import Bundle, KnownSlice, write_bundle
from ladder_ray.store.findings import Findings
from ladder_ray.store.handed import keep_model
from ladder_ray.store.runs import RunFolder


def audit(
    data: Data, source: str | nn.Module | None, run: RunFolder, settings: Settings, progress: Progress
) -> Findings:
    """Stages that the run has finished with the same inputs are read, not run again."""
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
        discovery = discover(inputs, extracted)
        if settings.repair.method == "lora" and any(one.status == "confirmed" for one in discovery.findings):
            model = adapted(inputs, extracted, discovery.findings)
        elif settings.repair.method != "lora" and settings.repair.changes_backbone:
            model = retrained(inputs, extracted, discovery.findings)
        else:
            model = with_new_heads(inputs, extracted, discovery)
        with progress.stage("report", "Writing the report"):
            candidates = [finding.candidate for finding in discovery.findings]
            outcomes = outcomes_of(extracted, model, candidates)
            findings = Summary(inputs, extracted, discovery, model, outcomes).findings()
            page = render(
                findings, list(galleries(inputs, discovery, outcomes)), surest_errors(inputs, extracted.val, outcomes)
            )
            shared = render(shareable(findings), shared=True)
            known = tuple(
                KnownSlice(one.id, one.name, candidate.label, rule)
                for one, candidate, rule in zip(findings.slices, candidates, model.rules, strict=True)
                if one.status == "confirmed"
            )
            predictions = predictions_table(extracted, outcomes, classifier.classes.names)
            members = members_table(extracted, outcomes, [one.id for one in findings.slices])
            images = images_table(extracted, run)
            heads, method = model.repaired.heads, model.repaired.method
            bundle = Bundle(
                model.backbone, classifier.classes.names, heads, method, known, classifier.output, inputs.given
            )
        # Nothing is replaced until all is worked out.
        confirm_claim()
        with run.rewriting():
            with progress.stage("save", "Saving the results"):
                run.write_table("predictions", predictions)
                run.write_table("members", members)
                run.write_table("images", images)
                run.report.write(page.encode())
                run.shareable.write(shared.encode())
                keep_for_probes(inputs, extracted, discovery)
                write_bundle(bundle, run.bundle)
                if inputs.handed:
                    keep_model(inputs.handed, classifier.network, run.classifier)
            findings = findings.model_copy(update={"seconds": dict(progress.seconds)})
            run.write_findings(findings)
    return findings
