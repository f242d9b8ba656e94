"""The repaired model as the files of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ladder_ray.auditing.records import AuditedClassifier, AuditedOutput
from ladder_ray.auditing.results.flags import Flagged
from ladder_ray.core.decoding import Decoding
from ladder_ray.run import in_memory, training_record
from ladder_ray.run.bundle import Bundle, KnownCause, bundle_files
from ladder_ray.run.runs import BUNDLE, CLASSIFIER


def model_files(
    classifier: AuditedClassifier, audited: Sequence[AuditedOutput], flags: Sequence[Flagged], decoding: Decoding
) -> dict[str, bytes]:
    """The bundle with its training record, and the classifier itself if it exists only in memory.

    An output that could not be audited keeps its original head, so that the bundle answers all that the model did.
    """
    backbone, given = audited[0].repaired.backbone, classifier.precomputed
    parts = {
        one.output: Bundle(backbone, one.classes.names, one.head, "none", (), one.output, given, decoding)
        for one in classifier.outputs or (classifier,)
    }
    for one, flagged in zip(audited, flags, strict=True):
        place, outcome = one.output.classifier.output, one.repaired.outcome
        parts[place] = replace(
            parts[place],
            heads=outcome.heads,
            method=outcome.method,
            slices=flagged.slices,
            causes=tuple(_causes(one)),
        )
    first, *others = parts.values()
    learnt = [*classifier.learnt_from, *(image for one in audited for image in one.repaired.learnt_from)]
    bundled = {
        training_record.NAME: training_record.recorded(learnt),
        **bundle_files(replace(first, others=(*others,))),
    }
    original = in_memory.model_files(classifier.in_memory, classifier.network) if classifier.in_memory else {}
    folders = {CLASSIFIER: original, BUNDLE: bundled}
    return {f"{folder}/{name}": content for folder, files in folders.items() for name, content in files.items()}


def _causes(audited: AuditedOutput) -> Iterator[KnownCause]:
    discovery, classes = audited.discovery, audited.output.classifier.classes.names
    for key, cause, rule in zip(audited.ids.causes, discovery.causes, audited.repaired.cause_rules, strict=True):
        if cause.attribute.subgroup:
            names = (discovery.findings[at].candidate.name(classes) for at in cause.weak(discovery.findings))
            yield KnownCause(key, cause.name(classes), None, tuple(names))
        else:
            yield KnownCause(
                key, replace(cause, attribute=replace(cause.attribute, label=None)).name(classes), rule, ()
            )
