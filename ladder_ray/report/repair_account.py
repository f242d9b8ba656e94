"""What the verdict says of the repair: what it gains and costs, which model to use, and what else is on offer."""

from ladder_ray.report.cause_table import first_row_on_test
from ladder_ray.report.formatting import counted, listed, percent
from ladder_ray.run.findings import Cause, Change, Findings


def repair_line(findings: Findings, first: Cause | None) -> str:
    """`first` is the first cause that the verdict shows."""
    repair = findings.repair
    if repair.method == "none":
        return repair.account
    if repair.test is None:
        return f"The model was repaired ({repair.method}), but there are no test images to measure it on."
    overall = repair.test.overall
    said = f"The repair takes accuracy on test {_from_to(overall, 1)}"
    if first and (change := first_row_on_test(first, findings)) and change.interval:
        said += f", and on {first.id}'s top row {_from_to(change)}"
    if len(findings.classes) == 2 and not overall.original_diagnostics:  # a gain on one is often a loss on the other
        harder = min(findings.classes, key=lambda one: one.val.accuracy or 0)
        said += (
            f". On {harder.name} it goes {_from_to(harder.test)}" if harder.test and harder.test.original.size else ""
        )
    said += f". It fixes {counted(overall.fixed, 'image')} and breaks {overall.broken:,}."
    if (was := overall.original_diagnostics) and (now := overall.repaired_diagnostics):
        said += f" Sensitivity goes from {percent(was.sensitivity, 1)} to {percent(now.sensitivity, 1)}, and "
        said += f"specificity from {percent(was.specificity, 1)} to {percent(now.specificity, 1)}."
    return f"{said} {_which_model(findings)}"


def _from_to(change: Change, digits: int = 0) -> str:
    low, high = change.interval or (-1, 1)
    doubt = " (perhaps by chance)" if low <= 0 <= high else ""
    return f"from {percent(change.original.accuracy, digits)} to {percent(change.repaired.accuracy, digits)}{doubt}"


def _which_model(findings: Findings) -> str:
    repair = findings.repair
    low, high = (repair.test and repair.test.overall.interval) or (-1, 1)
    if low > 0:
        return "Test favours the repaired model."
    if repair.method == "edited-lora" and high < 0:
        return (
            "Test favours the original model, as it would if it has the same bias. Measure both where that is absent."
        )
    changes = (first_row_on_test(cause, findings) for cause in findings.causes if cause.name in repair.attributes)
    if any(change and change.interval and change.interval[0] > 0 for change in changes):
        return "Use it if that gain is worth the cost."
    return "Test favours the original model." if high < 0 else "Measure it on more images before you rely on it."


def offer(findings: Findings) -> str:
    if (offered := findings.repair.offer) is None:
        return ""
    return (
        f"A new head is not enough for {listed(offered.causes)}. The backbone was not trained, since {offered.why}. "
        f"To train it, in about {max(offered.minutes, 2):,.0f} minutes, run `ladder repair RUN --method edited-lora`."
    )


def withheld(findings: Findings, *, whole: bool = False) -> str:
    if (held := findings.repair.withheld) is None:
        return ""
    overall, against = (" to ".join(map(percent, pair)) for pair in (held.overall, held.against_the_pattern))
    breaking = f", and on the images that break its pattern from {against}" if whole else ""
    command = repair_with("forbid", *findings.settings.repair.forbid, *held.causes)
    return (
        f"A repair that is blind to {listed(held.causes)} would take accuracy on val from {overall}{breaking}. "
        f"For that one, {command}."
    )


def repair_with(setting: str, *ids: str) -> str:
    """A setting replaces the run's earlier list, so it must repeat that."""
    value = ids[0] if len(ids) == 1 else f"'[{','.join(ids)}]'"
    return f"run `ladder repair RUN --set repair.{setting}={value}`"


def flags(findings: Findings) -> str:
    if not (caught := findings.repair.flags) or not caught.errors:
        return ""
    return (
        f"For review, the bundle flags {percent(caught.flagged / caught.size)} of val, which holds "
        f"{percent(caught.caught / caught.errors)} of the classifier's errors."
    )


def abstention(findings: Findings) -> str:
    if not (curve := findings.repair.abstention) or not curve.chosen:
        return ""
    return (
        f"The bundle abstains on {percent(curve.chosen.abstained)} of {curve.images}, and is right on "
        f"{percent(curve.chosen.with_flags, 1)} of the rest."
    )
