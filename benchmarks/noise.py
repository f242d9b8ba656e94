"""How often a phrase is verified when the encoder is noise, on a real classifier's features.

    python benchmarks/noise.py RUN [--runs 1000]

RUN is a finished audit. Each simulated run cuts its val afresh, and gives every image and every sentence a random
embedding. Slices may still be confirmed, since a projection of noise is a direction among real features. Any verified
phrase is false.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from stored import reopen

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import Alone
from ladder_ray.core.slices import Finding
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.confirm import confirm
from ladder_ray.discover.projection import fit_projection
from ladder_ray.discover.propose import propose
from ladder_ray.discover.subgroups import divide
from ladder_ray.discover.worded import Words
from ladder_ray.pipeline.discovery import Draw
from ladder_ray.pipeline.examples import Extracted, StoredHalf
from ladder_ray.pipeline.inputs import Inputs


class Noise:
    def __init__(self, width: int, rng: np.random.Generator) -> None:
        self._width, self._rng, self._known = width, rng, dict[str, Floats]()

    def vectors(self, count: int) -> Floats:
        return unit(self._rng.standard_normal((count, self._width), np.float32))

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, self.vectors(len(new)), strict=True))
        return np.stack([self._known[text] for text in texts])


def phrases_tested(inputs: Inputs, extracted: Extracted, width: int) -> list[Finding]:
    settings, noise, draw = inputs.settings, Noise(width, inputs.rng("noise")), Draw.of(inputs, extracted)
    seen, unseen = (Sample(extracted.examples(rows), noise.vectors(len(rows))) for rows in (draw.seen, draw.unseen))
    proposing, testing = (StoredHalf(extracted, rows, settings.seed) for rows in (draw.proposing, draw.testing))
    projection = fit_projection(seen.examples.observed.features, seen.embeddings, seen.examples.labels, Alone())
    words = Words(inputs.classifier.classes.names, seen, projection, noise, vocabulary, (), None, settings.discover)
    candidates = list(propose(proposing, words, settings.discover, Progress()).candidates)
    for label in proposing.labels:
        divided = divide(extracted.head, None, settings.subgroups, settings.seed, proposing.of(label))
        candidates += words.named([one for one in divided.candidates if one.tested], label)
    findings = confirm(candidates, testing, unseen, settings.confirm, inputs.rng("test"))
    return [finding for finding in findings if finding.candidate.wording]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    inputs, extracted = reopen(arguments.run)
    width = inputs.encoder.texts.embed_texts(["a photo"]).shape[1]
    outcomes = [
        phrases_tested(replace(inputs, settings=inputs.settings.model_copy(update={"seed": seed})), extracted, width)
        for seed in range(arguments.runs)
    ]
    for what, count in (
        ("tested a phrase", sum(map(bool, outcomes))),
        ("verified a phrase", sum(any(one.name_verified for one in found) for found in outcomes)),
    ):
        print(f"{count} of {arguments.runs} runs {what}")


if __name__ == "__main__":
    main()
