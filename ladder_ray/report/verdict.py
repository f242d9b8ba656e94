"""The paragraphs at the top, for an engineer to paste to a colleague. They say only what the evidence allows."""

from collections.abc import Iterator

from ladder_ray.report.account import FAR, account, kept_account
from ladder_ray.report.formatting import counted, listed, percent, points
from ladder_ray.run.findings import Cause, Findings, Tally

_HEADLINES = 3  # causes that the verdict tells
_TOO_SMALL = 0.01  # a cause that holds a smaller share of the errors is not worth acting on (a round number)
_COULD_EXIST = "One that is small, or that nothing here describes, could still exist."


def with_verdicts(findings: Findings) -> Findings:
    """A multi-label model has a verdict for each output, and one for the whole."""
    if not findings.outputs:
        return findings.model_copy(update={"verdict": tuple(verdict(findings))})
    parts = findings.by_output()
    outputs = (
        one.model_copy(update={"verdict": tuple(verdict(part))})
        for one, part in zip(findings.outputs, parts, strict=True)
    )
    return findings.model_copy(update={"outputs": tuple(outputs), "verdict": tuple(_of_outputs(findings))})


def _of_outputs(findings: Findings) -> Iterator[str]:
    parts = {one.name: part for one, part in zip(findings.outputs, findings.by_output(), strict=True)}
    aurocs = {one.name: one.rates.auroc.value for one in findings.outputs if one.rates.auroc}
    opening = f"{counted(len(parts), 'output')} of the model {'was' if len(parts) == 1 else 'were'} audited."
    if len(aurocs) > 1:
        low, high = (pick(aurocs, key=aurocs.__getitem__) for pick in (min, max))
        opening += f" Its AUROC runs from {aurocs[low]:.2f} for {low} to {aurocs[high]:.2f} for {high}."
    yield opening
    told = [cause for cause in findings.causes if _matters(cause, parts[str(cause.output)])][:_HEADLINES]
    for cause in told:
        yield f"Cause {cause.id}, for {cause.output}: {cause.name}. {account(cause, parts[str(cause.output)])}"
    if more := len(findings.causes) - len(told):
        yield f"The report has {counted(more, 'more cause')} too."
    yield from _kept(findings)
    if unexplained := [name for name, part in parts.items() if not part.causes]:
        yield f"No cause was found for {listed(unexplained)}. One that is small could still exist."
    yield from _unread(findings)
    repaired = [
        f"For {name}: {_repair(part)} {_which_model(part)}"
        for name, part in parts.items()
        if part.repair.method != "none"
    ]
    yield findings.repair.account
    yield from repaired[:_HEADLINES]
    yield from [f"For {name}: {said}" for name, part in parts.items() if (said := _withheld(part))][:_HEADLINES]
    yield _next_step(parts[str(findings.causes[0].output)] if findings.causes else findings, choose=False)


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
        why = f"they look much alike to it, and it tells the classes by name at an AUROC of {reading.class_auroc:.2f}"
    yield (
        f"The encoder cannot read these images: {why}. So it named nothing. To name findings, train one on "
        f"{'more of ' * reading.trained}your images and their reports with ladder train-encoder, and audit again "
        "with that as encoder.model."
    )


def verdict(findings: Findings) -> Iterator[str]:
    yield " ".join(filter(None, (_accuracy(findings), _threshold(findings), *_standing_out(findings))))
    if small := _small_classes(findings):
        yield small
    told = [cause for cause in findings.causes if _matters(cause, findings)][:_HEADLINES]
    for cause in told:
        yield f"Cause {cause.id}: {cause.name}. {account(cause, findings)}"
    yield from _sites(findings)
    if told and (more := len(findings.causes) - len(told)):
        others = [cause.name for cause in findings.causes if cause not in told]
        yield f"The report has {counted(more, 'smaller cause')} too: {listed(others, 3)}."
    if findings.causes and not told:
        yield (
            f"No cause was found that holds even {percent(_TOO_SMALL)} of its errors. The report has "
            f"{counted(len(findings.causes), 'smaller one')}."
        )
    yield from _kept(findings)
    yield from _easy(findings)
    yield from _confusable(findings)
    if findings.val.right == findings.val.size and findings.repair.method == "none" and not findings.causes:
        yield "With no errors there is nothing to explain or repair. Audit it on harder images, or on more."
        return
    if not findings.causes:
        other = "other " * any(one.weak for one in findings.kept)
        yield f"No {other}cause of its errors was found. " + _COULD_EXIST
    if findings.format == 1:  # or the verdict of all the outputs says it
        yield from _unread(findings)
    yield " ".join(filter(None, (_repair(findings), _offer(findings), _withheld(findings), _flags(findings))))
    yield _next_step(findings)


