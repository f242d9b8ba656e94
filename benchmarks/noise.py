"""How often a cause is named by a phrase when the encoder is noise, on a real classifier's features.

    python benchmarks/noise.py RUN [--runs 200]

RUN is a finished audit. Each simulated run gives every image and every sentence a random embedding. Subgroups may still
be confirmed, but any phrase that names a cause is false.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from stored import StoredAudit, reopen

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.splits import random_stream
from ladder_ray.data.vocabulary import nouns, vocabulary
from ladder_ray.discover.causes import Candidates, find_causes, propose, select_effects
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.projection import ScorerFitter, fit_projection
from ladder_ray.discover.sources.kinds import propose_kinds
from ladder_ray.discover.sources.subgroups.decomposition import find_subgroups
from ladder_ray.discover.val import Val, Words
from ladder_ray.engine.feature_set import StoredClasses


class Noise:
    def __init__(self, width: int, rng: np.random.Generator) -> None:
        self._width, self._rng, self._known = width, rng, dict[str, Floats]()

    def vectors(self, count: int) -> Floats:
        return unit(self._rng.standard_normal((count, self._width), np.float32))

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, self.vectors(len(new)), strict=True))
        return np.stack([self._known[text] for text in texts])


def names_a_phrase(audit: StoredAudit, seed: int) -> bool:
    settings, task, rng = audit.settings, audit.task, random_stream(seed, "noise")
    noise = Noise(task.sample.embeddings.shape[1], rng)
    sample = replace(task.sample, embeddings=noise.vectors(len(task.sample.weights)))
    examples, bank = sample.examples, PhraseBank(task.classes, noise, vocabulary(), nouns=nouns())
    projection = fit_projection(examples.observed.features, sample.embeddings, examples.labels)
    words = Words(sample, task.halves.sampled_in_second, bank, ScorerFitter(sample, projection))
    images, head = StoredClasses(task.features, task.features.val, seed), task.features.head
    val = Val(images, task.classes, settings, words)
    divided = (find_subgroups(head, None, settings.subgroups, seed, images.of(label)) for label in images.labels)
    subgroups = [*propose_kinds(val), *(subgroup for of_a_class in divided for subgroup in of_a_class.slices)]
    found = find_causes(val, Candidates(select_effects(val, propose(val), rng), subgroups), rng)
    return any(cause.attribute.description and cause.attribute.clause for cause in found.causes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    audit = reopen(arguments.run)
    count = sum(names_a_phrase(audit, seed) for seed in range(arguments.runs))
    print(f"{count} of {arguments.runs} runs named a cause by a phrase")


if __name__ == "__main__":
    main()
