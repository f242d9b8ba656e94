"""The LoRA repair: from findings to a changed backbone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Ints, Texts, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.slices import Finding
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.train import fit_network
from ladder_ray.engine.tuning import Fisher, ImageFiles, Lora
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.classifier import head_of
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.extraction import extract_features, require_readable, run_backbones
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.repairs.fisher import Layer, adaptable_layers, important_layers
from ladder_ray.repairs.lora import Targets, loss_weights
from ladder_ray.repairs.methods import Repaired
from ladder_ray.repairs.operating import with_threshold
from ladder_ray.repairs.refit import refit_rule
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.shards import Shards
from ladder_ray.store.stages import Stage

_MOST_FOR_A_RULE = 20_000


@dataclass(frozen=True)
class _Lessons:
    """The images to learn from: val's, then train's."""

    paths: Texts
    fingerprints: Texts
    labels: Ints
    places: Ints  # of the finding that stands for each image, or -1
    weak: Bools


def adapted(inputs: Inputs, extracted: Extracted, findings: Sequence[Finding]) -> RepairedModel:
    """At least one of the findings must be confirmed."""
    settings, backbone, sources = inputs.settings, inputs.classifier.network, [extracted]
    if inputs.train_table:
        with inputs.progress.stage("extract-train", "Finding the slices in the train images"):
            sources.append(extract_features(inputs, inputs.train_table))
    parts = [_lessons(source, extracted, findings) for source in sources]
    lessons = _Lessons(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    images, in_val = ImageFiles(inputs.table.root, lessons.paths, backbone.view), len(parts[0].paths)
    layers, how = _layers(inputs, images, lessons, in_val)
    groups = np.unique(np.column_stack([lessons.labels, lessons.places]), axis=0, return_inverse=True)[1]
    targets = Targets(lessons.labels, groups, loss_weights(lessons.labels, lessons.weak))

    key = (backbone.fingerprint, lessons.fingerprints, *vars(targets).values(), layers)
    stage = Stage(inputs.run.stages, "lora", str, key, settings.lora, settings.seed)
    file, checkpoints = stage.folder / "merged.safetensors", CheckpointFile(stage.folder)
    with inputs.progress.stage("lora", "Training the adapters"), checkpoints.watched(inputs.progress):
        if not file.is_file() or stage.load() != digest(file.read()):
            job = Lora(backbone, layers, images, targets, settings.lora, settings.seed, checkpoints)
            weights = fit_network(inputs.cluster, job, settings.ray, inputs.run.scratch, settings.lora.batch_size)
            file.write(weights)
            stage.commit(digest(weights))
            checkpoints.remove()
    learnt = f"{in_val:,} val images" + (
        f" and {len(lessons.paths) - in_val:,} train images"
        if inputs.train_table
        else " alone, since the data has no train split"
    )
    account = f"The head and low-rank adapters were trained on {learnt}. The adapters were merged into {how}."
    return _model(inputs, extracted, replace(backbone, weights=file.read()), findings, account, layers)


def _lessons(source: Extracted, audited: Extracted, findings: Sequence[Finding]) -> _Lessons:
    """An image stands under the first confirmed slice that holds it, or else under its subgroup."""
    table, rows = source.table, source.val
    places, weak = np.full(len(table), -1), np.zeros(len(table), bool)
    for batch in source.batches(rows):
        examples = source.examples(batch)
        observed, labels = examples.observed, examples.labels
        for place, finding in reversed(list(enumerate(findings))):  # so that the first has the last word
            candidate, confirmed = finding.candidate, finding.status == "confirmed"
            if (confirmed or candidate.subgroup) and _applies(candidate.rule, source, audited):
                at = np.flatnonzero((candidate.label is None) | (labels == candidate.label))
                inside = batch[at[candidate.rule.holds(observed.take(at))]]
                places[inside], weak[inside] = place, confirmed
    return _Lessons(table.paths[rows], table.fingerprints[rows], table.labels[rows], places[rows], weak[rows])


def _applies(rule: Rule, source: Extracted, audited: Extracted) -> bool:
    """A column of numbers may be empty in train, and then it reads as another kind."""
    return rule.needs != "column" or source.table.columns[rule.key].dtype == audited.table.columns[rule.key].dtype


def _layers(inputs: Inputs, images: ImageFiles, lessons: _Lessons, in_val: int) -> tuple[tuple[Layer, ...], str]:
    """Importance is measured on val, since the classifier has seen the train images and their gradients are small."""
    backbone, settings, rng = inputs.classifier.network, inputs.settings, inputs.rng("fisher")
    names, weak = adaptable_layers(backbone.module(), backbone.view.input_size), lessons.weak[:in_val]
    if not settings.lora.fisher or weak.all():
        why = "every val image is in a weak slice" if settings.lora.fisher else "lora.fisher is off"
        return tuple(Layer(name, None, 1.0) for name in names), f"all {len(names)} layers, since {why}"
    sets = [rng.permutation(np.flatnonzero(side))[: settings.lora.fisher_images] for side in (weak, ~weak)]
    job = Fisher(backbone, names, images, lessons.labels, sets)
    key = [(lessons.fingerprints[rows], lessons.labels[rows]) for rows in sets]
    with inputs.progress.stage("fisher", "Measuring each layer's importance"):
        stage = Stage(inputs.run.stages, "fisher", list[list[float]], backbone.fingerprint, key)
        measured = stage.load_or(lambda: fit_network(inputs.cluster, job, settings.ray, inputs.run.scratch).tolist())
    return important_layers(names, *np.array(measured))


def _model(
    inputs: Inputs,
    extracted: Extracted,
    backbone: Backbone,
    findings: Sequence[Finding],
    account: str,
    layers: tuple[Layer, ...],
) -> RepairedModel:
    """Predictions come from the merged weights, by the same pass as the classifier's."""
    with inputs.progress.stage("extract-repaired", "Running the repaired model"):
        (shards,) = run_backbones(inputs, inputs.table, backbone)
        require_readable("The repaired model", inputs.table.paths, shards, extracted.shards.unreadable)
        rules = tuple(_rules(inputs, extracted, shards, findings))
    repaired = Repaired("lora", _head(inputs, extracted, backbone, shards), account, (), {})
    return RepairedModel(repaired, backbone, shards, rules, layers)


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
