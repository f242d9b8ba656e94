"""Stages: keep test apart from val, and cut val into halves and a sample for the encoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ladder_ray.auditing.records import AnsweredTask, AuxiliaryModels
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import connected, cut, firsts, random_keys
from ladder_ray.data.corpus import corpus_of
from ladder_ray.data.reading import Data
from ladder_ray.data.table import IN_VAL, Table
from ladder_ray.discover.sampling import ValSplit, enriched_sample, uniform_sample
from ladder_ray.engine.feature_set import FeatureSet

# Images for the encoder, which costs several times what the classifier does: minutes on a laptop, and on a GPU.
_LIGHT_SAMPLE, _FULL_SAMPLE = 1_000, 20_000
_OF_A_CLASS, _MOST_AT_LIGHT = 20, 10_000  # at light effort, a sample of many classes grows with their number


def split_val(
    features: FeatureSet, tasks: Sequence[AnsweredTask], models: AuxiliaryModels, settings: Settings
) -> ValSplit:
    """Each image has its own random numbers, so that a corrected label changes little of the split."""
    table, val = features.table, features.val
    light = int(np.clip(_OF_A_CLASS * len(np.unique(table.labels[val])), _LIGHT_SAMPLE, _MOST_AT_LIGHT))
    size = (settings.encoder.sample or (light if models.light else _FULL_SAMPLE)) * bool(models.encoder)
    labels, keys = table.labels, partial(random_keys, table.fingerprints.take(val), settings.seed)
    in_second, in_sample = cut(labels[val], table.groups_of(val), 0.5, keys("halves")), np.zeros(len(val), bool)
    order, seen = np.argsort(keys("sample"), kind="stable"), models.seen(table)[val]
    # Favouring one task's low margins would bias the tests of the others, and margins rank all of val.
    if size and (tasks[0].task.name or seen.any()):
        order = order[~seen[order]]
        in_sample[order[uniform_sample(labels[val[order]], size, None)]] = True
        halves = ValSplit.of(val, in_second, in_sample)
        own = labels[halves.sampled]
        return replace(halves, weights=np.bincount(labels[val])[own] / np.bincount(own)[own])
    if size:
        own, margins = labels[val[order]], tasks[0].features.predictions.margins[val[order]]
        in_sample[order[enriched_sample(own, margins, size)]] = True
    return ValSplit.of(val, in_second, in_sample)


def split_test(features: FeatureSet, settings: Settings, *, has_splits: bool) -> FeatureSet:
    """Put the copies of an image in one group and one split, and cut test from val if the data has no splits.

    The rows come back in an order that only their content decides. So every later draw is the same however the table
    was sorted, and whatever the files are called.
    """
    table = features.table
    copies = table.fingerprints.codes() if table.copies is None else table.copies
    copies = np.where(features.shards.readable, copies, -1 - np.arange(len(table)))  # empty files are no one picture
    val_first = np.argsort(table.is_test, kind="stable")
    twins = val_first[firsts(copies[val_first])][np.argsort(val_first)]
    in_val = table.is_test & ~table.is_test[twins]
    conflicts = table.labels_differ(np.arange(len(table)), twins)
    table, copies = replace(table, copies=copies).without_copies(in_val, conflicts, IN_VAL), copies[~in_val]
    if len(np.unique(copies)) < len(copies):
        groups = connected(copies, copies if table.groups is None else table.groups)
        first = np.unique(groups, return_index=True)[1]
        names = table.ids.take(first) if table.groups is None else table.group_names.take(table.groups[first])
        table = replace(table, groups=groups, group_names=names)
    if not has_splits:
        keys = random_keys(table.fingerprints, settings.seed, "test")
        table = replace(table, is_test=cut(table.labels, table.groups, settings.data.test_share, keys))
    table = table.take(np.lexsort((table.labels, random_keys(table.fingerprints, 0, "order"), table.is_test)))
    if table.groups is not None:
        groups, former = pd.factorize(table.groups)
        table = replace(table, groups=groups, group_names=table.group_names.take(former))
    return features.of(table)


def without_test_reports(models: AuxiliaryModels, data: Data, table: Table, settings: Settings) -> AuxiliaryModels:
    """Data without splits was read whole, before test was cut from it."""
    if data.splits or settings.corpus.file or not settings.corpus.column:
        return models
    return replace(models, corpus=corpus_of(data, settings.corpus, table.rows[table.is_test].tolist()))
