"""A stop for labels that look like the model's classes in another order, since every finding would then be false."""

import json

import numpy as np

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.discover.permuted import permutation
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.pipeline.examples import Extracted

_MOST_IMAGES = 20_000
_MOST_LISTED = 100  # classes, in the order that the message offers


def refuse_permuted(extracted: Extracted, classes: Classes) -> None:
    labels, names, head = extracted.table.labels, classes.names, extracted.head
    rows = extracted.val[uniform_sample(labels[extracted.val], _MOST_IMAGES, None)]
    features = extracted.shards.read("vector", rows)
    predicted = np.concatenate([head.logits(features[at]).argmax(axis=1) for at in head.batches(len(rows))])
    if not (renamed := permutation(labels[rows], predicted)):
        return
    pairs = some([f'"{names[label]}" as "{names[other]}"' for label, other in renamed.items()], 3)
    sources = {other: label for label, other in renamed.items()}
    spare = iter(sorted(set(sources) - set(renamed)))
    order = [
        names[sources.get(at, next(spare) if at in renamed and at not in sources else at)] for at in range(len(names))
    ]
    remedy = "Correct the labels, or the order of the model's classes."
    if classes.finding:
        remedy = "Check which label is the positive one, and name it with data.positive."
    elif len(names) <= _MOST_LISTED:
        remedy = (
            f"The likely order of the model's outputs is model.classes={json.dumps(order, ensure_ascii=False)}. "
            "Set that or, where the labels are indices, renumber them."
        )
    raise InputError(
        f"The labels look permuted: the classifier would do far better if you read {pairs}. {remedy} "
        "If the labels are right and the classifier is that wrong, set data.check_order=false."
    )
