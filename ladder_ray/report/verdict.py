"""The verdict, the same in the terminal, the report, the viewer and a notebook. It says what the evidence allows."""

from collections.abc import Iterator

from ladder_ray.report import repair_account
from ladder_ray.report.account import FAR, account, kept_account
from ladder_ray.report.advice import advice
from ladder_ray.report.cause_table import HEADINGS, LEGEND, Row, rows_of
from ladder_ray.report.commands import placed
from ladder_ray.report.formatting import counted, listed, percent
from ladder_ray.run.findings import Cause, Findings, Record, Tally

_HEADLINES, _MOST_ROWS = 3, 4  # causes that get advice, and rows of the table
_TOO_SMALL = 0.01  # a cause that holds a smaller share of the errors is not worth acting on (a round number)
_COULD_EXIST = "One that is small, or that nothing here describes, could still exist."


class Verdict(Record):
    """Commands stand in backticks."""

    opening: tuple[str, ...]
    headings: tuple[str, ...] = HEADINGS
    rows: tuple[Row, ...]
    legend: str
    advice: tuple[str, ...]
    closing: tuple[str, ...]
    details: tuple[str, ...]  # shown on request

    def paragraphs(self) -> tuple[str, ...]:
        """As `findings.json` has it."""
        return (*self.opening, *(row.sentence() for row in self.rows), *self.advice, *self.closing)


def verdict(findings: Findings, run: str = "RUN") -> Verdict:
    """`run` is the run's place, so that each command runs as it is shown."""
    names: list[str | None] = [output.name for output in findings.outputs] or [None]
    parts = dict(zip(names, findings.by_output(), strict=True))
    rows, told = list[Row](), list[tuple[Cause, Findings]]()
    for cause in findings.causes:
        part = parts[cause.output if findings.outputs else None]
        own = [_for_output(row, cause, findings) for row in rows_of(cause, part)]
        if _matters(cause, part) and len(rows) + len(own) <= _MOST_ROWS:
            rows += own
            told.append((cause, part))
    opening = _opening_of_outputs(findings) if findings.outputs else _opening(findings, len(told))
    closing = _closing_of_outputs(findings) if findings.outputs else _closing(findings)
    texts = {
        "opening": opening,
        "advice": [f"{cause.id}: {advice(cause, part)}" for cause, part in told[:_HEADLINES]],
        "closing": closing,
        "details": [text for part in parts.values() for text in _details(part)],
    }
    more = len(findings.causes) - len(told)
    legend = f"{LEGEND} The report has {more:,} more." if more else LEGEND
    return Verdict(
        rows=rows, legend=legend, **{name: [placed(text, run) for text in some if text] for name, some in texts.items()}
    )


def with_verdicts(findings: Findings) -> Findings:
    """A multi-label model has a verdict for each output, and one for the whole."""
    outputs = (
        output.model_copy(update={"verdict": verdict(part).paragraphs()})
        for output, part in zip(findings.outputs, findings.by_output(), strict=False)
    )
    return findings.model_copy(update={"outputs": tuple(outputs), "verdict": verdict(findings).paragraphs()})


def _for_output(row: Row, cause: Cause, findings: Findings) -> Row:
    return row._replace(name=f"for {cause.output}, {row.name}") if findings.outputs else row


def _opening(findings: Findings, told: int) -> Iterator[str]:
    yield " ".join(
        filter(None, (_accuracy(findings), _threshold(findings), _worst_class(findings), _explained(findings, told)))
    )
    yield _small_classes(findings) or ""


def _explained(findings: Findings, told: int) -> str:
    count = len(findings.causes)
    if not count:
        other = "other " * any(one.weak for one in findings.kept)
        is_faultless = findings.val.right == findings.val.size
        return "" if is_faultless else f"No {other}cause of its errors was found. {_COULD_EXIST}"
    if not told:
        return (
            f"No cause was found that holds even {percent(_TOO_SMALL)} of its errors. The report has "
            f"{counted(count, 'smaller one')}."
        )
    if findings.explained is None or not findings.explained.val.share:
        return f"Ladder found {counted(count, 'cause')}."
    held = findings.explained.val
    return (
        f"Ladder found {counted(count, 'cause')}, whose images hold {percent(held.share)} of its errors. "
        f"If they did as well as the rest, {percent(max(held.excess, 0))} of its errors would go."
    )


