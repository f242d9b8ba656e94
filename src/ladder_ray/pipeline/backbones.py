"""What the repairs that change the backbone share: their images, their training's stage, and the model after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Finding
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import head_of
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.extraction import extract_features, require_readable, run_backbones
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.repairs.methods import Repaired
from ladder_ray.repairs.operating import with_threshold
from ladder_ray.repairs.refit import refit_rule
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.shards import Shards
from ladder_ray.store.stages import Stage

_MOST_FOR_A_RULE = 20_000


def sources_of(inputs: Inputs, extracted: Extracted) -> tuple[list[Extracted], str]:
    """Val and any train split, whose images to learn from are each one's `val`; and those in words."""
    learnt = f"{len(extracted.val):,} val images"
    if not inputs.train_table:
        return [extracted], f"{learnt} alone, since the data has no train split"
    with inputs.progress.stage("extract-train", "Finding the slices in the train images"):
        train = extract_features(inputs, inputs.train_table)
    return [extracted, train], f"{learnt} and {len(train.val):,} train images"


def trained(inputs: Inputs, name: str, title: str, key: object, train: Callable[[CheckpointFile], bytes]) -> Backbone:
    """The classifier with the weights that `train` gives, or gave for the same `key`."""
    backbone = inputs.classifier.network
    stage = Stage(inputs.run.stages, name, str, backbone.fingerprint, key, inputs.settings.seed)
    file, checkpoints = stage.folder / "merged.safetensors", CheckpointFile(stage.folder)
    with inputs.progress.stage(name, title), checkpoints.watched(inputs.progress):
        if not file.is_file() or stage.load() != digest(file.read()):
            file.write(weights := train(checkpoints))
            stage.commit(digest(weights))
            checkpoints.remove()
    return replace(backbone, weights=file.read())


def repaired_model(
    inputs: Inputs, extracted: Extracted, backbone: Backbone, findings: Sequence[Finding], account: str
) -> RepairedModel:
    """Predictions come from the new weights, by the same pass as the classifier's."""
    with inputs.progress.stage("extract-repaired", "Running the repaired model"):
        (shards,) = run_backbones(inputs, inputs.table, backbone)
        require_readable("The repaired model", inputs.table.paths, shards, extracted.shards.unreadable)
        rules = tuple(_rules(inputs, extracted, shards, findings))
    repaired = Repaired(inputs.settings.repair.method, _head(inputs, extracted, backbone, shards), account, (), {})
    return RepairedModel(repaired, backbone, shards, rules)


def _head(inputs: Inputs, extracted: Extracted, backbone: Backbone, shards: Shards) -> Heads:
    head = head_of(backbone, inputs.classifier.output, None)
    if extracted.head.threshold is None:
        return head
    val = extracted.val
    logits = np.concatenate([head.logits(shards.read("vector", val[at])) for at in chunks(len(val), _MOST_FOR_A_RULE)])
    positive = inputs.table.labels[val] == 1
    said = (extracted.margins(val) > 0) == positive
    return with_threshold(head, logits[:, 1] - logits[:, 0], positive, said, inputs.settings.repair.hold)


def _rules(inputs: Inputs, extracted: Extracted, shards: Shards, findings: Sequence[Finding]) -> Iterator[Rule]:
    """Those of confirmed slices that read the features alone are fitted again, to the same members."""
    labels, val = inputs.table.labels, extracted.val
    for finding in findings:
        label, rule = finding.candidate.label, finding.candidate.rule
        if finding.status == "confirmed" and rule.needs == "features":
            rows = val if label is None else val[labels[val] == label]
            rows = rows[uniform_sample(labels[rows], _MOST_FOR_A_RULE, inputs.rng("refit"))]
            rule = refit_rule(shards.read("vector", rows), rule.holds(extracted.observed(rows)))
        yield rule
