"""Figures and findings as plain words, the same in the verdict, the report and the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from ladder_ray.core.statistics import Estimate
from ladder_ray.run.findings import Cause, Findings, Slice, Tally


def percent(rate: float | None, digits: int = 0) -> str:
    """Never rounded to 0% or 100%, which would say "none" or "all"."""
    if rate is None:
        return "n/a"
    while digits < 4 and 0 < rate < 1 and round(100 * rate, digits) in (0, 100):
        digits += 1
    return f"{100 * rate:.{digits}f}%"


def rate_and_interval(tally: Tally) -> str:
    low, high = map(percent, tally.interval)
    return f"{percent(tally.accuracy)} ({low} to {high})" if tally.size else "n/a"


def estimate_and_interval(estimate: Estimate | None) -> str:
    return "n/a" if estimate is None else "{:.2f} ({:.2f} to {:.2f})".format(estimate.value, *estimate.interval)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 5) -> str:
    names = [*names[:limit], f"{len(names) - limit} more"] if len(names) > limit else names
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def others(found: Slice) -> str:
    return "other images" if found.class_name is None else f"other {found.class_name} images"


def headline(found: Slice) -> str:
    """Such as "Cat images where the cat is white: 71% right, against 99% for other cat images"."""
    rest = f"{percent(found.rest_accuracy)} for {others(found)}"
    return f"{capital(found.name)}: {percent(found.accuracy)} right, against {rest}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def own_slices(cause: Cause, findings: Findings) -> list[Slice]:
    """The confirmed slices that hold a cause's weak images, without the subgroups that only repeat them."""
    return [one for one in findings.with_status("confirmed") if one.id in cause.slices and not one.overlaps]


def only_class(cause: Cause, findings: Findings) -> str | None:
    """The class of a cause that is named for one, such as "cat images taken at night"."""
    named_alike = (part for part in findings.slices if part.id in cause.slices and part.name == cause.name)
    return next((part.class_name for part in named_alike), None)


def weak_images(cause: Cause, findings: Findings) -> str:
    """Such as "images taken at night", or "cat images taken outdoors and dog images taken indoors"."""
    slices = own_slices(cause, findings)
    if cause.among:
        return cause.name
    if cause.is_confounder and not cause.name_verified and slices and slices[0].class_name:  # the side differs by class
        return f"the {listed([str(one.class_name) for one in slices], 3)} images that break its pattern"
    if not (cause.name_verified and slices) or slices[0].subgroup or not slices[0].class_name:
        return cause.name
    classes = defaultdict[str, list[str]](list)  # by the words that follow the class's name
    for named in (part for part in slices if part.name_verified):
        classes[named.name.removeprefix(f"{named.class_name} ")].append(str(named.class_name))
    parts = [f"{listed(names, 3)} {words}" for words, names in classes.items()]
    if unnamed := [str(part.class_name) for part in slices if not part.name_verified]:
        parts.append(f"{'an unnamed group' if len(unnamed) == 1 else 'unnamed groups'} of {listed(unnamed, 3)} images")
    return ", and ".join(parts) if len(slices) > len(parts) == 2 else listed(parts, 3)
