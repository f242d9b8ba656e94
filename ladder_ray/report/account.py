"""What is said of one cause, on its card and in the verdict's details. It says only what the evidence allows."""

from math import hypot
from typing import Literal

from ladder_ray.report.formatting import (
    counted,
    estimate_and_interval,
    listed,
    own_slices,
    percent,
    points,
    rate_and_interval,
    weak_images,
)
from ladder_ray.run.findings import Auroc, Cause, Findings, Kept, WeakImages, Within

FAR = 0.05  # between two accuracies that are told apart, whose intervals must not overlap either
_FEW = 20  # images of a class, under which an AUROC is rough
_ON_TEST = {
    "agrees": "and test agrees",
    "weaker": "but it is weaker on test",
    "disagrees": "but test does not bear it out",
    "open": "though test leaves it open",
}
_WITHOUT_IT = {
    "encoder": "The encoder tells the class where that pattern breaks",
    "features": "The class can be told among images that are alike in it",
    "mark": "It lies away from the subject",
}


def account(cause: Cause, findings: Findings) -> str:
    """A confounder is told first by what it gives away, and any other cause by its errors."""
    unnamed = "" if cause.name_verified else "No words for them passed their test, so go by the pictures."
    if cause.guess:
        unnamed += f" Perhaps they are images {cause.guess}, but that is a guess."
    errors, telling, use = _errors(cause, findings), _telling(cause, findings), _use(cause)
    shortcut = _shortcut(cause)
    if cause.auroc or cause.shared_by:
        within = _within(cause.auroc) if cause.auroc else ""
        return " ".join(filter(None, (unnamed, telling, shortcut, within, use, errors, _at_the_threshold(cause))))
    return " ".join(filter(None, (unnamed, errors, _at_the_threshold(cause), _naming(cause), telling, shortcut, use)))


def _shortcut(cause: Cause) -> str:
    if cause.evidence:
        return f"{_WITHOUT_IT[cause.evidence]}{', so it is a shortcut' * cause.shortcut}."
    return (
        "Nothing shows that the class can be told without it, so it may be what the class is." * cause.may_be_the_class
    )


def _errors(cause: Cause, findings: Findings) -> str:
    """Which images are weak, how much worse the classifier does, what it takes them for, and how sure that is."""
    if not cause.val.inside.size:
        return "Val has too few errors that go with it to confirm an excess."
    inside, slices = cause.val.inside, own_slices(cause, findings)
    which = "them" if weak_images(cause, findings) == cause.name else weak_images(cause, findings)
    classes = list(dict.fromkeys(one.class_name for one in slices if one.class_name))
    among = (
        f"{classes[0]} images"
        if len(classes) == 1
        else "images" + " of those classes" * (0 < len(classes) < len(findings.classes))
    )
    errors = inside.size - inside.right
    sentences = [
        f"The classifier fails more on {which}: it gets {_rates(cause.val, f'the other {among}')}.",
        _sureness(cause, findings),
        f"They account for {percent(errors / max(findings.val.size - findings.val.right, 1))} of its errors on val"
        f"{'' if cause.draws else _taken_for(cause, errors, findings)}.",
    ]
    if draw := cause.draws:
        sentences.append(
            f"It draws answers to {draw.name}: {draw.count:,} of them, from {draw.classes:,} other classes, are taken "
            f"for that{f', and {draw.on_test:,} more on test' if cause.test else ''}."
        )
    for group in cause.worst_among[:1]:
        sentences.append(f"It is worst among {group.name}, where it gets {_rates(group.val, 'the others')}.")
    return " ".join(sentences)


def rate_of_the_rest(images: WeakImages) -> float | None:
    """Their error rate or, where that would mislead, what it would be if they were of the weak images' classes."""
    if images.inside.accuracy is None or images.outside.accuracy is None:
        return None
    return max(1 - images.inside.accuracy - images.gap, 0) if _classes_differ(images) else 1 - images.outside.accuracy


def _classes_differ(images: WeakImages) -> bool:
    """Whether the others are of easier or harder classes than the weak images."""
    plain_gap = (images.outside.accuracy or 0) - (images.inside.accuracy or 0)
    return abs(plain_gap - images.gap) >= FAR or (images.gap >= FAR and plain_gap < images.gap / 2)


def _rates(images: WeakImages, others: str) -> str:
    wrong = f"{percent(1 - images.inside.right / images.inside.size)} of {images.inside.size:,} wrong"
    if not _classes_differ(images):
        return f"{wrong}, against {percent(rate_of_the_rest(images))} of {others}"
    return (
        f"{wrong}, {abs(100 * images.gap):.0f} points {'more' if images.gap > 0 else 'less'} than others of their class"
    )


def _at_the_threshold(cause: Cause) -> str:
    """Of an attribute of one class, only that class's rate is told, since the other class is taken whole."""
    if (rates := cause.rates) is None:
        return ""
    names = [one for one in ("sensitivity", "specificity") if getattr(rates.inside, one).size]
    names = [one for one in names if rates.only is None or (rates.only == rates.positive) == (one == "sensitivity")]
    inside = [f"{name} is {rate_and_interval(getattr(rates.inside, name))}" for name in names]
    outside = [percent(getattr(rates.outside, name).accuracy) for name in names]
    if rates.inside.auroc and rates.outside.auroc:
        inside.append(f"the AUROC is {estimate_and_interval(rates.inside.auroc)}")
        outside.append(f"{rates.outside.auroc.value:.2f}")
    return f"On {rates.images} images that have it, {listed(inside)}, against {listed(outside)} without it." * bool(
        names
    )


