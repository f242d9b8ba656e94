"""The places outside a run that it names. A run may be someone else's, who could name any file or any server.

So a run's manifest holds a keyed hash of each place that its user named, which nobody else can forge.
"""

import os
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from ladder_ray.core.errors import InputError
from ladder_ray.run.findings import Findings

DATA, MODEL = "DATA", "--model"


class OtherInputError(InputError):
    """A run from elsewhere leads to images or a classifier that it did not audit."""


def named_places(findings: Findings) -> dict[str, str]:
    """By the setting or the argument that named each."""
    settings = findings.settings
    places = {
        DATA: findings.data,
        MODEL: findings.models.classifier,
        "data.root": settings.data.root,
        "data.corrections": settings.data.corrections,
        "model.checkpoint": settings.model.checkpoint,
        "corpus.file": settings.corpus.file,
        "corpus.column": None if settings.corpus.file else settings.corpus.column,  # whose cells may be paths
        "slices.file": settings.slices.file,
        "encoder.model": settings.encoder.model,
    }
    places |= {
        f"surrogates.{at}": name for at, name in enumerate(findings.models.surrogates or settings.surrogates or ())
    }
    models = {"llm.model": settings.llm.model, "vlm.model": settings.vlm.model}
    models["edits.segmenter"] = settings.edits.segmenter
    places |= {key: name for key, name in models.items() if store_options(name or "")}
    return {key: place for key, place in places.items() if place}


def store_options(place: str) -> str:
    """The query of a URI, if it could send the user's credentials anywhere but where the user's environment does."""
    query = place.partition("?")[2] if "://" in place else ""
    return query if query and not _is_usual(query, os.environ.get("AWS_ENDPOINT_URL", "")) else ""


@lru_cache
def _is_usual(query: str, own_endpoint: str) -> bool:
    usual, own = {"scheme=https"}, urlsplit(own_endpoint)
    if own.netloc:
        usual |= {f"endpoint_override={own.netloc}", f"endpoint_override={own_endpoint}", f"scheme={own.scheme}"}
    return all(option in usual or re.fullmatch(r"region=[\w-]+", option) for option in unquote(query).split("&"))


def claims(findings: Findings) -> list[str]:
    """What the run's user vouches for."""
    places = named_places(findings)
    stores = filter(None, map(store_options, places.values()))
    return sorted({*(f"{key}={place}" for key, place in places.items()), *(f"store={store}" for store in stores)})
