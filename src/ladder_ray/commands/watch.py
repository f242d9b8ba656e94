"""`ladder watch`: unlabelled traffic against the audit."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

import numpy as np

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, audited_backbone, finished_run, model_code, one_output, open_run
from ladder_ray.core.arrays import Ints, Texts
from ladder_ray.core.classes import Classes
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_keys
from ladder_ray.data.corrections import LabelList
from ladder_ray.data.folders import list_images
from ladder_ray.store.command_results import Gated, Watch

if TYPE_CHECKING:
    from ladder_ray.engine.finished_run import FinishedRun
    from ladder_ray.models.backbone import Backbone
    from ladder_ray.pipeline.traffic import Traffic
    from ladder_ray.store.bundle import Bundle


def watch(
    run: Place | Run,
    images: Place,
    *,
    model: Gated = "original",
    labels: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Watch:
    """Say what has changed in the images under a folder, and what accuracy to expect on them.

    `labels` is a table of `id` and `label` for some of them, which must have been drawn at random.
    """
    folder, chosen = open_run(run, config, settings)
    (output, findings), shown = one_output(folder.read_findings(), chosen), progress_for(progress)
    if model not in get_args(Gated):
        raise InputError(f'The model to watch is "original" or "repaired", not "{model}".')
    listed = None if labels is None else LabelList.read(Location.of(labels), chosen.data.encoding)
    files = list_images(Location.of(images), shown) if findings.models.classifier else None
    from ladder_ray.pipeline.traffic import Monitor
    from ladder_ray.store.bundle import read_bundle

    with finished_run(folder, chosen, shown, output) as opened:
        bundle = read_bundle(folder.root, model_code(run, chosen))
        if files:
            backbone = bundle.backbone if model == "repaired" else audited_backbone(run, opened, bundle, chosen)
            assert backbone
            traffic = _of_images(opened, *files, backbone, listed, chosen)
        else:
            traffic = _of_table(opened, Location.of(images), bundle, listed, chosen)
        repaired = next(one.heads for one in bundle.outputs if one.classes == opened.classes)
        with shown.stage("watch", "Comparing the traffic with the audit"):
            return Monitor(opened, opened.output.head if model == "original" else repaired, model, chosen).watch(
                traffic
            )


def _of_images(
    run: FinishedRun, root: Location, paths: list[str], backbone: Backbone, listed: LabelList | None, settings: Settings
) -> Traffic:
    from ladder_ray.engine.features import extract_features
    from ladder_ray.engine.unlabelled import unlabelled_table
    from ladder_ray.pipeline.traffic import Traffic

    rows, labels = _sample(ids := np.array(paths, object), run, listed, settings)
    table = unlabelled_table(run.runtime, root, ids[rows].tolist(), run.table.decoding)
    with run.runtime.progress.stage("extract", "Running the classifier"):
        limit = settings.data.max_unreadable
        shards = extract_features(run.runtime, table, backbone, run.output.head, {}, limit, cache="traffic").shards
    table, read = table.take(good := np.flatnonzero(shards.readable)), shards.places(good).read("vector", "properties")
    return Traffic(table.ids, table.fingerprints, read[0], labels[good], table, read[1], len(rows) - len(good))


def _of_table(
    run: FinishedRun, file: Location, bundle: Bundle, listed: LabelList | None, settings: Settings
) -> Traffic:
    from ladder_ray.engine.batch_prediction import feature_batches
    from ladder_ray.pipeline.traffic import Traffic

    assert bundle.precomputed
    batches = list(feature_batches(bundle.precomputed, file, settings))
    rows, labels = _sample(
        ids := np.array([one for names, _ in batches for one in names], object), run, listed, settings
    )
    features = np.vstack([vectors for _, vectors in batches])[rows]
    return Traffic(ids[rows], np.array([digest(one.tobytes()) for one in features], object), features, labels)


def _sample(ids: Texts, run: FinishedRun, listed: LabelList | None, settings: Settings) -> tuple[Ints, Ints]:
    """The rows to look at, which include all that have a label, and their labels."""
    from ladder_ray.pipeline.traffic import FEWEST_IMAGES

    if len(ids) < FEWEST_IMAGES:
        raise InputError(f"The traffic has {len(ids)} images, and it takes {FEWEST_IMAGES} to say anything of it.")
    labels = np.full(len(ids), -1)
    if listed:
        listed.require_among(ids.tolist(), "in the traffic")
        classes = Classes(run.classes, finding=run.classes[1] if run.findings.threshold else None)
        labels = listed.of(ids.tolist(), [classes])[:, 0]
    drawn = np.argsort(random_keys(ids, settings.seed, "traffic"))[: settings.watch.images]
    rows = np.union1d(drawn, np.flatnonzero(labels >= 0))
    return rows, labels[rows]
