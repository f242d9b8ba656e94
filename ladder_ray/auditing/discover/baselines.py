"""Discovery by a baseline finder. It reads the errors, so it proposes on one half of val and is tested on the other."""

from itertools import chain

import numpy as np

from ladder_ray.auditing.records import TaskData
from ladder_ray.core.errors import InputError
from ladder_ray.discover.causes import Candidates, Found, find_causes
from ladder_ray.discover.sources.baselines import find_slices
from ladder_ray.discover.sources.baselines.keywords import bias_to_text
from ladder_ray.discover.val import Val, Words
from ladder_ray.engine.feature_set import StoredClasses
from ladder_ray.engine.runtime import Runtime


def by_baseline(runtime: Runtime, data: TaskData, val: Val, rng: np.random.Generator) -> Found:
    features, halves, settings, words = data.features, data.halves, val.settings, val.words
    proposing, testing = (StoredClasses(features, rows, settings.seed) for rows in (halves.first, halves.second))
    first, second = (data.sample.take(np.flatnonzero(halves.sampled_in_second == half)) for half in (False, True))
    with runtime.progress.stage("propose", "Proposing slices"):
        if settings.discover.finder != "b2t":
            found = list(find_slices(proposing, features.head, settings.discover, settings.seed).values())
        elif words and words.can_read and words.fitter:
            projection = words.fitter.projection
            found = [
                bias_to_text(label, first, projection, words.bank, settings.discover) for label in proposing.labels
            ]
        else:
            raise InputError(
                "discover.finder=b2t needs words, and this encoder cannot read these images, or reads only the "
                "concepts of its reports. Choose another finder or encoder, or set encoder.check=false."
            )
    with runtime.progress.stage("confirm", "Testing them on held-out images"):
        if words and settings.discover.finder == "b2t":  # its words were chosen on the first half
            is_second = np.full(len(second.weights), True)
            words = Words(second, is_second, words.bank, can_read=words.can_read, rate=words.rate)
        held_out = Val(testing, val.classes, settings, words)
        return find_causes(held_out, Candidates(subgroups=list(chain.from_iterable(found))), rng)
