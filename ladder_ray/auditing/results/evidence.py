"""The pictures of a cause itself: images with it and without, where they differ, and what an edit did."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ladder_ray.auditing.records import AuditedTask, TaskData
from ladder_ray.auditing.results.gallery import answered, evenly_spaced
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.appearance import Appearance
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.data.images import UnreadableImageError, jpeg
from ladder_ray.discover.cause import EditTrial
from ladder_ray.discover.edits.edit import BOTH_WAYS
from ladder_ray.discover.edits.fitting import effect_sizes
from ladder_ray.discover.edits.use import Answers
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.scoring import TableScorer
from ladder_ray.models.classifier import Classifier
from ladder_ray.report.page import Averages, EditedPicture, Evidence, Gallery
from ladder_ray.report.pictures import PER_ROW, SIDE

_AVERAGED = 400  # images of each side
_CLEAR = 1.5  # the effect size at which the map is brightest, unless it has a larger one
_PAIRS = 3  # for adding, and for removing: a row of the page


def cause_pictures(
    runtime: Runtime, audited: AuditedTask, classifier: Classifier, outcomes: Outcomes
) -> Iterator[tuple[str, Evidence]]:
    """From val, whose rows are in random order, by the cause's id."""
    features, classes = audited.data.features, audited.data.classes
    table = features.table
    for cause in audited.discovery.causes:
        sides, averages, edits = None, None, list[tuple[EditedPicture, ...]]()
        if cause.is_confounder:
            members = outcomes.having(cause)
            inside, outside = (features.val[np.isin(features.val, members.rows) == side] for side in (True, False))
            shown = (_of_all_classes(rows, table.labels) for rows in (inside, outside))
            sides = Gallery(*(tuple(answered(table, classes, outcomes, rows)) for rows in shown))
            rows = np.concatenate([inside[:_AVERAGED], outside[:_AVERAGED]])
            images = TableScorer(runtime, table, None).appearance(rows, classifier.network.preprocessing)
            averages = _averages(images, np.isin(rows, inside))
        if trial := cause.trial:
            ways = zip(trial.use.ways, BOTH_WAYS, strict=True)
            edits = [tuple(_edited(audited.data, classifier, trial, way, add)) for way, add in ways]
        yield cause.id, Evidence(sides, averages, tuple(edits))


def _of_all_classes(rows: Ints, labels: Ints) -> Ints:
    """A side is mostly of one class, and the eye would take the class for the difference."""
    some = rows[uniform_sample(labels[rows], PER_ROW, None)]
    return some[np.argsort(labels[some], kind="stable")]


def _averages(images: Appearance, members: Bools) -> Averages:
    sizes = effect_sizes(images, members)
    heat = Image.fromarray((255 * sizes / max(sizes.max(), _CLEAR)).astype(np.uint8))
    means = (_image(images.thumbnails[side].mean(axis=0)) for side in (members, ~members))
    return Averages(*map(_enlarged, (*means, ImageOps.colorize(heat, "#101030", "#fff3a0", "#d0402c"))))


def _edited(
    data: TaskData, classifier: Classifier, trial: EditTrial, way: Answers, add: bool
) -> Iterator[EditedPicture]:
    """The answers that were turned get their share of the pictures, and no more."""
    table, classes = data.features.table, data.classes
    for at in evenly_spaced(way.turned[0], _PAIRS):
        row = way.rows[at]
        try:
            before = classifier.network.preprocessing.crop(table.image(row))
        except (InputError, UnreadableImageError):  # it has gone or changed since it was edited
            continue
        edited = (trial.edit.repeatably(before, add, sham=sham) for sham in (False, True))
        old, new, sham = (_enlarged(_image(pixels.numpy())) for pixels in (before, *edited))
        answer, sham_answer = (classes[label] for label in way.answers[:, at])
        label, original = classes[table.labels[row]], classes[data.features.predictions.labels[row]]
        yield EditedPicture(old, new, sham, table.ids[row], label, original, answer, sham_answer)


def _image(pixels: NDArray[np.generic]) -> Image.Image:
    return Image.fromarray(np.broadcast_to(pixels[:3], (3, *pixels.shape[1:])).transpose(1, 2, 0).astype(np.uint8))


def _enlarged(image: Image.Image) -> bytes:
    return jpeg(ImageOps.contain(image, (SIDE, SIDE)), SIDE)