def _closing(findings: Findings) -> Iterator[str]:
    yield from _sites(findings)
    yield from _kept(findings)
    if findings.val.right == findings.val.size and findings.repair.method == "none" and not findings.causes:
        yield "With no errors there is nothing to explain or repair. Audit it on harder images, or on more."
        return
    yield " ".join(filter(None, (_left_over(findings), _confusable(findings))))
    if findings.format == 1:  # or the verdict of all the outputs says it
        yield from _unread(findings)
    yield " ".join(filter(None, (_repair(findings), repair_account.abstention(findings))))
    yield repair_account.offer(findings)
    yield _next_step(findings)


def _repair(findings: Findings) -> str:
    return repair_account.repair_line(findings, next((one for one in findings.causes if _matters(one, findings)), None))


def _details(findings: Findings) -> Iterator[str]:
    for cause in findings.causes[: 3 * _MOST_ROWS]:
        yield f"Cause {cause.id}: {cause.name}. {account(cause, findings)}"
    if findings.easy:
        yield f"It does better than usual on {listed([one.name for one in findings.easy], 3)}."
    yield repair_account.withheld(findings, whole=True)
    yield repair_account.flags(findings)
    if findings.reading and not findings.reading.can_read and findings.reading.class_auroc is not None:
        yield f"The encoder tells the classes by their names at an AUROC of only {findings.reading.class_auroc:.2f}."


def _opening_of_outputs(findings: Findings) -> Iterator[str]:
    count = len(findings.outputs)
    aurocs = {one.name: one.rates.auroc.value for one in findings.outputs if one.rates.auroc}
    opening = f"{counted(count, 'output')} of the model {'was' if count == 1 else 'were'} audited."
    if len(aurocs) > 1:
        low, high = (pick(aurocs, key=aurocs.__getitem__) for pick in (min, max))
        opening += f" Its AUROC runs from {aurocs[low]:.2f} for {low} to {aurocs[high]:.2f} for {high}."
    yield f"{opening} Ladder found {counted(len(findings.causes), 'cause')}."


def _closing_of_outputs(findings: Findings) -> Iterator[str]:
    parts = {one.name: part for one, part in zip(findings.outputs, findings.by_output(), strict=True)}
    yield from _kept(findings)
    if unexplained := [name for name, part in parts.items() if not part.causes]:
        yield f"No cause was found for {listed(unexplained)}. One that is small could still exist."
    yield from _unread(findings)
    yield findings.repair.account
    repaired = {name: _repair(part) for name, part in parts.items() if part.repair.method != "none"}
    withheld = {name: repair_account.withheld(part) for name, part in parts.items() if part.repair.withheld}
    for said in (repaired, withheld):
        yield from [f"For {name}: {text}" for name, text in said.items()][:_HEADLINES]
    yield _next_step(findings)


def _left_over(findings: Findings) -> str:
    """A pair that is wrong only a few times is the largest of many chance counts."""
    pairs = [pair for pair in findings.unexplained[:2] if pair.count >= findings.thresholds.get("min_members", 0)]
    if not pairs:
        return ""
    guesses = (f"; an untested guess: images {pair.guess}" if pair.guess else "" for pair in pairs)
    said = [
        f"{pair.label} taken for {pair.original} ({pair.count:,}{guess})"
        for pair, guess in zip(pairs, guesses, strict=True)
    ]
    return f"Left over: most often {', and '.join(said)}."


def _confusable(findings: Findings) -> str:
    if (found := findings.confusable) is None or not found.pairs:
        return ""
    return (
        f"About {percent(found.alike + found.several_objects)} of its errors are probably the labels' doing: "
        f"look-alike classes, such as {' and '.join(found.pairs[0].classes)}, or two objects in one image."
    )


def _next_step(findings: Findings) -> str:
    chosen = findings.settings.repair
    open_causes = (one for one in findings.causes if one.evidence and one.used is not False)
    undecided = [one.id for one in open_causes if one.id not in (*chosen.fair, *chosen.forbid)]
    step = "look at the pictures with `ladder view RUN`."
    if findings.repair.withheld:
        step = f"look at the pictures. {repair_account.withheld(findings)}"
    elif undecided and findings.repair.attributes and findings.repair.method in ("adjusted", "ensemble", "edited-lora"):
        fair = repair_account.repair_with("fair", *chosen.fair, undecided[0])
        step = f"the repaired model is blind to {listed(undecided)}. To let it use {undecided[0]} after all, {fair}."
    elif not findings.causes and (weak := [one.id for one in findings.kept if one.weak]):
        step = f"gather more images like {weak[0]}, which ladder find can pick from a folder of unlabelled ones."
    elif not findings.causes:
        reads = findings.models.encoder and (findings.reading is None or findings.reading.can_read)
        probe = ', or test a hunch as in `ladder probe RUN "a blurry photo"`' if reads and findings.format == 1 else ""
        step = f"look through its errors with `ladder errors RUN --out errors.csv`{probe}."
    return f"Next: {step}"


