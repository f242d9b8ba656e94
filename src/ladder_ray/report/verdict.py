"""The few sentences at the top. They rest on confirmed slices alone."""

from collections.abc import Iterator

from ladder_ray.report.formatting import counted, headline, listed, percent
from ladder_ray.store.findings import Findings, Slice

_HEADLINES = 3  # slices that the verdict names
_FAR = 0.05  # between the accuracies on val and test, whose intervals must not overlap either


def verdict(findings: Findings) -> Iterator[str]:
    confirmed = findings.with_status("confirmed")
    yield _accuracy(findings)
    if findings.threshold and len(findings.classes) == 2:
        negative, positive = (percent(one.val.accuracy, 1) for one in findings.classes)
        threshold = findings.threshold.original
        yield f"At a threshold of {threshold:g}, its sensitivity is {positive} and its specificity {negative}."
    if small := _small_classes(findings):
        yield small
    if confirmed:
        yield from _named([one for one in confirmed if one.name_verified])
        yield from _unnamed(confirmed)
    elif tested := sum(one.tested for one in findings.slices):
        yield (
            f"No weak slice was confirmed among {counted(tested, 'candidate')} tested. "
            "One that is small, or that none of them describes, could still exist."
        )
    else:
        yield "Nothing stood out enough to be tested, so no weak slice was confirmed."
    yield _repair(findings)


def _accuracy(findings: Findings) -> str:
    """Findings are made on val, so they may not cover a test set on which the classifier does far worse."""
    val, test = findings.val, findings.repair.test and findings.repair.test.overall.original
    opening = f"The classifier is right on {percent(val.accuracy, 1)} of {counted(val.size, 'val image')}"
    if not test or test.interval[1] >= val.interval[0] or val.right / val.size - test.right / test.size < _FAR:
        return f"{opening}."
    return (
        f"{opening}, but on only {percent(test.accuracy, 1)} of {counted(test.size, 'test image')}: either it has "
        "learnt from val, or test holds harder images."
    )


def _small_classes(findings: Findings) -> str | None:
    small = [one.val.size for one in findings.classes if 0 < one.val.size < 2 * findings.settings.discover.min_images]
    if len(small) < 2 or 2 * sum(small) < findings.val.size:
        return None
    return (
        f"Most are in {len(small):,} classes that are too small to search one by one, so only a slice that spans "
        "classes could be found there."
    )


def _named(named: list[Slice]) -> Iterator[str]:
    if not named:
        return
    distinct = [one for one in named if one.overlaps is None]
    repeats = f", and {len(named) - len(distinct)} more with much the same errors" if distinct != named else ""
    yield f"Held-out images confirm {counted(len(distinct), 'weak slice')}{repeats}."
    leading = distinct[:_HEADLINES]
    yield from (f"{headline(one)}." for one in leading)
    if shortcuts := [one for one in leading if one.kind == "shortcut"]:
        first = shortcuts[0]
        why = f"what counts against {first.class_name} counts for {listed(first.helps)}"
        if len(leading) == 1:
            yield f"That is a shortcut: {why}."
        elif shortcuts == leading:
            yield "Each is a shortcut: what counts against its class counts for another."
        else:
            yield f"The {('first', 'second', 'third')[leading.index(first)]} is a shortcut: {why}."


def _unnamed(confirmed: list[Slice]) -> Iterator[str]:
    unnamed = [one for one in confirmed if not one.name_verified and one.overlaps is None]
    if not any(one.name_verified for one in confirmed):
        yield "No weak slice that words describe was confirmed."
    if unnamed:
        yield (
            f"Errors {'also ' * (unnamed[0] is not confirmed[0])}gather in {counted(len(unnamed), 'unnamed group')}, "
            "which may only hold hard images."
        )


def _repair(findings: Findings) -> str:
    repair = findings.repair
    if repair.method == "none":
        return repair.account
    if repair.test is None:
        return f"The model was repaired ({repair.method}), but there are no test images to measure it on."
    overall = repair.test.overall
    changes = f"from {percent(overall.original.accuracy, 1)} to {percent(overall.repaired.accuracy, 1)} overall"
    measure, was, now = "accuracy", overall.original_diagnostics, overall.repaired_diagnostics
    if was and now:
        measure = "specificity"
        changes = f"from {percent(was.specificity, 1)} to {percent(now.specificity, 1)}, sensitivity "
        changes += f"from {percent(was.sensitivity, 1)} to {percent(now.sensitivity, 1)}"
    first = next((one for one in findings.with_status("confirmed") if one.name_verified), None)
    if first and first.test and first.test.original.size:
        before, after = percent(first.test.original.accuracy), percent(first.test.repaired.accuracy)
        changes += f", and {'accuracy ' * bool(was)}from {before} to {after} on the first slice"
    return f"On the test images, the repair ({repair.method}) takes {measure} {changes}."
