"""A VLM's progressive explanation of a class's subgroups (section 3.3 of the subgroups paper)."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Annotated, Any

from PIL import Image, ImageDraw, ImageOps
from pydantic import BaseModel, Field, create_model

from ladder_ray.core.hypotheses import subject
from ladder_ray.core.protocols import LanguageModel, Prompt
from ladder_ray.core.slices import Explanation
from ladder_ray.data.images import jpeg
from ladder_ray.discover.prompts import captions

_TILE, _GUTTER = 160, 40  # pixels for each image of the composite, and for the row numbers

Rows = Sequence[Sequence[Image.Image]]  # some images of each subgroup


class Summary(BaseModel):
    in_common: str = Field(min_length=8, max_length=120)


def explain(vlm: LanguageModel, class_name: str, rounds: Iterable[Rows]) -> list[Explanation]:
    """Explain the subgroups (section 3.3). Each round's new images revise what each shares and what sets it apart.

    A round that the VLM will not answer changes nothing. If it answers none, there are no explanations.
    """
    explanations: list[Explanation] = []
    for rows in rounds:
        before = explanations or [Explanation("", "")] * len(rows)
        common = _summarise(vlm, rows, [old.common for old in before])
        different = _contrast(vlm, subject(class_name), rows, common, [old.difference for old in before])
        if different:
            explanations = [Explanation(*pair) for pair in zip(common, different, strict=True)]
    return explanations


def composite(rows: Rows) -> Image.Image:
    """Paste the images into one picture, with a numbered row for each subgroup."""
    sheet = Image.new("RGB", (_GUTTER + _TILE * max(map(len, rows)), _TILE * len(rows)), "white")
    for down, row in enumerate(rows):
        middle = (_GUTTER / 2, (down + 0.5) * _TILE)
        ImageDraw.Draw(sheet).text(middle, str(down + 1), "black", anchor="mm", font_size=_GUTTER * 0.8)
        for across, image in enumerate(row):
            tile = ImageOps.pad(image, (_TILE - 8, _TILE - 8), color="white")
            sheet.paste(tile, (_GUTTER + across * _TILE, down * _TILE + 4))
    return sheet


def _summarise(vlm: LanguageModel, rows: Rows, before: Sequence[str]) -> list[str]:
    described, prompts = iter(captions(vlm, chain(*rows))), []
    for row, old in zip(rows, before, strict=True):
        listing = "\n".join(f"- {text}" for text in [*islice(described, len(row)), old] if text)
        question = "Say in a few words what most of the pictures show."
        prompts.append(Prompt(f"These describe pictures of one group:\n{listing}\n\n{question}"))
    replies = zip(vlm.ask_all(prompts, Summary), before, strict=True)
    return [" ".join(reply.in_common.split()) if reply else old for reply, old in replies]


def _contrast(vlm: LanguageModel, thing: str, rows: Rows, common: Sequence[str], before: Sequence[str]) -> list[str]:
    listing = "\n".join(
        f"Row {at + 1}: {shared}" + (f" (so far set apart by: {old})" if old else "")
        for at, (shared, old) in enumerate(zip(common, before, strict=True))
    )
    question = (
        f'Each numbered row of this picture is one group of images of the class "{thing}". '
        f"What each row has in common:\n{listing}\n\n"
        "For each row, write a short caption that fits the images of that row and not those of the other rows."
    )
    phrase = Annotated[str, Field(min_length=8, max_length=80)]
    fields: dict[str, Any] = {f"row_{at + 1}": (phrase, ...) for at in range(len(rows))}
    sheet = composite(rows)
    reply = vlm.ask(Prompt(question, (jpeg(sheet, max(sheet.size)),)), create_model("Differences", **fields))
    return [" ".join(text.split()) for text in reply.model_dump().values()] if reply else []