def _kept(findings: Findings) -> Iterator[str]:
    """The weak ones first."""
    ordered = sorted(findings.kept, key=lambda one: (not one.weak, -(one.test or one.val).gap))
    for one in ordered[:_HEADLINES]:
        subject = f", for {one.output}" * bool(findings.outputs)
        yield f"Kept slice {one.id}{subject}: {one.name}. {kept_account(one)}"
    if rest := ordered[_HEADLINES:]:
        weak = [one.id for one in rest if one.weak]
        which = f"The classifier is weak on {listed(weak)}." if weak else "None of them is shown to be weak."
        yield f"The report has {counted(len(rest), 'more kept slice')}. {which}"


def _unread(findings: Findings) -> Iterator[str]:
    """Said in place of names that would be guesses."""
    if (reading := findings.reading) is None or reading.can_read:
        return
    why = f"it sees none of the {counted(len(reading.concepts), 'concept')} of the reports well enough"
    if reading.class_auroc is not None:
        why = "they look much alike to it"
    yield (
        f"The encoder cannot read these images: {why}. It is the model that finds words for causes, so only measured "
        f"ones have names. To teach it, run ladder train-encoder on {'more of ' * reading.trained}your images and "
        "their written reports, and audit again with that as encoder.model."
    )


def _sites(findings: Findings) -> Iterator[str]:
    casts = {cause.tells.class_name: cause for cause in reversed(findings.causes) if cause.tells and _is_a_cast(cause)}
    if len(casts) > 1:
        pairs = [f"{name} with {cause.id}" for name, cause in reversed(casts.items())]
        yield f"Several colour casts each go with one class, as if it had its own site or camera: {listed(pairs)}."


def _is_a_cast(cause: Cause) -> bool:
    return cause.source in ("casts", "confounder") and " cast" in cause.name


def _matters(cause: Cause, findings: Findings) -> bool:
    """What gives a class away matters however few errors it causes on val, where the pattern holds."""
    errors, all_errors = (tally.size - tally.right for tally in (cause.val.inside, findings.val))
    return bool(cause.tells or cause.shared_by) or errors >= _TOO_SMALL * all_errors


def _is_below(one: Tally, other: Tally) -> bool:
    return one.interval[1] < other.interval[0] and (other.accuracy or 0) - (one.accuracy or 0) >= FAR


def _accuracy(findings: Findings) -> str:
    """Findings are made on val, so they may not cover a test set on which the classifier does far worse."""
    val, test = findings.val, findings.repair.test and findings.repair.test.overall.original
    opening = f"The classifier is right on {percent(val.accuracy, 1)} of {counted(val.size, 'val image')}"
    if not test or not _is_below(test, val):
        return f"{opening}."
    return (
        f"{opening}, but on only {percent(test.accuracy, 1)} of {counted(test.size, 'test image')}: either it has "
        "learnt from val, or test holds harder images."
    )


def _threshold(findings: Findings) -> str:
    if not findings.threshold or len(findings.classes) != 2:
        return ""
    negative, positive = (percent(one.val.accuracy, 1) for one in findings.classes)
    threshold = findings.threshold.original
    return f"At a threshold of {threshold:g}, its sensitivity is {positive} and its specificity {negative}."


def _worst_class(findings: Findings) -> str:
    """If it is more than the lowest of many chance figures."""
    worst = min(findings.classes, key=lambda one: one.val.interval[1])
    if findings.threshold or not _is_below(worst.val, findings.val):
        return ""
    lowest = min(one.val.accuracy for one in findings.classes if one.val.accuracy is not None)
    opening = "Its worst class is" if worst.val.accuracy == lowest else "It is clearly weak on"
    return f"{opening} {worst.name}, at {percent(worst.val.accuracy)}."


def _small_classes(findings: Findings) -> str | None:
    small = [one.val.size for one in findings.classes if 0 < one.val.size < findings.settings.discover.min_images]
    if len(small) < 2 or 2 * sum(small) < findings.val.size:
        return None
    return (
        f"Most are in {len(small):,} classes that are too small to search one by one, so only a cause that spans "
        "classes could be found there."
    )
