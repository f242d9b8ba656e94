"""Progress and results on the terminal. Users' text is printed as text: no markup and no control characters."""

import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TextIO

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ladder_ray.core.errors import printable, some
from ladder_ray.core.progress import Progress
from ladder_ray.core.slices import slice_name
from ladder_ray.report.formatting import capital, counted, listed, percent
from ladder_ray.run.command_results import Check, Evaluation, Probe, Probed, Trained, TrainedEncoder
from ladder_ray.run.findings import Findings

_WORST_GROUPS, _MOST_CHECKS, _MOST_CONCEPTS = 12, 30, 20  # rows to print: each list fits a screen
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_OUTCOMES = {"pass": "passes", "fail": "fails", "inconclusive": "too few to say"}
_PROBED = {
    "confirmed": "Confirmed.",
    "rejected": "Not confirmed: they are weak, but the phrase is not shown to describe them.",
    "suspected": "Suspected: the classifier is less sure there, but it errs hardly more.",
}
_SECONDS_APART = 5  # the least time between a log's lines of progress


class TerminalProgress(Progress):
    """A bar for the running stage and a line for each finished one. In a log, a line at every quarter instead."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(file=_stderr() if sys.stderr is sys.__stderr__ else sys.stderr, highlight=False)
        self._bar: bars.Progress | None = None
        self._quarter, self._last_line = 0, 0.0

    @contextmanager
    def stage(self, name: str, description: str) -> Iterator[None]:
        title, count = bars.TextColumn("{task.description}", markup=False), bars.TextColumn("{task.fields[count]}")
        description, earlier = (
            printable(description + f": {self.subject}" * bool(self.subject)),
            self.seconds.get(name, 0),
        )
        self._quarter = 0
        self._bar = bars.Progress(
            *(bars.SpinnerColumn(), title, bars.BarColumn(), count, bars.TimeElapsedColumn()),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._bar.add_task(description, total=None, count="")
        with self._bar, super().stage(name, description):
            yield
        seconds = self.seconds[name] - earlier
        if seconds >= 1 or not (self.subject or earlier):  # there may be many outputs, or many turns of one stage
            self._console.print(Text.assemble(("done ", "green"), description, (f" ({seconds:.0f} s)", "dim")))

    def advance(self, done: int, total: int, unit: str) -> None:
        if self._bar is None:
            return
        task, count = self._bar.tasks[0], f"{done:,} of {total:,} {unit}"
        if done < task.completed or total != task.total:  # one stage may count several things in turn
            self._quarter = 0
        self._bar.update(task.id, completed=done, total=total, count=count)
        is_due = min(task.elapsed or 0, time.monotonic() - self._last_line) > _SECONDS_APART
        if self._bar.disable and self._quarter < 4 * done // max(total, 1) < 4 and is_due:
            self._quarter, self._last_line = 4 * done // total, time.monotonic()
            self._console.print(Text(f"     {task.description}: {count}"))

    def say(self, news: str) -> None:
        self._console.print(Text(f"     {printable(news)}"), soft_wrap=True)


@cache
def _stderr() -> TextIO:
    """A second handle on standard error, because the first goes to the log while Ray works."""
    return os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="replace")


def print_findings(findings: Findings, report: str) -> None:
    """The verdict, which leads with the causes, and then any warnings."""
    console = Console(highlight=False, soft_wrap=True)
    if findings.outputs:
        console.print("", _outputs_table(findings), soft_wrap=False)
    headlines = [f"Cause {one.id}{f', for {one.output}' * bool(one.output)}: {one.name}." for one in findings.causes]
    for paragraph in findings.verdict:
        text = plain(paragraph)
        text.highlight_words(headlines, "bold")
        console.print()
        console.print(text)
    if notes := [*findings.warnings, *(f"Skipped: {one.what}. {one.why}" for one in findings.skipped)]:
        console.print()
        for note in notes:
            console.print(plain(note, "yellow" if note in findings.warnings else "dim"))
    lists = {"Unreadable": findings.unreadable, "Left out": findings.left_out, "Repeated": findings.duplicates}
    for title, images in lists.items():
        if images:
            # A warning has said why images were left out.
            named = [image.what if images is findings.left_out else f"{image.what}: {image.why}" for image in images]
            console.print(plain(f"{title}: {some(named, 2)}.", "dim"))
    console.print()
    console.print(plain(f"Report: {report}"))


def _outputs_table(findings: Findings) -> Table:
    where = "test" if findings.outputs[0].repair.test else "val"
    table = Table(f"On {where}", "Sensitivity", "Specificity", "AUROC", "Causes", "Repair", box=None)
    for one in findings.outputs:
        rates = (percent(one.rates.sensitivity.accuracy), percent(one.rates.specificity.accuracy))
        causes = " ".join(cause.id for cause in findings.causes if cause.output == one.name)
        auroc = f"{one.rates.auroc.value:.2f}" if one.rates.auroc else "n/a"
        table.add_row(plain(one.name), *rates, auroc, causes, one.repair.method)
    return table


def print_probe(probe: Probe) -> None:
    console = Console(highlight=False, soft_wrap=True)
    if probe.matching:
        console.print("The encoder takes these images to match the phrase best. Check that they do:")
        console.print(*(plain(f"  {one}", "dim") for one in probe.matching), sep="\n")
        console.print()
    console.print(*(plain(_probed(side), "bold" * (side.status == "confirmed")) for side in probe.slices), sep="\n")
    if not probe.slices:
        console.print("There are too few val images to test it on.")
    console.print()
    console.print(f"This is probe {probe.number} of the run, so it needs a p-value of {probe.level:.2g} or less.")
    if confirmed := [side.name for side in probe.slices if side.status == "confirmed"]:
        console.print(plain(f"The val images confirm that the classifier is weak on {listed(confirmed, 3)}."))
    else:
        console.print(plain(f'The val images do not confirm a weak slice for "{probe.phrase}".'))


def _probed(side: Probed) -> str:
    # Unless the words hold, they only order the images, and the top of that order need not match them.
    unverified = slice_name(side.class_name, f"{'most' if side.matches else 'least'} like it")
    name = capital(side.name if side.name_verified else unverified)
    if side.accuracy is None or side.rest_accuracy is None:
        return f"{name}: {'none of them' if side.accuracy is None else 'all of them'}, so nothing can be compared."
    rates = f"{percent(side.accuracy)} of {side.size:,} right, against {percent(side.rest_accuracy)} for the rest"
    if side.status == "rejected" and not side.weak:  # its p-value is of the phrase's order, and not of these rates
        return f"{name}: {rates}. Not confirmed: the errors are not shown to follow the phrase."
    return f"{name}: {rates} (p = {side.q_value:.2g}). {_PROBED[side.status]}"


def print_check(check: Check) -> None:
    table = Table("", "", "Images", "Right", "95% interval", "More needed", box=None)
    counts = Counter(one.outcome for one in check.checks)
    for one in check.checks[:_MOST_CHECKS]:
        span = " to ".join(percent(end, 1) for end in one.interval)
        mark = plain(_OUTCOMES[one.outcome], _COLOURS[one.outcome])
        needed = f"about {one.more_needed:,}" if one.more_needed else "at the bar" * (one.outcome == "inconclusive")
        name = one.name + (f", held to {one.min_accuracy:.4g}" if one.min_accuracy else "")
        table.add_row(mark, plain(name), f"{one.size:,}", percent(one.accuracy, 1), span, needed)
    console = Console(highlight=False)
    console.print(table)
    thin = " Inconclusive means too few images to say." * ("inconclusive" in counts)
    tally = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    console.print()
    held = f"the {check.model} model, held to {check.min_slice_accuracy:.4g} on the {check.images} images"
    console.print(plain(f"{check.outcome.capitalize()}: {held} ({tally}).{thin}", "bold"), soft_wrap=True)


def print_evaluation(scored: Evaluation) -> None:
    def figure(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.3f}"

    before, after = scored.original, scored.repaired
    scores = Table("On test", "Original", "Repaired", box=None)
    scores.add_row("Mean accuracy", percent(before.mean, 1), percent(after.mean, 1))
    scores.add_row("Worst group", percent(before.worst_group, 1), percent(after.worst_group, 1))
    scores.add_row("Worst group per class", *(percent(one.worst_group_per_class, 1) for one in (before, after)))
    scores.add_row("AUROC", figure(before.auroc), figure(after.auroc))
    groups = Table("Groups, the worst first", "Images", "Original", "Repaired", box=None)
    for group in sorted(scored.groups, key=lambda group: min(group.original, group.repaired))[:_WORST_GROUPS]:
        name = ", ".join([group.class_name, *(f"{key} {value}" for key, value in group.attributes.items())])
        groups.add_row(plain(name), f"{group.size:,}", percent(group.original, 1), percent(group.repaired, 1))
    found = f" Precision@10 {figure(scored.precision_at_10)}, AccGap {figure(scored.acc_gap)}"
    for part in (scores, "", groups, "", found):
        Console(highlight=False).print(part)


def print_trained(trained: Trained) -> None:
    lines = [f"Trained on {counted(trained.images, 'image')} of {len(trained.classes)} classes."]
    if trained.val_images:
        accuracy = percent(trained.val_accuracy, 1)
        lines.append(f"It is right on {accuracy} of {counted(trained.val_images, 'val image')}.")
    else:
        lines.append("There are no val images to measure it on. Audit it on other images than these.")
    lines += [f"Left out: {one.what}. {one.why}" for one in trained.skipped]
    if trained.unreadable:
        lines.append(f"Skipped as unreadable: {some(trained.unreadable)}.")
    for line in ("", *lines, "", f"Model: {trained.path}"):
        Console(highlight=False, soft_wrap=True).print(plain(line))


def print_trained_encoder(trained: TrainedEncoder) -> None:
    console, (low, high) = Console(highlight=False), trained.gain_interval
    held = f'{trained.held_out_patients:,} values of "{trained.group_column}"'
    held = held if trained.group_column else "no known patient. If a patient has several images, set data.group_column"
    retrieval = Table("Retrieval", "Before", "After", box=None)
    both = (trained.before, trained.after)
    retrieval.add_row("Report to image, AUROC", *(f"{one.auroc:.3f}" for one in both))
    among = f"of {trained.held_out_reports:,}"
    retrieval.add_row(f"Image to report, first {among}", *(percent(one.recall_at_1, 1) for one in both))
    retrieval.add_row(f"Image to report, first ten {among}", *(percent(one.recall_at_10, 1) for one in both))
    concepts = Table("Concept", "Reports", "AUROC", "Precision", "Readable", box=None)
    for one in sorted(trained.concepts, key=lambda one: -one.auroc)[:_MOST_CONCEPTS]:
        figures = (f"{one.mentions:,}", f"{one.auroc:.2f}", percent(one.precision), "yes" if one.readable else "no")
        concepts.add_row(plain(one.phrase), *figures)
    gain = f"The AUROC changes by {low:+.3f} to {high:+.3f} (95% interval)"
    outcome = (
        f"{gain}, so it is better than its base. Audit with: --set encoder.model={shlex.quote(trained.path)}"
        if trained.path
        else f"{gain}, so it is not shown to be better than its base, and no encoder was written. Give it more pairs, "
        "or try other settings of train_encoder."
    )
    console.print()
    learnt = f"Trained on {counted(trained.pairs, 'pair')}, and kept epoch {trained.best_epoch} of {trained.epochs}."
    console.print(plain(f"{learnt} Held out: {counted(trained.held_out_pairs, 'pair')}, of {held}."), soft_wrap=True)
    for skipped in trained.skipped:
        console.print(plain(f"Left out: {skipped.what}. {skipped.why}", "dim"), soft_wrap=True)
    for table in (retrieval, concepts) if trained.concepts else (retrieval,):
        console.print("", table)
    console.print("", plain(outcome, "bold"), sep="\n", soft_wrap=True)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
