"""The results of `keep`, `compare` and `watch` on the terminal."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from ladder_ray.core.errors import some
from ladder_ray.report.comparison import HEADINGS, cells, sections, summary
from ladder_ray.report.formatting import capital, counted, listed, percent
from ladder_ray.report.terminal import plain
from ladder_ray.run.command_results import Comparison, Watch
from ladder_ray.run.kept import KeptSlice

_MOST_ROWS = 12  # of each table, so that all fit a screen


def print_kept(slices: Sequence[KeptSlice], file: str) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for one in slices:
        how = "" if one.agreement is None else f" On val, its images and the cause's overlap by {one.agreement:.0%}."
        console.print(plain(f"Kept as {one.id}: {one.name}.{how}"))
    console.print(plain(f"To test them in an audit, add: --set {shlex.quote(f'slices.file={file}')}"))


def print_comparison(found: Comparison) -> None:
    console = Console(highlight=False)
    for title, rows in sections(found):
        table = Table(title, *HEADINGS, box=None)
        for one in rows[:_MOST_ROWS]:
            table.add_row(plain(capital(one.name), {"Worse": "red", "Better": "green"}.get(title, "")), *cells(one))
        if len(rows) > _MOST_ROWS:
            table.add_row(f"and {len(rows) - _MOST_ROWS:,} more")
        console.print("", table, sep="\n")
    console.print()
    for skipped in found.skipped:
        style = "yellow" if skipped in found.undecided else "dim"
        console.print(plain(f"Not compared: {skipped.what}. {skipped.why}", style), soft_wrap=True)
    console.print(plain(" ".join(summary(found)), "bold"), soft_wrap=True)


def print_watch(found: Watch) -> None:
    images, (low, high) = counted(found.images, "image"), map(percent, found.interval)
    if found.groups:
        images += f", which count as {found.groups:,}"
    lines = [f"The traffic has drifted ({images})." if found.drifted else f"No drift was found in {images}."]
    for one in (one for one in found.causes if one.grown):
        shares = f"from {percent(one.audited)} of the images to about {percent(one.share)}"
        lines.append(f"{'Kept slice' if one.kept else 'Cause'} {one.id} has grown {shares}: {one.name}.")
    if new := found.new:
        names = f" They are mostly {listed(new.names)}." if new.names else ""
        lines.append(f"{percent(new.share)} are unlike the audited images.{names} Look at {some(new.examples)}.")
    basis = f", with {counted(found.labelled, 'label')}" * bool(found.labelled)
    lines.append(
        f"Expect the {found.model} model to be right on {percent(found.expected_accuracy)} "
        f"(95% interval {low} to {high}{basis}), against {percent(found.audited_accuracy)} in the audit."
    )
    if found.doubt:
        more = "more" if found.labelled else "about 50"
        lines.append(f"Do not rely on that: {found.doubt}. Label {more} images at random, and give them with --labels.")
    if found.unreadable:
        lines.append(f"{capital(counted(found.unreadable, 'file'))} could not be read.")
    for line in ("", *lines, *found.notes):
        Console(highlight=False, soft_wrap=True).print(plain(line, "yellow" if line.startswith("Do not") else ""))
