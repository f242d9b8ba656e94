"""The few sentences at the top. They rest on confirmed slices alone."""

from collections.abc import Iterator

from ladder_ray.report.words import counted, headline, listed, percent
from ladder_ray.store.findings import Findings, Slice

_TOLD = 3


def verdict(findings: Findings) -> Iterator[str]:
    val, confirmed = findings.val, findings.with_status("confirmed")
    yield f"The classifier is right on {percent(val.accuracy, 1)} of {counted(val.size, 'val image')}."
    if confirmed:
        yield f"It does worse on {counted(len(confirmed), 'slice')}, confirmed on held-out images."
        told = [one for one in confirmed if one.overlaps is None][:_TOLD]
        yield from (f"{headline(one)}." for one in told)
        if shortcuts := [one for one in told if one.kind == "shortcut"]:
            yield _shortcut(shortcuts[0], told.index(shortcuts[0]), len(told))
    elif findings.slices:
        yield (
            f"No weak slice was confirmed among the {len(findings.slices)} that were tested. "
            "One that is small, or that none of them describes, could still exist."
        )
    else:
        yield "Nothing stood out enough to be tested, so no weak slice was confirmed."
    yield _repair(findings)


def _shortcut(found: Slice, place: int, told: int) -> str:
    which = "That" if told == 1 else f"The {('first', 'second', 'third')[place]}"
    return f"{which} is a shortcut: what counts against {found.class_name} here counts for {listed(found.helps)}."


def _repair(findings: Findings) -> str:
    repair = findings.repair
    if repair.method == "none":
        return repair.account
    if repair.test is None:
        return f"The head was repaired ({repair.method}), but there are no test images to measure it on."
    overall = repair.test.overall
    changes = f"from {percent(overall.original.accuracy, 1)} to {percent(overall.repaired.accuracy, 1)} overall"
    first = next(iter(findings.with_status("confirmed")), None)
    if first and first.test and first.test.original.size:
        before, after = percent(first.test.original.accuracy), percent(first.test.repaired.accuracy)
        changes += f", and from {before} to {after} on the first slice"
    return f"On the test images, the repair ({repair.method}) takes accuracy {changes}."
