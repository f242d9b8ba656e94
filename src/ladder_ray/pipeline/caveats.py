"""What an audit left out and why, and what its reader should be wary of."""

from collections.abc import Iterator

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import some
from ladder_ray.core.settings import PreprocessSettings
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.discover.permuted import permutation
from ladder_ray.discover.worded import FEW_CLASSES
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.findings import Skipped


def skipped(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> Iterator[Skipped]:
    classes, labels, fewest = inputs.classifier.classes.names, inputs.table.labels, inputs.settings.discover.min_images
    if inputs.given:
        yield Skipped(what="Slices in words, measured properties and pictures", why="The data has only features.")
    elif inputs.encoder is None:
        yield Skipped(what="Slices and names in words", why="encoder.model is null.")
    elif inputs.llm is None and inputs.settings.discover.finder == "ladder":
        corpus = " and of the corpus" if inputs.sentences or (inputs.vlm and inputs.settings.corpus.captions) else ""
        yield Skipped(
            what="Hypotheses from a language model",
            why=f"No LLM is configured, so the best-scoring phrases of the built-in vocabulary{corpus} were the "
            "hypotheses. Set llm.model to use one.",
        )
    in_val, proposing, sampled = (
        np.bincount(labels[rows], minlength=len(classes))
        for rows in (extracted.val, discovery.draw.proposing, discovery.draw.seen)
    )
    for what, where, why in (
        (
            "Classes",
            in_val == 0,
            "Val holds no images of them, so they were not searched, and no head was fitted to them.",
        ),
        (
            "Slices within",
            (in_val > 0) & (proposing < fewest),
            f"Too few images: a class needs about {2 * fewest} in val to be searched by itself.",
        ),
        (
            "Slices in words within",
            (proposing >= fewest) & (sampled < fewest) & (inputs.encoder is not None),
            "The encoder's sample holds too few of their images. Raise encoder.sample.",
        ),
    ):
        if where.any():
            yield Skipped(what=f"{what} {some([classes[label] for label in np.flatnonzero(where)])}", why=why)
    for problem in dict.fromkeys(one.problem for one in discovery.subgroups.whole):
        names = [classes[one.label] for one in discovery.subgroups.whole if one.problem == problem]
        yield Skipped(what=f"Subgroups of {some(names)}", why=problem)
    if inputs.settings.repair.method == "lora" and not any(one.status == "confirmed" for one in discovery.findings):
        yield Skipped(what="The LoRA repair", why="No weak slice was confirmed for it to work on, so auto ran instead.")
    if count := len(extracted.shards.unreadable):
        yield Skipped(what=f"{count:,} of {len(inputs.table):,} images", why="They could not be read.")
    if not len(extracted.test):
        yield Skipped(what="Figures before and after the repair", why="There are no test images to measure them on.")


def duplicates(extracted: Extracted, given: bool) -> list[Skipped]:
    """Rows that repeat another under a new name. Two images that agree in every measured property are one image."""
    table, rows = extracted.table, np.flatnonzero(extracted.shards.readable)
    marks = table.fingerprints[rows].astype("S") if given else extracted.shards.read("properties", rows)
    _, first, kinds = np.unique(marks.view(f"V{marks[:1].nbytes}").ravel(), return_index=True, return_inverse=True)
    found = np.column_stack([rows[first[kinds]], rows])[rows[first[kinds]] != rows].tolist()
    names = {row: f"{table.ids[row]} ({'test' if table.is_test[row] else 'val'})" for pair in found for row in pair}
    return [Skipped(what=names[row], why=f"the same as {names[twin]}") for twin, row in sorted(found)]


def warnings(inputs: Inputs, extracted: Extracted, predicted: Ints, method: str, repeats: int) -> Iterator[str]:
    """None holds a path or an id, since the shareable report shows them too."""
    table, classes, val = inputs.table, inputs.classifier.classes, extracted.val
    labels, names = table.labels[val], classes.names
    if renamed := permutation(labels, predicted[val]):
        pairs = some([f'"{names[label]}" as "{names[other]}"' for label, other in renamed.items()], 3)
        yield (
            f"The labels look permuted: the classifier would do far better with {pairs}. Check that the labels and "
            "the model's outputs are in the same order. Until then, trust nothing else here."
        )
    sizes, right = (np.bincount(one, minlength=len(names)) for one in (labels, labels[labels == predicted[val]]))
    enough = sizes >= (FEWEST_IN_A_CLASS if len(names) > FEW_CLASSES else 1)
    if all_wrong := [names[at] for at in np.flatnonzero(enough & (right == 0))]:
        yield (
            f"Every val image of {some(all_wrong)} is classified wrongly, so no part of it can stand out. "
            "Check that the labels and the model's class names agree."
        )
    if all_right := [names[at] for at in np.flatnonzero(enough & (right == sizes))]:
        yield (
            f"No val image of {some(all_right)} is classified wrongly, so no slice of it can be confirmed. "
            "Check that the classifier was not trained on val."
        )
    if repeats:
        yield (
            f"{repeats:,} of the images {'repeats' if repeats == 1 else 'repeat'} another. Repeats count as separate "
            "evidence, and one in both val and test flatters the repair."
        )
    if inputs.data.overlap():
        yield (
            f"Some values of {inputs.settings.data.group_column} have images in two splits, so the figures may "
            "flatter the classifier and the repair."
        )
    if inputs.classifier.source == str(inputs.run.classifier) and inputs.settings.preprocess == PreprocessSettings():
        yield (
            "The module's preprocessing was not stated, so that of its library's pretrained weights was used: see the "
            "footer. If it was trained with another, state that. If not, set preprocess.pretrained=true."
        )
    if inputs.encoder and not classes.are_named:
        yield "The classes have no names, so no phrase could mention them. Give them with model.classes."
    train, asked = inputs.train_table, inputs.settings.repair
    taught = {*table.labels[extracted.val], *(train.labels if train else ())}
    absent = [name for at, name in enumerate(names) if at not in taught]
    if absent and asked.changes_backbone and method == asked.method:
        yield f"The repair changed the backbone with no image of {some(absent)}, and may do worse on them."
