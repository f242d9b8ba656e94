"""The built-in vocabulary: phrases in facets of rivals, nouns for kinds of thing, and their embeddings."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel
from safetensors import safe_open

from ladder_ray.core.arrays import Floats, unit
from ladder_ray.core.hypotheses import Hypothesis, photo_of, with_articles

EMBEDDINGS = Path(__file__).with_name("vocabulary.safetensors")


class _Facet(BaseModel):
    sentence: str
    bare: str
    holds: str
    lacks: str
    region: Literal["centre", "edge"] | None = None
    background: bool = False
    names_a_lack: bool = False
    has_a_measure: bool = False
    phrases: list[str]
    opposites: dict[str, str] = {}


@cache
def vocabulary() -> tuple[Hypothesis, ...]:
    """A phrase's rivals are its whole facet."""
    hypotheses = []
    for facet in _facets():
        sentences = [with_articles(facet.sentence.format(phrase)) for phrase in facet.phrases]
        rivals = (*sentences, facet.bare)
        for phrase, sentence in zip(facet.phrases, sentences, strict=True):
            holds, lacks = (with_articles(clause.format(phrase)) for clause in (facet.holds, facet.lacks))
            flags = facet.model_dump(include={"region", "background", "names_a_lack", "has_a_measure"})
            if phrase in facet.opposites:
                lacks, flags["names_a_lack"] = facet.holds.format(facet.opposites[phrase]), True
            hypotheses.append(Hypothesis(phrase, holds, lacks, (sentence,), rivals, **flags))
    return tuple(hypotheses)


@cache
def nouns() -> tuple[str, ...]:
    """Kinds of thing, such as "a palm tree" and "rice". The commonest words come first."""
    lines = Path(__file__).with_name("nouns.txt").read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


@cache
def built_in_sentences() -> frozenset[str]:
    return frozenset((*map(photo_of, nouns()), *(phrase.sentences[0] for phrase in vocabulary())))


@cache
def shipped_embeddings() -> Mapping[str, Floats]:
    """By their sentences. `scripts/embed_vocabulary.py` makes them with the default encoder."""
    with safe_open(EMBEDDINGS, "numpy") as file:
        vectors = unit(file.get_tensor("embeddings").astype("float32"))
        return dict(zip(json.loads(file.metadata()["sentences"]), vectors, strict=True))


def _facets() -> list[_Facet]:
    text = Path(__file__).with_name("vocabulary.yaml").read_text(encoding="utf-8")
    return [_Facet.model_validate(facet) for facet in yaml.safe_load(text)]