def _sites(findings: Findings) -> Iterator[str]:
    casts = {
        cause.tells.class_name: cause for cause in reversed(findings.causes) if cause.tells and " cast" in cause.name
    }
    if len(casts) > 1:
        pairs = [f"{name} with {cause.id}" for name, cause in reversed(casts.items())]
        yield f"Several colour casts each go with one class, as if it had its own site or camera: {listed(pairs)}."


def _easy(findings: Findings) -> Iterator[str]:
    if findings.easy:
        yield f"It does better than usual on {listed([one.name for one in findings.easy], 3)}."


def _confusable(findings: Findings) -> Iterator[str]:
    if (found := findings.confusable) is None or not found.pairs:
        return
    examples = ", or ".join(" and ".join(pair.classes) for pair in found.pairs[:2])
    yield (
        f"About {percent(found.alike)} of its errors are between classes that the encoder cannot tell apart either, "
        f"such as {examples}. In another {percent(found.several_objects)}, the encoder sees both the label and the "
        "answer in the image. Those are probably the labels' doing, and no repair will mend them."
    )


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


def _standing_out(findings: Findings) -> Iterator[str]:
    """The worst class and the commonest confusion, if they are more than the largest of many chance figures."""
    worst = min(findings.classes, key=lambda one: one.val.interval[1])
    if _is_below(worst.val, findings.val) and not findings.threshold:
        lowest = min(one.val.accuracy for one in findings.classes if one.val.accuracy is not None)
        opening = "Its worst class is" if worst.val.accuracy == lowest else "It is clearly weak on"
        yield f"{opening} {worst.name}, at {percent(worst.val.accuracy)}."
    if len(findings.classes) > 2 and findings.confusions:
        first, errors = findings.confusions[0], findings.val.size - findings.val.right
        expected = errors / (len(findings.classes) * (len(findings.classes) - 1))
        if first.count >= 2 * expected + 3 * max(expected, 3) ** 0.5:
            yield f"Its commonest mistake is to take {first.label} for {first.original} ({first.count:,} times)."


def _small_classes(findings: Findings) -> str | None:
    small = [one.val.size for one in findings.classes if 0 < one.val.size < findings.settings.discover.min_images]
    if len(small) < 2 or 2 * sum(small) < findings.val.size:
        return None
    return (
        f"Most are in {len(small):,} classes that are too small to search one by one, so only a cause that spans "
        "classes could be found there."
    )


def _repair(findings: Findings) -> str:
    repair = findings.repair
    if repair.method == "none":
        return repair.account
    if repair.test is None:
        return f"The model was repaired ({repair.method}), but there are no test images to measure it on."
    overall = repair.test.overall
    low, high = overall.interval or (-1, 1)
    said = (
        f"On test, the repair ({repair.method}) fixes {counted(overall.fixed, 'image')} and breaks {overall.broken:,}, "
        f"which takes accuracy from {percent(overall.original.accuracy, 1)} to {percent(overall.repaired.accuracy, 1)} "
        f"(95% interval {points(low)} to {points(high)} points{', so the change may be chance' * (low <= 0 <= high)})."
    )
    if (was := overall.original_diagnostics) and (now := overall.repaired_diagnostics):
        said += f" Sensitivity goes from {percent(was.sensitivity, 1)} to {percent(now.sensitivity, 1)}, and "
        said += f"specificity from {percent(was.specificity, 1)} to {percent(now.specificity, 1)}."
    if findings.causes and (change := findings.causes[0].change) and change.interval:
        rest = repair.test.outside_slices
        said += f" On the weak images of {findings.causes[0].id}, accuracy goes from "
        said += f"{percent(change.original.accuracy)} to "
        said += percent(change.repaired.accuracy) + ", which may be chance" * (
            change.interval[0] <= 0 <= change.interval[1]
        )
        if rest.original.size:
            said += f"; outside all causes, from {percent(rest.original.accuracy)} to {percent(rest.repaired.accuracy)}"
        said += "."
    return said


