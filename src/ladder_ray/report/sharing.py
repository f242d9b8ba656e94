"""The findings without anything confidential: paths, images' ids, and any words from a corpus or a model."""

import posixpath

from ladder_ray.core.slices import slice_name
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.report.verdict import verdict
from ladder_ray.store.findings import Findings, Models, Slice


def shareable(findings: Findings) -> Findings:
    """Classes' names stay, and so do the values of the columns that the user named."""
    slices, models = tuple(map(_slice, findings.slices)), findings.models
    names = {one.name: new.name for one, new in zip(findings.slices, slices, strict=True)}
    attributes = tuple(names.get(name, "a phrase of the user's") for name in findings.repair.attributes)
    shared = findings.model_copy(
        update={
            "slices": slices,
            "repair": findings.repair.model_copy(update={"attributes": attributes}),
            "suggestions": (),
            "unreadable": (),
            "left_out": (),
            "duplicates": (),
            "data": "",
            # The image's may be a pattern, which is a path.
            "columns": {role: name for role, name in findings.columns.items() if role != "image"},
            "models": Models(
                classifier=None,
                preprocessing=models.preprocessing,
                encoder=_model(models.encoder),
                surrogates=tuple(str(_model(one)) for one in models.surrogates),
                llm=_model(models.llm),
                vlm=_model(models.vlm),
            ),
        }
    )
    return shared.model_copy(update={"verdict": tuple(verdict(shared))})


def _slice(one: Slice) -> Slice:
    """Words are kept only where they are known to be Ladder's own."""
    bare: dict[str, object] = {"retrieved": (), "also": (), "explanation": None}
    phrases = {phrase.sentences: phrase for name in (None, one.class_name) for phrase in vocabulary(name)}
    own = phrases.get(one.sentences)
    if not one.sentences or (own and one.hypothesis.endswith((own.holds, own.lacks))):
        return one.model_copy(update=bare)
    name = slice_name(one.class_name, f"in slice {one.id}, whose description is withheld")
    return one.model_copy(update=bare | {"name": name, "hypothesis": name, "sentences": ()})


def _model(name: str | None) -> str | None:
    return "a local model" if name and (posixpath.isabs(name) or ":" in name or name.startswith(".")) else name
