"""A probe's result in words, the same in the terminal and in a notebook."""

from ladder_ray.core.slices import slice_name
from ladder_ray.report.formatting import capital, listed, percent
from ladder_ray.run.command_results import Probe, Probed

_OUTCOMES = {
    "confirmed": "Confirmed.",
    "rejected": "Not confirmed: they are weak, but the phrase is not shown to describe them.",
    "suspected": "Suspected: the classifier is less sure there, but it errs hardly more.",
}
_WHAT = {"phrase": "the phrase", "examples": "the examples", "column": "the column"}


def about_the_matches(probe: Probe) -> str:
    return f"The encoder takes these images to match {_WHAT[probe.kind]} best. Check that they do:"


def about_a_side(side: Probed, probe: Probe) -> str:
    # Unless the words hold, they only order the images, and the top of that order need not match them.
    unverified = slice_name(side.class_name, f"{'most' if side.matches else 'least'} like it")
    name = capital(side.name if side.name_verified else unverified)
    if side.accuracy is None or side.rest_accuracy is None:
        return f"{name}: {'none of them' if side.accuracy is None else 'all of them'}, so nothing can be compared."
    rates = f"{percent(side.accuracy)} of {side.size:,} right, against {percent(side.rest_accuracy)} for the rest"
    if side.status == "rejected" and not side.weak:  # its p-value is of the scores' order, and not of these rates
        return f"{name}: {rates}. Not confirmed: the errors are not shown to follow {_WHAT[probe.kind]}."
    return f"{name}: {rates} (p = {side.q_value:.2g}). {_OUTCOMES[side.status]}"


def conclusion(probe: Probe) -> list[str]:
    confirmed = [side.name for side in probe.slices if side.status == "confirmed"]
    hunch = f"images {probe.phrase}" if probe.kind == "examples" else f'"{probe.phrase}"'
    return [
        *([] if probe.slices else ["There are too few val images to test it on."]),
        f"This is probe {probe.number} of the run, so it needs a p-value of {probe.level:.2g} or less.",
        f"The val images confirm that the classifier is weak on {listed(confirmed, 3)}."
        if confirmed
        else f"The val images do not confirm a weak slice for {hunch}.",
    ]
