"""The copies in some data, as a sentence and as a page of pictures."""

from typing import TYPE_CHECKING

import pandas as pd

from ladder_ray.report.formatting import counted

if TYPE_CHECKING:
    from ladder_ray.data.table import Table

_MOST_SETS = 100  # of each kind, on the page


def summary(listed: pd.DataFrame) -> str:
    if listed.empty:
        return "No image has a copy."
    sets = listed.drop_duplicates("set")
    said = (
        f"{counted(len(listed), 'image')} make {counted(len(sets), 'set')} of copies. Of those, {sets.leak.sum():,} "
        f"lie in more than one split, and {sets.conflict.sum():,} have more than one label."
    )
    learnt = listed[listed.audited & listed["set"].isin(listed["set"][listed.split == "train"])]
    if len(learnt):
        said += f" The audit took {len(learnt):,} of them for held out, though train has their copies."
    return said


def as_page(listed: pd.DataFrame, table: "Table") -> str:
    """`table` has the same rows."""
    from ladder_ray.report.page import environment
    from ladder_ray.report.pictures import PER_ROW, pictures_of

    kinds = {
        "With more than one label": listed.conflict,
        "In more than one split": listed.leak & ~listed.conflict,
        "Within one split": ~listed.leak & ~listed.conflict,
    }
    sections = []
    for title, chosen in kinds.items():
        sets = [images.head(PER_ROW) for _, images in listed[chosen].groupby("set")]
        # A picture's answer is where the page shows its split.
        shown = [
            list(pictures_of(table, images.index.to_numpy(), images.label.fillna(""), images.split.fillna("")))
            for images in sets[:_MOST_SETS]
        ]
        sections += [(title, len(sets), shown)] if sets else []
    return environment().get_template("copies.html").render(summary=summary(listed), sections=sections)
