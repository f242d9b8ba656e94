"""What an audit left out and why, and what its reader should be wary of."""

from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.core.errors import some
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.store.findings import ClassResult, Skipped


def skipped(inputs: Inputs, extracted: Extracted, discovery: Discovery) -> Iterator[Skipped]:
    classes, labels, fewest = inputs.classifier.classes, inputs.table.labels, inputs.settings.discover.min_images
    if inputs.encoder is None:
        yield Skipped(what="Slices and names in words", why="encoder.model is null.")
    elif inputs.llm is None:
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


def warnings(inputs: Inputs, extracted: Extracted, classes: Sequence[ClassResult], method: str) -> Iterator[str]:
    if all_wrong := [one.name for one in classes if one.val.size and not one.val.right]:
        yield (
            f"Every val image of {some(all_wrong)} is classified wrongly, so no part of it can stand out. "
            "Check that the labels and the model's class names agree."
        )
    if all_right := [one.name for one in classes if one.val.size and one.val.right == one.val.size]:
        yield (
            f"No val image of {some(all_right)} is classified wrongly, so no slice of it can be confirmed. "
            "Check that the classifier was not trained on val."
        )
    table, train = inputs.table, inputs.train_table if method == "lora" else None
    if table.groups is not None:
        val, test = (set(table.group_names[table.groups[rows]]) for rows in (extracted.val, extracted.test))
        for split, names in (("val", val), ("train", train.group_names if train else ())):
            if both := test.intersection(names):
                yield (
                    f"{len(both):,} values of {inputs.settings.data.group_column} have images in both {split} and "
                    f"test. The repair trains on {split}, so the test figures may flatter it."
                )
    taught = {*table.labels[extracted.val], *(train.labels if train else ())}
    if method == "lora" and (absent := [name for at, name in enumerate(inputs.classifier.classes) if at not in taught]):
        yield f"LoRA changed the backbone with no image of {some(absent)}. The repaired model may do worse on them."
