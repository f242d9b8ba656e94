"""A comparison of two runs in words: as a page with pictures, and as Markdown for a pull request."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ladder_ray.core.errors import printable
from ladder_ray.report.formatting import capital, counted, listed, percent, points
from ladder_ray.report.page import environment
from ladder_ray.report.pictures import Picture
from ladder_ray.run.command_results import Compared, Comparison

_MOST_ROWS = 25  # of each table in Markdown, since a comment on a pull request has a limit
_TITLES = {
    "pass": "no regression",
    "fail": "the new model is worse somewhere",
    "inconclusive": "not everything could be compared",
}


def summary(found: Comparison, quoted: Callable[[str], str] = '"{}"'.format) -> Iterator[str]:
    worse, better = len(found.regressions), len(found.gains)
    gains = f"It is better on {counted(better, 'slice')}." if better else "It is not shown to be better anywhere."
    yield (
        f"B is worse than A on {counted(worse, 'slice')}. {gains}" if worse else f"B is not shown to be worse. {gains}"
    )
    if found.undecided:
        yield f"It cannot pass, since {counted(len(found.undecided), 'part')} could not be compared."
    if found.renamed:
        pairs = [f"{quoted(old)} with {quoted(new)}" for old, new in found.renamed.items()]
        yield f"Classes with the same images under other names were paired: {listed(pairs)}."
    if not found.paired:
        yield "The runs share few images, so each model was measured on its own. A difference may lie in the images."
    if found.relabelled:
        yield f"The runs differ on {counted(found.relabelled, 'label')}. Both models were held to those of B."


def sections(found: Comparison) -> list[tuple[str, Sequence[Compared]]]:
    """Of what has not changed, the kept slices come first, and then the largest falls."""
    rest = sorted(found.unchanged, key=lambda one: (one.kind not in ("overall", "kept"), (one.b or 0) - (one.a or 0)))
    parts = (("Worse", found.regressions), ("Better", found.gains), ("No clear change", rest))
    return [(title, rows) for title, rows in parts if rows]


def cells(one: Compared) -> tuple[str, ...]:
    """Under the headings `HEADINGS`."""
    change = "n/a" if one.a is None or one.b is None else points(one.b - one.a)
    span = " ({} to {})".format(*map(points, one.interval)) if one.interval else ""
    q = "<0.001" if one.q_value < 0.001 else f"{one.q_value:.3f}"
    return f"{one.size:,}", percent(one.a, 1), percent(one.b, 1), change + span, q


HEADINGS = ("Images", "A", "B", "Change in points", "q")


def as_page(found: Comparison, pictures: Mapping[str, Sequence[Picture]]) -> str:
    words = {"summary": list(summary(found)), "sections": sections(found), "cells": cells, "headings": HEADINGS}
    return environment().get_template("comparison.html").render(found=found, pictures=pictures, **words)


def as_markdown(found: Comparison) -> str:
    """Like the shareable report, it holds no path, no picture and no words from a corpus or a header."""
    lines = [f"### Ladder: {_TITLES[found.outcome]}", ""]
    lines += [" ".join(summary(found, _as_code))]
    for title, rows in sections(found):
        lines += ["", "| " + " | ".join((title, *HEADINGS)) + " |", "|---|" + "---:|" * len(HEADINGS)]
        for one in rows[:_MOST_ROWS]:
            lines.append(
                "| " + " | ".join((_as_code(capital(one.public_name)), *cells(one))).replace("| <", "| \\<") + " |"
            )
        lines += [f"| and {len(rows) - _MOST_ROWS:,} more |"] * (len(rows) > _MOST_ROWS)
    if found.skipped:
        lines += ["", f"Not compared: {', '.join(_as_code(one.what) for one in found.skipped)}."]
    return "\n".join(lines) + "\n"


def _as_code(text: str) -> str:
    """Inside a code span a name can be no link, image or mention."""
    return "`" + re.sub(r"[`\\]", "'", printable(text)).replace("|", "\\|") + "`"
