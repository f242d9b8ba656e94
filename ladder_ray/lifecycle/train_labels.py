"""A finished run's train images, as a run of their own, so that their labels can be checked like val's."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import Settings
from ladder_ray.engine.features import extract_features
from ladder_ray.engine.train_split import with_files
from ladder_ray.lifecycle.audited_data import audited_data
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.models.backbone import Backbone
from ladder_ray.run.copies import copy_numbers


def with_train(run: FinishedRun, backbone: Backbone, settings: Settings) -> FinishedRun:
    """Its rows are the readable train images. It has no causes, and no test images."""
    runtime, data = run.runtime, audited_data(run, settings)[0]
    if not (train := data.train(run.audited_classes)):
        raise InputError(f'{data.place} has no "train" rows, so there are no more labels to check.')
    train = with_files(runtime, train, run.table.decoding)
    with runtime.progress.stage("extract-train", "Running the classifier on train"):
        limit = settings.data.max_unreadable
        features = extract_features(runtime, train, backbone, run.head, {}, limit, cache="train-features")
    train, classes = train.take(features.val), np.array(run.classes)
    with runtime.progress.stage("copies", "Looking for copies"):
        train = replace(train, copies=copy_numbers(train, runtime.file_executor(len(train)), runtime.out.stages))
    predictions = {
        "id": train.ids[:],
        "split": "train",
        "label": classes[train.labels],
        "original": classes[features.predictions.labels[features.val]],
        "filepath": [str(train.root / path) for path in train.paths],
    }
    return replace(
        run,
        findings=run.findings.model_copy(update={"causes": ()}),
        predictions=pd.DataFrame(predictions),
        table=train,
        stored=replace(features.shards, images=train.fingerprints),
    )
