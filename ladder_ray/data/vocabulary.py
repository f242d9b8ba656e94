"""The built-in vocabulary: phrases in facets of rivals, nouns for kinds of thing, and their embeddings."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, TypeAdapter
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
    """A phrase's rivals are its whole facet, and a scale's are its other end."""
    hypotheses = []
    for facet in map(_Facet.model_validate, _read("vocabulary.yaml")):
        sentences = [with_articles(facet.sentence.format(phrase)) for phrase in facet.phrases]
        rivals = (*sentences, facet.bare)
        for phrase, sentence in zip(facet.phrases, sentences, strict=True):
            holds, lacks = (with_articles(clause.format(phrase)) for clause in (facet.holds, facet.lacks))
            flags = facet.model_dump(include={"region", "background", "names_a_lack", "has_a_measure"})
            if phrase in facet.opposites:
                lacks, flags["names_a_lack"] = facet.holds.format(facet.opposites[phrase]), True
            hypotheses.append(Hypothesis(phrase, holds, lacks, (sentence,), rivals, **flags))
    scales = TypeAdapter(list[Hypothesis]).validate_python(_read("scales.yaml"))
    return (*hypotheses, *(replace(scale, is_a_scale=True) for scale in scales))


@cache
def nouns() -> tuple[str, ...]:
    """Kinds of thing, such as "a palm tree" and "rice". The commonest words come first."""
    lines = Path(__file__).with_name("nouns.txt").read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


@cache
def built_in_sentences() -> frozenset[str]:
    return frozenset((*map(photo_of, nouns()), *(text for phrase in vocabulary() for text in phrase.sentences)))


@cache
def shipped_embeddings() -> Mapping[str, Floats]:
    """By their sentences. `scripts/embed_vocabulary.py` makes them with the default encoder."""
    with safe_open(EMBEDDINGS, "numpy") as file:
        vectors = unit(file.get_tensor("embeddings").astype("float32"))
        return dict(zip(json.loads(file.metadata()["sentences"]), vectors, strict=True))


def _read(name: str) -> Any:
    return yaml.safe_load(Path(__file__).with_name(name).read_text(encoding="utf-8"))
