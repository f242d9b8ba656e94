"""The built-in corpus, in which every phrase is a hypothesis already."""

from functools import cache
from importlib.resources import files
from typing import Literal

import yaml
from pydantic import BaseModel

from ladder_ray.core.hypotheses import Hypothesis, with_articles


class _Facet(BaseModel):
    sentence: str
    bare: str
    holds: str
    lacks: str
    region: Literal["centre", "edge"] | None = None
    background: bool = False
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
            if phrase in facet.opposites:
                lacks = facet.holds.format(facet.opposites[phrase])
            hypotheses.append(Hypothesis(phrase, holds, lacks, (sentence,), rivals, facet.region, facet.background))
    return tuple(hypotheses)


def _facets() -> list[_Facet]:
    text = files(__package__).joinpath("vocabulary.yaml").read_text(encoding="utf-8")
    return [_Facet.model_validate(facet) for facet in yaml.safe_load(text)]
