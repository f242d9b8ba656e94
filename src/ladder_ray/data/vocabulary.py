"""The built-in corpus, in which every phrase is a hypothesis already."""

from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal

import yaml
from pydantic import BaseModel

from ladder_ray.core.hypotheses import Hypothesis, subject, with_articles


class _Facet(BaseModel):
    sentence: str
    bare: str
    holds: str
    lacks: str
    region: Literal["centre", "edge"] | None = None
    phrases: list[str]


@lru_cache(maxsize=64)
def vocabulary(class_name: str | None) -> tuple[Hypothesis, ...]:
    """The phrases as they read for one class, or for any. A phrase's rivals are its whole facet."""
    thing, hypotheses = subject(class_name), []
    noun = subject(None) if thing.endswith("ing") else thing  # not "where the reading is blue"
    for facet in _facets():
        sentences = [with_articles(facet.sentence.format(phrase, subject=thing)) for phrase in facet.phrases]
        rivals = (*sentences, with_articles(facet.bare.format(subject=thing)))
        for phrase, sentence in zip(facet.phrases, sentences, strict=True):
            holds, lacks = (with_articles(clause.format(phrase, subject=noun)) for clause in (facet.holds, facet.lacks))
            hypotheses.append(Hypothesis(phrase, holds, lacks, (sentence,), rivals, facet.region))
    return tuple(hypotheses)


@cache
def _facets() -> list[_Facet]:
    text = files(__package__).joinpath("vocabulary.yaml").read_text(encoding="utf-8")
    return [_Facet.model_validate(facet) for facet in yaml.safe_load(text)]
