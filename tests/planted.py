"""A planted world of gulls and wrens, where each word is an axis of the embedding, and its whole audit."""

from dataclasses import dataclass

import numpy as np
from helpers import ArrayClasses, examples_of

from ladder_ray.core.arrays import unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import Heads
from ladder_ray.core.hypotheses import Hypothesis
from ladder_ray.core.properties import MEASURES, by_name
from ladder_ray.core.settings import Settings
from ladder_ray.discover.causes import Candidates, find_causes, propose, select_effects
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import ScorerFitter, fit_projection
from ladder_ray.discover.sources.subgroups.decomposition import find_subgroups
from ladder_ray.discover.val import Val, Words

CLASSES = ("gull", "wren")
PLACES = ("sea", "forest", "snow", "street", "desert", "cave", "kitchen", "field")
FACETS = (PLACES, *(tuple(f"w{facet}x{at}" for at in range(10)) for facet in range(24)))  # as many as real photos show
WORDS = ("photo", *CLASSES, *(word for facet in FACETS for word in facet))
SENTENCES = tuple(f"photo {place}" for place in PLACES)
VOCABULARY = tuple(
    Hypothesis(word, f"in {word}", f"not in {word}", (f"photo {word}",), (*(f"photo {one}" for one in facet), "photo"))
    for facet in FACETS
    for word in facet
)
SEEN = 31  # the features hold the first words, and then the logit of "wren"
HEAD = Heads.single(np.outer([-0.5, 0.5], np.eye(SEEN + 1)[-1]), np.zeros(2))
_AXES = {word: at for at, word in enumerate(WORDS)}


class Axes:
    def embed_texts(self, texts):
        vectors = np.zeros((len(texts), len(WORDS)), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            vector[[_AXES[word] for word in text.split() if word in _AXES]] = 1
        return unit(vectors)


@dataclass(frozen=True)
class Scene:
    """What `harm` may go by."""

    labels: np.ndarray
    place: np.ndarray
    shows: dict
    properties: dict
    site: np.ndarray


def world(rng, harm, *, size=800, usual=0.85, blind=False, patients=False):
    """Gulls are mostly at sea and wrens in the forest. `harm` gives what each image loses of a margin of 2.05 ± 1.

    With `patients`, four images in a row show the same and share most of their margin's noise.
    """
    each = 4 if patients else 1

    def drawn(draw):
        return np.repeat(draw(size // each), each, axis=0)

    labels = np.arange(size) // each % 2
    place = np.where(drawn(rng.random) < usual, labels, 1 - labels)
    others = np.eye(10)[drawn(lambda count: rng.integers(10, size=(count, len(FACETS) - 1)))].reshape(size, -1)
    content = np.column_stack([np.ones(size), np.eye(2)[labels], np.eye(len(PLACES))[place], others])
    embeddings = unit((0 if blind else content) + 0.15 * rng.normal(size=content.shape)).astype(np.float32)
    properties = by_name(drawn(lambda count: rng.random((count, MEASURES))))
    site = drawn(lambda count: rng.choice(np.array(["a", "b", "c"], object), count))
    scene = Scene(labels, place, dict(zip(WORDS, content.T > 0, strict=True)), properties, site)
    margins = 2.05 + 0.8 * drawn(rng.standard_normal) + 0.6 * rng.normal(size=size) - harm(scene)
    features = np.column_stack([content[:, :SEEN] + 0.15 * rng.normal(size=(size, SEEN)), (2 * labels - 1) * margins])
    groups = np.arange(size) // each if patients else None
    examples = examples_of(
        labels, margins, features=features, groups=groups, properties=properties, columns={"site": site}
    )
    return Sample(examples, embeddings, np.ones(size))


def bank_of(vocabulary=VOCABULARY, corpus=()):
    return PhraseBank(CLASSES, Axes(), vocabulary, corpus, corpus)


def projection_of(sample):
    return fit_projection(sample.examples.observed.features, sample.embeddings, sample.examples.labels)


def words_of(sample, bank, llm=None, *, swapped=False):
    in_second_half = (np.arange(len(sample.weights)) >= len(sample.weights) // 2) != swapped
    return Words(sample, in_second_half, bank, ScorerFitter(sample, projection_of(sample)), llm)


def subgroups_of(val, head):
    classes = (val.images.of(label) for label in val.images.labels)
    divided = (find_subgroups(head, None, val.settings.subgroups, 0, examples) for examples in classes)
    return [subgroup for subgroups in divided for subgroup in subgroups.slices]


def search(val, rng, subgroups=(), confounders=()):
    """From the proposals of every source to the causes, as an audit goes."""
    effects = select_effects(val, propose(val), rng)
    return find_causes(val, Candidates(effects, subgroups, confounders), rng)


def audit(sample, *, llm=None, corpus=(), vocabulary=VOCABULARY, encoder=True, swapped=False, **changed):
    """Every step of discovery, as an audit runs them."""
    words = words_of(sample, bank_of(vocabulary, corpus), llm, swapped=swapped) if encoder else None
    val = Val(ArrayClasses(sample.examples), CLASSES, Settings(**changed), words)
    return search(val, np.random.default_rng(0), subgroups_of(val, HEAD))


def discover(harm, *, seed=0, blind=False, **options):
    return audit(world(np.random.default_rng(seed), harm, blind=blind), **options)


def names(found):
    return [cause.name(CLASSES) for cause in found.causes]


def all_findings(found):
    return [*(finding for cause in found.causes for finding in cause.findings), *found.others]


def out_of_place(scene):
    return 2.5 * (scene.labels != scene.place)
