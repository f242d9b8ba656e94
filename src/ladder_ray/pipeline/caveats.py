"""What an audit left out and why, and what its reader should be wary of."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.errors import some
from ladder_ray.core.settings import AUTO
from ladder_ray.core.splits import FEWEST_IN_A_CLASS
from ladder_ray.data.cells import spellings
from ladder_ray.data.images import FULL_DEPTH
from ladder_ray.data.listing import LeftOut
from ladder_ray.data.table import Table
from ladder_ray.discover.worded import FEW_CLASSES
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.findings import Skipped

_MOST_LISTED = 10_000  # for each reason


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
    yield from counted_by_reason(inputs.table.left_out)
    if not len(extracted.test):
        yield Skipped(what="Figures before and after the repair", why="There are no test images to measure them on.")


def counted_by_reason(left_out: Sequence[LeftOut]) -> Iterator[Skipped]:
    for why, count in Counter(one.why for one in left_out).items():
        yield Skipped(what=f"{count:,} of the files or rows under the data", why=f"{why}.")


def listed(left_out: Sequence[LeftOut]) -> list[Skipped]:
    """The first of each reason, and before the others those that nobody would expect."""
    counts, found = Counter[str](), []
    for one in sorted(left_out, key=lambda one: one.expected):
        counts[one.why] += 1
        if counts[one.why] <= _MOST_LISTED:  # a name that is not UTF-8 could not be stored as it is
            found.append(Skipped(what=os.fsencode(one.what).decode(errors="backslashreplace"), why=one.why))
    return found


def duplicates(table: Table) -> list[Skipped]:
    """The rows that repeat an earlier one under another name."""
    assert table.copies is not None
    rows = np.argsort(table.ranks)
    _, first, kinds = np.unique(table.copies[rows], return_index=True, return_inverse=True)
    found = np.column_stack([rows[first[kinds]], rows])[rows[first[kinds]] != rows].tolist()
    names = {row: f"{table.ids[row]} ({'test' if table.is_test[row] else 'val'})" for pair in found for row in pair}
    return [Skipped(what=names[row], why=f"the same as {names[twin]}") for twin, row in found]


def readings(inputs: Inputs, repeats: int) -> Iterator[str]:
    """How the data was read, where the user did not say."""
    table, group, chosen = inputs.table, inputs.data.group_column, inputs.settings.data
    for why, count in Counter(one.why for one in table.left_out if not one.expected).items():
        yield f"{count:,} of the images {'was' if count == 1 else 'were'} left out. {why}."
    if repeats:
        yield f"{repeats:,} of the images {'repeats' if repeats == 1 else 'repeat'} another. Copies count as one group."
    if group and chosen.group_column == AUTO:
        yield (
            f'Images with one value of "{group}" were kept together, and count as one group. '
            "To choose another column, or null for none, set data.group_column."
        )
    if group and (alone := spellings(inputs.data.sheet.take(table.rows.tolist()).column(group)).count("")):
        yield f'"{group}" is missing for {alone:,} of the images, so each of those counts as a group by itself.'
    if table.bit_depth != FULL_DEPTH and not chosen.bit_depth:
        yield (
            f"The 16-bit images use {table.bit_depth} bits, so {2**table.bit_depth - 1:,} was read as white. "
            "If the classifier was trained on another range, set data.bit_depth."
        )
    if inputs.given and inputs.given.scores != "logits":
        yield f"The table's scores are probabilities, as a {inputs.given.scores} gives, and were turned into logits."


def warnings(inputs: Inputs, extracted: Extracted, predicted: Ints, method: str) -> Iterator[str]:
    """None holds a path or an id, since the shareable report shows them too."""
    table, classes, val = inputs.table, inputs.classifier.classes, extracted.val
    labels, names = table.labels[val], classes.names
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
    if inputs.data.overlap():
        yield (
            f"Some values of {inputs.data.group_column} have images in two splits, so the figures may "
            "flatter the classifier and the repair."
        )
    if inputs.encoder and not classes.are_named:
        yield "The classes have no names, so no phrase could mention them. Give them with model.classes."
    train, asked = inputs.train_table, inputs.settings.repair
    taught = {*table.labels[extracted.val], *(train.labels if train else ())}
    absent = [name for at, name in enumerate(names) if at not in taught]
    if absent and asked.changes_backbone and method == asked.method:
        yield f"The repair changed the backbone with no image of {some(absent)}, and may do worse on them."
