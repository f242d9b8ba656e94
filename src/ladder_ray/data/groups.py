"""The column that says which images are of one patient, lesion or video, and so are not independent evidence."""

import re
from collections.abc import Collection, Sequence

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import AUTO
from ladder_ray.data.cells import fold, spellings
from ladder_ray.data.sheet import Sheet

_PEOPLE = "patient|subject|participant|person|donor|mrn"
_THINGS = "lesion|study|case|exam|series|slide|specimen|video|group"
_BARE = re.compile(f"{_PEOPLE}|{_THINGS}")
_NUMBERED = re.compile(f".*(?:{_PEOPLE}|{_THINGS})(?:id|uid|instanceuid|no|nr|num|number|code|key)|patientname")
_FEWEST_GROUPS = 10  # a column of fewer values may as well hold categories
_ADVICE = "Name the column whose images belong together with data.group_column, or set it to null if none does."


def group_column(sheet: Sheet, setting: str | None, taken: Collection[str | None]) -> str | None:
    """The one that is set or, for `auto`, one that has such a name and repeats. `taken` have other uses."""
    if setting != AUTO:
        return setting
    used, found = {fold(name) for name in taken if name}, dict[str, Sequence[str]]()
    for title in sheet.header:
        name = re.sub(r"[\W_]", "", fold(title))
        if fold(title) in used or not (_BARE.fullmatch(name) or _NUMBERED.fullmatch(name)):
            continue
        cells = spellings(sheet.column(title))
        count = len(set(cells) - {""})
        if count == len(cells) - cells.count(""):
            continue
        if count >= _FEWEST_GROUPS:
            found[title] = cells
        # Under the names of things, a few values are categories, as the groups of a fairness benchmark are.
        elif not (re.fullmatch(_THINGS, name) or "group" in name):
            raise InputError(f'{sheet.name}: "{title}" is named like a group, but has only {count} values. {_ADVICE}')
    widest = [title for title, cells in found.items() if all(_holds(cells, other) for other in found.values())]
    if found and not widest:
        raise InputError(f"{sheet.name}: {some(list(found))} group the images in different ways. {_ADVICE}")
    return widest[0] if widest else None


def _holds(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether each inner group lies in one outer group, as a patient's lesions do."""
    pairs = {(small, large or row) for row, (small, large) in enumerate(zip(inner, outer, strict=True)) if small}
    return len(pairs) == len({small for small, _ in pairs})
