"""How often a phrase is verified when the encoder is noise, on a real classifier's features.

    python benchmarks/noise.py RUN [--runs 1000]

RUN is a finished audit. Each simulated run cuts its val afresh, and gives every image and every sentence a random
embedding. Slices may still be confirmed, since a projection of noise is a direction among real features. Any verified
phrase is false.
"""

import argparse
from collections.abc import Sequence

import numpy as np
from stored import StoredAudit, reopen

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import random_stream
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.subgroups import name_subgroups
from ladder_ray.discover.projection import fit_projection
from ladder_ray.discover.propose import propose
from ladder_ray.discover.propose.from_language import propose_from_language
from ladder_ray.discover.subgroups.decomposition import find_subgroups
from ladder_ray.engine.feature_set import StoredHalf
from ladder_ray.pipeline.splits import split_val


class Noise:
    def __init__(self, width: int, rng: np.random.Generator) -> None:
        self._width, self._rng, self._known = width, rng, dict[str, Floats]()

    def vectors(self, count: int) -> Floats:
        return unit(self._rng.standard_normal((count, self._width), np.float32))

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, self.vectors(len(new)), strict=True))
        return np.stack([self._known[text] for text in texts])


def phrases_tested(audit: StoredAudit, seed: int, width: int) -> list[Finding]:
    settings, features = audit.settings.model_copy(update={"seed": seed}), audit.features
    noise, halves = Noise(width, random_stream(seed, "noise")), split_val(features, audit.models, settings)
    samples = (halves.proposing_sample, halves.testing_sample)
    first, second = (Sample(features.examples(rows), noise.vectors(len(rows))) for rows in samples)
    proposing, testing = (StoredHalf(features, rows, seed) for rows in (halves.proposing, halves.testing))
    examples, phrases = first.examples, PhraseBank(audit.classifier.classes.names, noise, vocabulary)
    projection = fit_projection(examples.observed.features, first.embeddings, examples.labels, SingleProcess())
    found = propose_from_language(proposing.labels, first, projection, phrases, None, settings.discover, Progress())
    candidates = list(propose(proposing, found.candidates, settings.discover))
    for label in proposing.labels:
        subgroups = find_subgroups(features.head, None, settings.subgroups, seed, proposing.of(label)).candidates
        candidates += name_subgroups([one for one in subgroups if one.tested], label, first, phrases)
    findings = confirm(candidates, testing, second, settings.confirm, random_stream(seed, "test"))
    return [finding for finding in findings if finding.candidate.description]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    audit = reopen(arguments.run)
    outcomes = [phrases_tested(audit, seed, audit.sample.embeddings.shape[1]) for seed in range(arguments.runs)]
    for what, count in (
        ("tested a phrase", sum(map(bool, outcomes))),
        ("verified a phrase", sum(any(one.name_verified for one in found) for found in outcomes)),
    ):
        print(f"{count} of {arguments.runs} runs {what}")


if __name__ == "__main__":
    main()
