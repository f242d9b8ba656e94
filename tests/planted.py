"""A planted world of gulls and wrens, where each word is an axis of the embedding."""

import numpy as np
from helpers import ArrayHalf, examples_of

from ladder_ray.core.arrays import unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.progress import Progress
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import ConfirmSettings, DiscoverSettings
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import fit_projection
from ladder_ray.discover.propose import propose
from ladder_ray.discover.propose.from_language import propose_from_language

CLASSES = ("gull", "wren")
PLACES = ("sea", "forest", "snow", "street", "desert", "cave", "kitchen", "field")
WORDS = ("photo", *CLASSES, *PLACES)
SENTENCES = tuple(f"photo {place}" for place in PLACES)


class Axes:
    def embed_texts(self, texts):
        return unit(np.array([[word in text for word in WORDS] for text in texts], float))


def places(_):
    return [Hypothesis(place, f"in {place}", f"not in {place}", (f"photo {place}",), SENTENCES) for place in PLACES]


def half(rng, harm, blind):
    """Gulls are mostly at sea and wrens in the forest. `harm` gives what each image's margin loses."""
    labels = np.arange(800) % 2
    place = np.where(rng.random(800) < 0.85, labels, 1 - labels)
    content = np.column_stack([np.ones(800), np.eye(2)[labels], np.eye(len(PLACES))[place]])
    features = content + 0.15 * rng.normal(size=content.shape)
    embeddings = unit((0 if blind else content) + 0.15 * rng.normal(size=content.shape))
    properties, site = by_name(rng.random((800, MEASURES))), rng.choice(np.array(["a", "b", "c"], object), 800)
    margins = 2.5 + rng.normal(size=800) - harm(labels, place, properties, site)
    examples = examples_of(labels, margins, features=features, properties=properties, columns={"site": site})
    return Sample(examples, embeddings)


def phrases_of(vocabulary=places, corpus=()):
    return PhraseBank(CLASSES, Axes(), vocabulary, corpus)


def projection_of(sample):
    return fit_projection(sample.examples.observed.features, sample.embeddings, sample.examples.labels, SingleProcess())


def candidates_of(sample, phrases, llm, settings):
    found = propose_from_language([0, 1], sample, projection_of(sample), phrases, llm, settings, Progress())
    return propose(ArrayHalf(sample.examples), found.candidates, settings)


def discover(harm, *, blind=False, llm=None, corpus=(), vocabulary=places, seed=0):
    rng = np.random.default_rng(seed)
    first, second = half(rng, harm, blind), half(rng, harm, blind)
    candidates = candidates_of(first, phrases_of(vocabulary, corpus), llm, DiscoverSettings())
    findings = confirm(candidates, ArrayHalf(second.examples), second, ConfirmSettings(), rng)
    return [finding for finding in findings if finding.status != "rejected"]


def out_of_place(labels, place, *_):
    return 2.5 * (labels != place)
