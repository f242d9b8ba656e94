"""The repaired model as the files of a run."""

from collections.abc import Sequence
from dataclasses import replace

from ladder_ray.auditing.records import AuditedTask, Model
from ladder_ray.auditing.results.flags import Flagged
from ladder_ray.core.decoding import Decoding
from ladder_ray.discover.cause import Cause
from ladder_ray.run import in_memory, training_record
from ladder_ray.run.bundle import Bundle, BundledTask, KnownCause, bundle_files
from ladder_ray.run.runs import BUNDLE, CLASSIFIER


def model_files(
    model: Model, audited: Sequence[AuditedTask], flags: Sequence[Flagged], decoding: Decoding
) -> dict[str, bytes]:
    """The bundle with its training record, and the classifier itself if it exists only in memory.

    A task that could not be audited keeps its original head, so that the bundle answers all that the model did.
    """
    tasks = {task.name: BundledTask(task.classes.names, task.head, "none", task.classes.output) for task in model.tasks}
    for done, flagged in zip(audited, flags, strict=True):
        name, outcome = done.data.task.name, done.repaired.outcome
        causes = tuple(_known_cause(cause, done) for cause in done.discovery.causes)
        tasks[name] = replace(
            tasks[name],
            heads=outcome.heads,
            method=outcome.method,
            slices=flagged.slices,
            causes=causes,
            abstain=flagged.rule,
        )
    learnt = [*model.learnt_from, *(image for done in audited for image in done.repaired.learnt_from)]
    bundle = Bundle(audited[0].repaired.backbone, tuple(tasks.values()), model.precomputed, decoding)
    bundled = {training_record.NAME: training_record.recorded(learnt), **bundle_files(bundle)}
    original = in_memory.model_files(model.in_memory, model.classifier.network) if model.in_memory else {}
    folders = {CLASSIFIER: original, BUNDLE: bundled}
    return {f"{folder}/{name}": content for folder, files in folders.items() for name, content in files.items()}


def _known_cause(cause: Cause, audited: AuditedTask) -> KnownCause:
    classes = audited.data.classes
    if cause.attribute.is_of_one_class:
        return KnownCause(cause.id, cause.name(classes), None, tuple(part.name(classes) for part in cause.weak))
    anywhere = replace(cause, label=None)
    return KnownCause(cause.id, anywhere.name(classes), audited.repaired.scorers.get(anywhere.key), ())