def _naming(cause: Cause) -> str:
    if (naming := cause.naming) is None:
        return ""
    images = f"{naming.among} images" if naming.among else "images"
    said = (
        f"The encoder looked for the signs. Of the held-out {images} in which it sees them, "
        f"{percent(naming.precision)} have the finding in their report, against {percent(naming.prevalence)} of all."
    )
    if (own := naming.reported) and own.inside.size and own.outside.size:
        said += f" Going by val's own reports, the classifier gets {_rates(own, 'the others')}."
    return said


def _taken_for(cause: Cause, errors: int, findings: Findings) -> str:
    if len(findings.classes) == len(cause.classes) == 2:  # each can only be taken for the other
        return ""
    leading = [one.name for one in cause.taken_for[:2] if 4 * one.count >= errors]
    if not leading:
        return ""
    mostly = 2 * cause.taken_for[0].count > errors
    return f", and it {'mostly' if mostly else 'often'} takes them for {leading[0] if mostly else ' or '.join(leading)}"


def _telling(cause: Cause, findings: Findings) -> str:
    if shared := cause.shared_by:
        return (
            f"In your data, it gives away {len(shared.classes):,} classes together: {percent(shared.share)} of the "
            f"{cause.size:,} val images that have it are {listed(shared.classes, 3)}."
        )
    if cause.tells is None:
        return ""
    name, share = cause.tells.class_name, percent(cause.tells.share)
    usual = percent(next(one.val.size for one in findings.classes if one.name == name) / findings.val.size)
    having = f"{cause.size:,} val images" if cause.auroc else "images"
    telling = f"{share} of the {having} that have it are {name}, against {usual} of all"
    return f"In your data, it gives the class away: {telling}."


def _within(auroc: Within) -> str:
    def of(side: Auroc, where: str) -> str:
        rarer = min(side.positives, side.size - side.positives)
        which = f"{'is' if rarer <= 1 else 'are'}{'' if rarer == side.positives else ' not'} {auroc.class_name}"
        if side.value is None:
            return f"unknown {where} ({'none' if not side.positives else 'every one'} is {auroc.class_name})"
        return f"{side.value:.2f} {where}" + f" (where only {rarer} {which})" * (rarer < _FEW)

    sides = f"{of(auroc.inside, 'within these images')} and {of(auroc.outside, 'without them')}"
    return f"The AUROC for {auroc.class_name} is {of(auroc.overall, 'over all of val')}. It is {sides}."


def _use(cause: Cause) -> str:
    if (edit := cause.edit) is None:
        return "No edit could test whether the classifier uses it." * cause.is_confounder
    adding, removing, (low, high) = edit.adding, edit.removing, edit.interval
    opening = "The classifier uses it" if cause.used else "The classifier does not seem to use it"
    if cause.used is None:
        opening = f"Edits leave it open whether the classifier uses it, since {edit.doubt}"
    effect = f"({points(edit.effect)} points, 95% interval {points(low)} to {points(high)})"
    if "turn" in edit.changes:
        turned, size, sham = (getattr(adding, name) + getattr(removing, name) for name in ("edit", "size", "sham"))
        return (
            f"{opening}: turning it as far as val varies changed {turned} of {size} answers as expected, against "
            f"{sham} for turning it the other way {effect}."
        )
    return (
        f"{opening}: editing it in turned {adding.edit} of {adding.size} right answers, and editing it out "
        f"{removing.edit} of {removing.size}, against {adding.sham} and {removing.sham} for a sham edit {effect}."
    )


def _sureness(cause: Cause, findings: Findings) -> str:
    on_val = "That is beyond chance"
    if cause.errors_p_value > findings.settings.confirm.false_discovery_rate:
        on_val = "The errors alone are too few to be sure, but it is less confident there beyond chance"
    if cause.test is None or (outcome := outcome_on_test(cause.test, cause.val.gap)) is None:
        return f"{on_val}."
    return f"{on_val}, {_ON_TEST[outcome]}: {_rates(cause.test, 'the others')}."


def outcome_on_test(
    test: WeakImages | None, gap_on_val: float
) -> Literal["agrees", "weaker", "disagrees", "open"] | None:
    if test is None or not (test.inside.size and test.outside.size):
        return None
    # Newcombe's interval for a difference of two rates.
    (in_down, in_up), (out_down, out_up) = (
        [end - one.right / one.size for end in one.interval] for one in (test.inside, test.outside)
    )
    if test.gap > hypot(in_up, out_down):
        return "agrees"
    if test.gap + hypot(in_down, out_up) < gap_on_val:
        return "weaker" if test.gap >= FAR else "disagrees"
    return "open"


def kept_account(kept: Kept) -> str:
    """That a slice is not shown to be weak does not show that it is fixed, so the interval is always given."""
    own, split = kept.test or kept.val, "test" if kept.test else "val"
    if not own.inside.size:
        return f"No {split} image is in it, so nothing is known of it."
    images = counted(own.inside.size, f"{split} image")
    said = f"The classifier is right on {rate_and_interval(own.inside)} of its {images}"
    if not own.outside.size:
        return f"{said}."
    said = f"{said}, against {percent(own.outside.accuracy)} of the others of those classes."
    if not kept.weak_classes:
        return f"{said} {'It is weak there.' if kept.weak else 'It is not shown to be weaker there.'}"
    sides = ((weak.name, weak.test or weak.val) for weak in kept.weak_classes)
    rates = [
        f"{name} images ({percent(side.inside.accuracy)} right, against {percent(side.outside.accuracy)})"
        for name, side in sides
    ]
    return f"{said} It is weak among {listed(rates, 3)}."
