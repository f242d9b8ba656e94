"""The findings without anything confidential: paths, images' ids, and any words from a corpus, a model or a header."""

import posixpath
from dataclasses import replace

from ladder_ray.core.hypotheses import QUOTING
from ladder_ray.core.slices import slice_name
from ladder_ray.data.vocabulary import built_in_sentences
from ladder_ray.report.verdict import with_verdicts
from ladder_ray.run.findings import Cause, Findings, Models, RepairResult, Slice


def shareable(findings: Findings) -> Findings:
    """Classes' names stay, and so do the values of the columns that the user named."""
    slices, models = tuple(map(_slice, findings.slices)), findings.models
    private = {one.id for one, new in zip(findings.slices, slices, strict=True) if one.name != new.name}
    causes = tuple(
        one.model_copy(update={"name": f"images whose description is withheld ({one.id})"})
        if _quotes_the_data(one) or (not one.is_confounder and one.slices[0] in private)
        else one
        for one in findings.causes
    )
    names = {one.name: new.name for one, new in zip(findings.causes, causes, strict=True)}

    def repair(own: RepairResult) -> RepairResult:
        attributes = (names.get(name, "an attribute whose description is withheld") for name in own.attributes)
        return own.model_copy(update={"attributes": tuple(attributes)})

    reading = findings.reading
    concepts = tuple(replace(one, phrase="") for one in reading.concepts) if reading else ()
    shared = findings.model_copy(
        update={
            "causes": causes,
            "kept": tuple(one.model_copy(update={"name": "its name is withheld"}) for one in findings.kept),
            "slices": slices,
            "repair": repair(findings.repair),
            "outputs": tuple(one.model_copy(update={"repair": repair(one.repair)}) for one in findings.outputs),
            "reading": reading and reading.model_copy(update={"concepts": concepts}),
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
    return with_verdicts(shared)


def _quotes_the_data(one: Cause | Slice) -> bool:
    """A sentence of the corpus may name a slice of any source."""
    return (one.source == "header" and '"' in one.name) or QUOTING in one.name


def _slice(one: Slice) -> Slice:
    """Words are kept only where they are known to be Ladder's own."""
    bare: dict[str, object] = {"retrieved": (), "also": (), "explanation": None}
    built_in = built_in_sentences().issuperset(one.sentences)
    if built_in and one.source not in ("corpus", "reports", "llm", "pair") and not _quotes_the_data(one):
        return one.model_copy(update=bare)
    name = slice_name(one.class_name, f"in slice {one.id}, whose description is withheld")
    return one.model_copy(update=bare | {"name": name, "hypothesis": name, "sentences": ()})


def _model(name: str | None) -> str | None:
    return "a local model" if name and (posixpath.isabs(name) or ":" in name or name.startswith(".")) else name
