"""The sample of traffic that `watch` looks at, with all that is known of its labels and its groups."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ladder_ray.core.arrays import Floats, Ints, Texts
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import random_keys
from ladder_ray.data.columns import IMAGE_COLUMNS, LABEL_COLUMNS, Roles, id_key, image_paths
from ladder_ray.data.corrections import LabelList
from ladder_ray.data.labels import UNLABELLED, ClassLookup
from ladder_ray.data.later_tables import Conventions
from ladder_ray.data.listing import Listing
from ladder_ray.data.patients import patients_in
from ladder_ray.data.precomputed import LANDMARKS, Precomputed
from ladder_ray.data.sources import TABLE_SUFFIXES, open_listing, open_table
from ladder_ray.data.table import Table
from ladder_ray.engine.features import extract_features
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.lifecycle.unlabelled import unlabelled_table
from ladder_ray.models.backbone import Backbone
from ladder_ray.run.copies import copy_numbers

FEWEST_IMAGES = 20  # of traffic, and of the reference
_IF_TRUE = "If they are true labels of images that were drawn at random, give them with --labels."


@dataclass(frozen=True)
class Traffic:
    ids: Texts
    fingerprints: Texts
    features: Floats
    labels: Ints  # -1 where there is none
    table: Table | None = None  # where they are images
    measures: Floats | None = None
    unreadable: int = 0
    groups: Ints | None = None  # where the traffic names them
    notes: tuple[str, ...] = ()


class Sampler:
    def __init__(self, run: FinishedRun, settings: Settings, labels: Location | None, heads: Sequence[Heads]) -> None:
        """`heads` are those that may have answered the traffic, whose answers must not be taken for labels."""
        self._run, self._settings, self._heads, self._classes = run, settings, heads, run.audited_classes
        audited = run.findings.settings.data
        self._conventions = Conventions(settings.data, audited, run.findings.columns, run.state.label_names)
        self._listed = None if labels is None else self._label_list(labels)

    def of_table(self, file: Location, precomputed: Precomputed) -> Traffic:
        listing = open_listing(file, LANDMARKS, self._settings.data.encoding)
        ids, precomputed = self._conventions.ids(listing.sheet), precomputed.for_table(listing.sheet)
        rows, labels = self._drawn(ids)
        listing = replace(listing, sheet=listing.sheet.take(rows.tolist()))
        features = np.vstack([batch for part in precomputed.parts(listing.sheet) for batch in precomputed.read(part)])
        fingerprints = np.array([digest(vector.tobytes()) for vector in features], object)
        return self._described(Traffic(ids[rows], fingerprints, features, labels), listing)

    def of_images(self, root: Location, paths: Sequence[str], backbone: Backbone) -> Traffic:
        run, ids = self._run, np.array(paths, object)
        rows, labels = self._drawn(ids)
        table = unlabelled_table(run.runtime, root, ids[rows].tolist(), run.table.decoding)
        with run.runtime.progress.stage("extract", "Running the classifier"):
            limit = self._settings.data.max_unreadable
            shards = extract_features(run.runtime, table, backbone, run.head, {}, limit, cache="traffic").shards
        table = table.take(good := np.flatnonzero(shards.readable))
        with run.runtime.progress.stage("copies", "Looking for copies"):
            table = replace(table, copies=copy_numbers(table))
        features, measures = shards.places(good).read("vector", "properties")
        traffic = Traffic(
            table.ids[:], table.fingerprints[:], features, labels[good], table, measures, len(rows) - len(good)
        )
        if self._settings.data.group_column and any(patients := patients_in(root, list(table.paths))):
            traffic = replace(traffic, groups=_numbered(patients))
        folders, known = {posixpath.dirname(path) for path in paths}, ClassLookup(self._classes)
        if not self._listed and all(known.find(posixpath.basename(folder)) is not None for folder in folders):
            traffic = _noted(traffic, f"The folders are named for classes, but were not read as labels. {_IF_TRUE}")
        try:
            listing = self._metadata(table)
        except InputError as error:
            return _noted(traffic, f"The folder's table was not used. {error}")
        return self._described(traffic, listing) if listing else traffic

    def _label_list(self, file: Location) -> LabelList:
        if not file.is_file():
            raise InputError(f"The table of labels {file} does not exist.")
        usual = tuple(filter(None, ("id", self._conventions.roles.get("image"), *IMAGE_COLUMNS)))
        titles = tuple(dict.fromkeys((self._settings.data.id_column or "id", *usual)))
        listing = open_table(file, titles, self._settings.data.encoding)
        sheet, classes = listing.sheet, self._classes
        column = sheet.first(["corrected"]) or self._conventions.label_column(sheet, classes, LABEL_COLUMNS)
        labels = self._conventions.labels(listing, column or "label", classes)
        sheet = sheet.take((rows := np.flatnonzero(labels != UNLABELLED)).tolist())
        if not len(rows):
            raise InputError(f'{sheet.name}: "{column}" holds no labels.')
        ids = sheet.filled(self._conventions.id_column(sheet, usual) or "id")
        return LabelList(sheet, ids, [classes.names[label] for label in labels[rows]])

    def _drawn(self, ids: Texts) -> tuple[Ints, Ints]:
        """The rows to look at, and their labels. They are `watch.images` of all, and as many of the labelled."""
        if len(ids) < FEWEST_IMAGES:
            raise InputError(f"The traffic has {len(ids)} images, and it takes {FEWEST_IMAGES} to say anything of it.")
        labels, most = np.full(len(ids), UNLABELLED), self._settings.watch.images
        if self._listed:
            self._listed.require_among(ids.tolist(), "in the traffic")
            labels = self._listed.of(ids.tolist(), [self._classes])[:, 0]
        order = np.argsort(random_keys(ids, self._settings.seed, "traffic"))
        rows = np.union1d(order[:most], order[labels[order] != UNLABELLED][:most])
        return rows, labels[rows]

    def _metadata(self, table: Table) -> Listing | None:
        """The rows for these images, of a table that lies in their folder as an audit would look for it."""
        files, data = (table.root / f"metadata{suffix}" for suffix in TABLE_SUFFIXES), self._settings.data
        if (file := next((file for file in files if file.is_file()), None)) is None:
            return None
        listing = open_table(file, tuple(filter(None, (data.image_column, *IMAGE_COLUMNS))), data.encoding)
        paths = image_paths(listing.sheet, Roles.image_of(listing.sheet, data))
        rows = {id_key(path): row for row, path in enumerate(paths)}
        if unlisted := [path for path in table.paths if id_key(path) not in rows]:
            raise InputError(f"{file.name} does not list {unlisted[0]}.")
        return replace(listing, sheet=listing.sheet.take([rows[id_key(path)] for path in table.paths]))

    def _described(self, traffic: Traffic, listing: Listing) -> Traffic:
        """With the groups and the labels that its own table gives. The listing has the same rows."""
        try:
            if (names := self._conventions.groups(listing.sheet)) is not None:
                traffic = replace(traffic, groups=_numbered(names))
        except InputError as error:
            if self._settings.data.group_column != self._conventions.audited.group_column:
                raise
            traffic = _noted(traffic, f"No column was used to group the images. {error}")
        return traffic if self._listed else self._with_own_labels(traffic, listing)

    def _with_own_labels(self, traffic: Traffic, listing: Listing) -> Traffic:
        """A log may hold the model's own answers, or labels for only the images that someone complained of."""
        column = self._conventions.label_column(listing.sheet, self._classes)
        if not (found := column or listing.sheet.first(LABEL_COLUMNS)):
            return traffic
        unused = f'The labels in "{found}" were not used'
        if not column:
            return _noted(traffic, f"{unused}, since the audit's were in another column. {_IF_TRUE}")
        try:
            labels = self._conventions.labels(listing, column, self._classes)
        except InputError as error:
            return _noted(traffic, f"{unused}. {error} Then give them with --labels.")
        if (labels == UNLABELLED).any():
            return _noted(traffic, f"{unused}, since some are missing. {_IF_TRUE}")
        if any(np.array_equal(heads.predict(traffic.features).labels, labels) for heads in self._heads):
            return _noted(traffic, f"{unused}, since all are the model's own answers. {_IF_TRUE}")
        return replace(traffic, labels=labels)


def _numbered(names: Sequence[str]) -> Ints:
    """A row with no name is a group by itself."""
    cells = np.array(names, object)
    return np.where(cells == "", len(cells) + np.arange(len(cells)), pd.factorize(cells)[0])


def _noted(traffic: Traffic, note: str) -> Traffic:
    return replace(traffic, notes=(*traffic.notes, note))
