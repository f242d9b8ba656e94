"""Discovery by a baseline finder. It reads the errors, so it proposes on one half of val and is tested on the other."""

from itertools import chain

import numpy as np

from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.settings import Settings
from ladder_ray.discover.baselines import find_slices
from ladder_ray.discover.baselines.keywords import bias_to_text
from ladder_ray.discover.causes import Found, Words, as_causes
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.feature_set import ImageFeatures, StoredClasses
from ladder_ray.engine.runtime import Runtime


def by_baseline(
    runtime: Runtime,
    features: ImageFeatures,
    halves: ValSplit,
    sample: Sample,
    projection: Projection | None,
    bank: PhraseBank | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Found:
    proposing, testing = (StoredClasses(features, rows, settings.seed) for rows in (halves.first, halves.second))
    first, second = (sample.take(np.flatnonzero(halves.sampled_in_second == half)) for half in (False, True))
    chosen, rate = settings.discover, settings.confirm.false_discovery_rate
    with runtime.progress.stage("propose", "Proposing slices"):
        if chosen.finder == "b2t":
            if not (bank and projection):
                raise InputError(
                    "discover.finder=b2t needs words, and this encoder cannot read these images, or reads only the "
                    "concepts of its reports. Choose another finder or encoder, or set encoder.check=false."
                )
            found = [bias_to_text(label, first, projection, bank, chosen) for label in proposing.labels]
        else:
            found = list(find_slices(proposing, features.head, chosen, settings.seed).values())
    with runtime.progress.stage("confirm", "Testing them on held-out images"):
        words = Words(second, bank, ()) if bank else None
        return as_causes((), list(chain.from_iterable(found)), rate, testing, testing.of(None), words, settings, rng)
