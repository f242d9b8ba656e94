"""What an audit left out and why, and what its reader should be wary of."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.auditing.records import AuditedTask, AuxiliaryModels, Model, Reading
from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import some
from ladder_ray.core.settings import Settings
from ladder_ray.core.splits import FEW_CLASSES, FEWEST_IN_A_CLASS
from ladder_ray.data.listing import LeftOut, said_of
from ladder_ray.data.reports import MIN_PATIENTS
from ladder_ray.data.table import CONFLICT
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run.findings import Skipped

_MOST_LISTED = 10_000  # files for each reason, so that findings.json stays a few MB


def skipped_by_all(
    features: FeatureSet,
    model: Model,
    models: AuxiliaryModels,
    reading: Reading,
    absent_outputs: Sequence[str],
    settings: Settings,
) -> Iterator[Skipped]:
    """The parts of a whole run that were left out, and why."""
    if model.precomputed:
        yield Skipped(what="Slices in words, measured properties and pictures", why="The data has only features.")
    elif settings.encoder.model is None:
        yield Skipped(what="Slices and names in words", why="encoder.model is null.")
    yield from models.unnamed
    for role, helper in (("LLM", models.llm), ("VLM", models.vlm)):
        if helper and helper.failure:
            yield Skipped(what=f"The default {role}", why=helper.failure)
        elif helper and (reasons := helper.unanswered()):
            why = f"It gave no answer. Most often, {Counter(reasons).most_common(1)[0][0]}."
            yield Skipped(what=f"{len(reasons):,} of the prompts to the {role}", why=why)
    if models.encoder and reading.can_read and settings.discover.finder == "ladder":
        if models.llm is None and not reading.scores:
            corpus = " and of the corpus" * bool(models.corpus.sentences or (models.vlm and settings.corpus.captions))
            yield Skipped(
                what="Hypotheses from a language model",
                why=f"No LLM is configured, so the phrases of the built-in vocabulary{corpus} were the "
                "hypotheses. Set llm.model to use one.",
            )
        if models.corpus.reports and not reading.concepts:
            why = f"Too few patients' reports share a phrase. It takes {MIN_PATIENTS}, and most of them in val."
            yield Skipped(what="Names from the reports", why=why)
        if not models.may_quote:
            why = "They could identify a person. To send them to llm.endpoint, set corpus.send_reports=true."
            yield Skipped(what="Showing the corpus's sentences to the LLM", why=why)
    if absent_outputs:
        why = "Val has no labels for them, or only positives or only negatives. They keep their original heads."
        yield Skipped(what=f"The outputs {some(absent_outputs)}", why=why)
    if count := len(features.shards.unreadable):
        yield Skipped(
            what=f"{count:,} of {len(features.table):,} images", why=f"{said_of(count, 'They could not be read')}."
        )
    # Each of the other reasons has a warning.
    for why, count in Counter(file.why for file in features.table.left_out if file.expected).items():
        yield Skipped(what=f"{count:,} of the files or rows under the data", why=f"{said_of(count, why)}.")
    if not len(features.test):
        yield Skipped(what="Figures before and after the repair", why="There are no test images to measure them on.")


def skipped(audited: AuditedTask, models: AuxiliaryModels, reading: Reading, settings: Settings) -> Iterator[Skipped]:
    """The parts of one task's audit that did not run, and why."""
    features, discovery = audited.data.features, audited.discovery
    classes, labels, fewest = audited.data.classes, features.table.labels, settings.discover.min_images
    yield from discovery.untested
    parts = (features.val, audited.data.halves.sampled)
    in_val, sampled = (np.bincount(labels[rows], minlength=len(classes)) for rows in parts)
    are_few = np.count_nonzero(in_val) <= FEW_CLASSES  # or else a class is searched in its group of alike ones
    for what, where, why in (
        (
            "Classes",
            in_val == 0,
            "Val holds no images of them, so they were not searched, and no head was fitted to them.",
        ),
        (
            "Slices within",
            (in_val > 0) & (in_val < fewest),
            f"Too few images: a class needs {fewest} in val to be searched by itself.",
        ),
        (
            "Slices in words within",
            (in_val >= fewest) & (sampled < fewest) & bool(models.encoder and reading.can_read and not reading.scores),
            "The encoder's sample holds too few of their images. Raise encoder.sample.",
        ),
    ):
        if where.any() and (are_few or what == "Classes"):
            yield Skipped(what=f"{what} {some([classes[label] for label in np.flatnonzero(where)])}", why=why)
    for problem in dict.fromkeys(discovery.undivided.values()):
        names = [classes[label] for label, why in discovery.undivided.items() if why == problem]
        yield Skipped(what=f"Subgroups of {some(names)}", why=problem)
    if settings.repair.method == "lora" and not any(one.status == "confirmed" for one in discovery.findings):
        yield Skipped(what="The LoRA repair", why="No weak slice was confirmed for it to work on, so auto ran instead.")


def listed(left_out: Sequence[LeftOut]) -> list[Skipped]:
    """The files and rows that were left out, with those that a user would not expect first."""
    counts, found = Counter[str](), []
    for one in sorted(left_out, key=lambda one: (one.expected, not one.why.endswith(CONFLICT))):
        counts[one.why] += 1
        if counts[one.why] <= _MOST_LISTED:  # a name that is not UTF-8 could not be stored as it is
            name = os.fsencode(one.what).decode(errors="backslashreplace")
            found.append(Skipped(what=name, why=said_of(1, one.why)))
    return found


def class_warnings(features: FeatureSet, names: Sequence[str], predicted: Ints) -> Iterator[str]:
    """Warn of the classes whose val images are all wrong or all right. `predicted` covers the table's rows."""
    val, labels = features.val, features.table.labels[features.val]
    sizes, right = (np.bincount(one, minlength=len(names)) for one in (labels, labels[labels == predicted[val]]))
    enough = sizes >= (FEWEST_IN_A_CLASS if len(names) > FEW_CLASSES else 1)
    if all_wrong := [names[at] for at in np.flatnonzero(enough & (right == 0)).tolist()]:
        yield (
            f"Every val image of {some(all_wrong)} is classified wrongly, so no part of it can stand out. "
            "Check that the labels and the model's class names agree."
        )
    all_right = [names[at] for at in np.flatnonzero(enough & (right == sizes)).tolist()]
    if all_right and (len(names) <= FEW_CLASSES or 2 * len(all_right) > enough.sum()):  # of many, some always are
        yield (
            f"No val image of {some(all_right)} is classified wrongly, so no slice of it can be confirmed. "
            "Check that the classifier was not trained on val."
        )
