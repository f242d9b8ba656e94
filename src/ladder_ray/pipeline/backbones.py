"""What the repairs that change the backbone share: their images, their training's stage, and the model after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import cut, random_keys
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import head_of
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.extraction import extract_features, require_readable, run_backbones
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.repairing import RepairedModel, rows_to_learn, training_of, worse
from ladder_ray.repairs.judging import balancing_weights
from ladder_ray.repairs.methods import Repaired
from ladder_ray.repairs.operating import with_threshold
from ladder_ray.repairs.refit import refit_rule
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.shards import Shards
from ladder_ray.store.stages import Stage

_MOST_FOR_A_RULE = 20_000
_HELD_OUT = 0.2  # of val


def sources_of(inputs: Inputs, extracted: Extracted) -> tuple[list[Extracted], str]:
    """Most of val and any train split, whose images to learn from are each one's `val`; and those in words."""
    table, judged = inputs.table, _held_out(inputs, extracted)
    most = replace(extracted, table=replace(table, is_test=table.is_test | np.isin(np.arange(len(table)), judged)))
    learnt = f"{len(most.val):,} of the {len(extracted.val):,} val images"
    if not inputs.train_table:
        return [most], f"{learnt} alone, since the data has no train split"
    with inputs.progress.stage("extract-train", "Finding the slices in the train images"):
        train = extract_features(inputs, inputs.train_table)
    return [most, train], f"{learnt} and {len(train.val):,} train images"


def _held_out(inputs: Inputs, extracted: Extracted) -> Ints:
    """The val images that a new backbone does not learn from. They set its threshold, and judge it."""
    table, val = inputs.table, extracted.val
    keys = random_keys(table.fingerprints[val], inputs.settings.seed, "judged")
    rows = val[cut(table.labels[val], table.groups_of(val), _HELD_OUT, keys)]
    if len(np.unique(table.labels[rows])) < 2:
        raise InputError("Val has too few images or groups to keep some of two classes back, to judge a new backbone.")
    return rows


def trained(inputs: Inputs, name: str, title: str, key: object, train: Callable[[CheckpointFile], bytes]) -> Backbone:
    """The classifier with the weights that `train` gives, or gave for the same `key`."""
    backbone = inputs.classifier.network
    stage = Stage(inputs.run.stages, name, str, backbone.fingerprint, inputs.table.bit_depth, key, inputs.settings.seed)
    file, checkpoints = stage.folder / "merged.safetensors", CheckpointFile(stage.folder)
    with inputs.progress.stage(name, title), checkpoints.watched(inputs.progress):
        if not file.is_file() or stage.load() != digest(file.read()):
            file.write(weights := train(checkpoints))
            stage.commit(digest(weights))
            checkpoints.remove()
    return replace(backbone, weights=file.read())


def repaired_model(
    inputs: Inputs, extracted: Extracted, backbone: Backbone, discovery: Discovery, account: str
) -> RepairedModel:
    """Predictions come from the new weights, by the same pass as the classifier's."""
    with inputs.progress.stage("extract-repaired", "Running the repaired model"):
        (shards,) = run_backbones(inputs, inputs.table, backbone)
        require_readable("The repaired model", inputs.table.paths, shards, extracted.shards.unreadable)
        rules = tuple(_rules(inputs, extracted, shards, discovery.findings))
    settings, rng = inputs.settings.repair, inputs.rng("repair")
    rows = rows_to_learn(inputs, extracted, discovery, rng)
    training, judged = training_of(inputs, extracted, discovery, rows, rng), np.isin(rows, _held_out(inputs, extracted))
    features, labels = shards.read("vector", rows[judged]), training.labels[judged]
    before = extracted.head.judged(training.features[judged], labels)[1]
    head = head_of(backbone, inputs.classifier.output, None)
    if extracted.head.threshold is not None:
        scores, positive = np.diff(head.logits(features))[:, 0], labels == 1
        head = with_threshold(head, scores, positive, before != positive, settings.hold)
    weights = balancing_weights(training)[judged]
    old, new = (float(np.average(~wrong, weights=weights)) for wrong in (before, head.judged(features, labels)[1]))
    if new < old and not settings.allow_worse:
        raise worse(settings.method, new, old)
    repaired = Repaired(settings.method, head, account, (), {"none": old, settings.method: new})
    return RepairedModel(repaired, backbone, shards, rules)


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
