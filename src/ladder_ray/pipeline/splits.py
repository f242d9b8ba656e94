"""Val and test, made into images that are held out: from the classifier, and from each other."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ladder_ray.core.arrays import Ints, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import Spread
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import cut, random_keys
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.data.vectors import Given, Part
from ladder_ray.store.fingerprints import scan, scan_packs
from ladder_ray.store.shards import Shards

IN_TRAIN = "They are copies of train images"
LEARNT = "The model's own record says that it learnt from them"
IN_VAL = "They are test images that are copies of val images"
_ROUNDING = 1e-4  # of one image's features, between two batches
_ROWS_AT_ONCE = 8192


def train_fingerprints(data: Data, table: Table, given: Given | None, stages: Location, spread: Spread) -> set[str]:
    """Of the train images that could be copies of the table's. Only a file of the same size has to be read."""
    if given:
        rows = data.rows_in("train")
        parts = [(given, part) for part in given.parts(data.sheet.take(rows))] if rows else []
        return {one for found in spread(_vector_fingerprints, parts) for one in found}
    root, paths, packs = data.train_images
    sizes = {one.size for one in table.root.infos(table.paths.tolist())} if paths else set()
    alike = [path for path, one in zip(paths, root.infos(paths), strict=True) if one.size in sizes]
    return {one.fingerprint for one in scan(root, alike, stages, spread)} | scan_packs(packs, stages, spread)


def _vector_fingerprints(item: tuple[Given, Part]) -> list[str]:
    found = list[str]()
    with suppress(InputError):  # an audit does not need the features of train rows, so they may be missing
        for vectors in item[0].read(item[1]):
            found += (digest(vector.tobytes()) for vector in vectors)
    return found


def without_seen(table: Table, seen: Collection[str], why: str) -> Table:
    """Without the images that the classifier has learnt from."""
    dropped = np.array([one in seen for one in table.fingerprints], bool)
    if dropped[~table.is_test].all():
        others = " To audit it on the test images, set data.val=test." * bool((~dropped).any())
        raise InputError(f"None of the {(~table.is_test).sum():,} val images is held out. {why}.{others}")
    return table.without(dropped, why)


def separated(table: Table, shards: Shards, settings: Settings, *, has_splits: bool, images: bool) -> Table:
    """With copies of an image in one group and one split, and the rows in an order that only their content decides.

    So every later draw is the same however the table was sorted, and whatever the files are called.
    """
    copies = _copies(table, shards, images=images)
    in_val = np.isin(copies, copies[~table.is_test])
    table, copies = replace(table, copies=copies), copies[~(table.is_test & in_val)]
    table = table.without(table.is_test & in_val, IN_VAL)
    if len(np.unique(copies)) < len(copies):
        groups = _joined(copies, copies if table.groups is None else table.groups)
        first = np.unique(groups, return_index=True)[1]
        names = table.ids[first] if table.groups is None else table.group_names[table.groups[first]]
        table = replace(table, groups=groups, group_names=names)
    if not has_splits:
        keys = random_keys(table.fingerprints, settings.seed, "test")
        table = replace(table, is_test=cut(table.labels, table.groups, settings.data.test_share, keys))
    table = table.take(np.lexsort((table.labels, random_keys(table.fingerprints, 0, "order"), table.is_test)))
    if table.groups is None:
        return table
    groups, former = pd.factorize(table.groups)
    return replace(table, groups=groups, group_names=table.group_names[former])


def _copies(table: Table, shards: Shards, *, images: bool) -> Ints:
    """A number for each distinct image. One that was saved again without loss has the same measures and features."""
    rows, everything = np.flatnonzero(shards.readable), np.arange(len(table))
    by_content, by_pixels = everything.copy(), everything.copy()
    by_content[rows] = rows[_firsts(pd.factorize(table.fingerprints[rows])[0])]
    if images:
        measures = shards.read("properties", rows)
        twins = rows[_firsts(measures.view(f"V{measures[:1].nbytes}").ravel())]
        pairs = np.column_stack([rows, twins])[by_content[rows] != by_content[twins]]
        for batch in (pairs[at] for at in chunks(len(pairs), _ROWS_AT_ONCE)):
            own, other = (shards.read("vector", side) for side in batch.T)
            same = batch[np.linalg.norm(own - other, axis=1) <= _ROUNDING * np.linalg.norm(own, axis=1)]
            by_pixels[same[:, 0]] = same[:, 1]
    return _joined(by_content, by_pixels)


def _firsts(values: Ints) -> Ints:
    """For each value, the place where it first occurs."""
    _, first, kinds = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first[kinds])


def _joined(one: Ints, other: Ints) -> Ints:
    """The finest grouping of the rows that parts no group of either of these."""
    rows = np.arange(len(one))
    links = (np.tile(rows, 2), np.concatenate([_firsts(one), _firsts(other)]))
    graph = coo_array((np.ones(2 * len(rows), bool), links), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(graph, directed=False)[1], int)
