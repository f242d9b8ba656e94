"""Results on the terminal. Users' text is printed as text: no markup and no control characters."""

import shlex
from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ladder_ray.core.errors import printable, some
from ladder_ray.report.cause_table import Row
from ladder_ray.report.commands import placed
from ladder_ray.report.formatting import capital, counted, percent
from ladder_ray.report.probe import about_a_side, about_the_matches, conclusion
from ladder_ray.report.verdict import Verdict, verdict
from ladder_ray.run.command_results import Check, Evaluation, Probe, Trained, TrainedEncoder
from ladder_ray.run.findings import Findings

_WORST_GROUPS, _MOST_CHECKS, _MOST_CONCEPTS = 12, 30, 20  # rows to print: each list fits a screen
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_OUTCOMES = {"pass": "passes", "fail": "fails", "inconclusive": "too few to say"}


def print_findings(findings: Findings, run: str, report: str, *, details: bool = False) -> None:
    """The verdict, and then any warnings. With `details`, the statistics too."""
    console, told = Console(highlight=False, soft_wrap=True), verdict(findings, run)
    if findings.outputs:
        console.print("", _outputs_table(findings), soft_wrap=False)

    def say(paragraph: str) -> None:
        """A terminal gets whole words. A command stays on one line, so that it can be copied."""
        text = plain(paragraph)
        text.highlight_regex(r"^(c\d+|Left over|Next):|`[^`]+`", "bold")
        console.print(text, soft_wrap="`" in paragraph or not console.is_terminal)

    for paragraph in ("", *told.opening):
        say(paragraph)
    if told.rows:
        console.print("", _causes_table(told), plain(told.legend, "dim"), "", sep="\n", soft_wrap=False)
    for paragraph in (*told.advice, *told.closing):
        say(paragraph)
    console.print()
    for paragraph in told.details if details else ():
        say(paragraph)
        console.print()
    for warning in findings.warnings:
        console.print(plain(placed(warning, run), "yellow"))
    for skipped in findings.skipped if details else ():
        console.print(plain(f"Skipped: {skipped.what}. {skipped.why}", "dim"))
    lists = {"Unreadable": findings.unreadable}
    if details:  # a warning has counted these
        lists |= {"Left out": findings.left_out, "Repeated": findings.duplicates}
    for title, images in lists.items():
        if images:
            named = [f"{image.what}: {image.why}" for image in images]
            console.print(plain(f"{title}: {some(named, 2)}.", "dim"))
    if not details:
        unsaid = f", and what was skipped ({len(findings.skipped)})" if findings.skipped else ""
        console.print(plain(f"The report and --details give the statistics{unsaid}.", "dim"))
    console.print(plain(f"Report: {report}"))


def _causes_table(told: Verdict) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for field, heading in zip(Row._fields, told.headings, strict=True):
        is_a_figure = field not in ("id", "name", "evidence")
        table.add_column(heading, justify="right" if is_a_figure else "left", no_wrap=field != "name", overflow="fold")
    for row in told.rows:
        table.add_row(plain(row.id, "bold"), plain(capital(row.name), "bold"), *row[2:])
    return table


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
        console.print(about_the_matches(probe), *(plain(f"  {file}", "dim") for file in probe.matching), "", sep="\n")
    for side in probe.slices[:_MOST_CHECKS]:
        console.print(plain(about_a_side(side, probe), "bold" if side.status == "confirmed" else ""))
    console.print("", *map(plain, conclusion(probe)), sep="\n")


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