def _offer(findings: Findings) -> str:
    if (offer := findings.repair.offer) is None:
        return ""
    return (
        f"A new head is not enough for {listed(offer.causes)}. The backbone was not trained, since {offer.why}. "
        f"To train it, in about {max(offer.minutes, 2):,.0f} minutes, run `ladder repair RUN --method edited-lora`."
    )


def _withheld(findings: Findings) -> str:
    if (withheld := findings.repair.withheld) is None:
        return ""
    overall, against = (
        " to ".join(percent(rate, 1) for rate in pair) for pair in (withheld.overall, withheld.against_the_pattern)
    )
    command = _repair_with("forbid", *findings.settings.repair.forbid, *withheld.causes)
    return (
        f"A head that does without {listed(withheld.causes)} would take accuracy on val from {overall}, and on the "
        f"images that break the pattern from {against}. To have that head, {command}."
    )


def _flags(findings: Findings) -> str:
    if not (flags := findings.repair.flags) or not flags.errors:
        return ""
    return (
        f"For review, the bundle flags {percent(flags.flagged / flags.size)} of val, which holds "
        f"{percent(flags.caught / flags.errors)} of the classifier's errors."
    )


def _next_step(findings: Findings, *, choose: bool = True) -> str:
    """`choose` adds which of the two models to use."""
    causes = [cause for cause in findings.causes if _matters(cause, findings)]
    first = causes[0].id if causes else ""
    chosen, method = findings.settings.repair, findings.repair.method
    open_causes = (one for one in findings.causes if one.evidence and one.used is not False)
    undecided = [one.id for one in open_causes if one.id not in (*chosen.fair, *chosen.forbid)]
    if not causes and (weak := [one.id for one in findings.kept if one.weak]):
        step = f"gather more images like {weak[0]}, which ladder find can pick from a folder of unlabelled ones"
    elif not causes:
        reads = findings.models.encoder and (findings.reading is None or findings.reading.can_read)
        probe = ', or test a hunch as in `ladder probe RUN "a blurry photo"`' if reads and findings.format == 1 else ""
        step = f"look through its errors with `ladder errors RUN --out errors.csv`{probe}"
    elif not undecided and causes[0].may_be_the_class and first not in (*chosen.fair, *chosen.forbid):
        step = f"look at the pictures of {first}. If it is what the class means, they are borderline or mislabelled, "
        step += (
            f"and `ladder errors RUN --slice {first} --out errors.csv` lists them"
            if causes[0].slices
            else "and the model is right to use it"
        )
    elif not undecided and (causes[0].auroc or causes[0].shared_by):
        step = f"judge the classifier on images where {first} does not give the class away, and gather more of those"
    elif not undecided:
        step = f"check the labels of {first} with `ladder errors RUN --slice {first} --out errors.csv`, and if "
        step += "they hold, train on more such images"
    elif method in ("adjusted", "edited-lora"):
        step = f"look at the pictures of {listed(undecided)}. If a cause is a fair sign of the class, "
        step += _repair_with("fair", *chosen.fair, undecided[0])
    else:
        step = f"look at the pictures of {listed(undecided)}. If the model must not use a cause, even at a cost in "
        step += f"accuracy, {_repair_with('forbid', *chosen.forbid, undecided[0])}"
    return f"Next: {step}. {_which_model(findings) if choose else ''}".strip()


def _repair_with(setting: str, *ids: str) -> str:
    """A setting replaces the run's earlier list, so it must repeat that."""
    value = ids[0] if len(ids) == 1 else f"'[{','.join(ids)}]'"
    return f"run `ladder repair RUN --set repair.{setting}={value}`"


def _which_model(findings: Findings) -> str:
    repair = findings.repair
    if repair.method == "none":
        return ""
    low, high = (repair.test and repair.test.overall.interval) or (-1, 1)
    if low > 0:
        return "Test favours the repaired model."
    if repair.method == "edited-lora" and high < 0:
        return (
            "Test favours the original model, as it would if it has the same bias. Measure both where that is absent."
        )
    changes = (one.change for one in findings.causes if one.name in repair.attributes)
    if any(change and change.interval and change.interval[0] > 0 for change in changes):
        return "Use the repaired model if its gain on the weak images is worth its cost on the rest."
    if high < 0:
        return "Test favours the original model."
    return "Measure the repair on more images before you rely on it."
