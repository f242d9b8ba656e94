"""What to do about one cause. The advice goes by the strongest thing that is known of it."""

from ladder_ray.core.properties import WHITE_BALANCE
from ladder_ray.report.formatting import listed, own_slices, percent
from ladder_ray.run.findings import Cause, Findings, InTrain

_AS_COMMON = 0.8  # of their share of val, from which train has as many such images


def advice(cause: Cause, findings: Findings) -> str:
    if shared := cause.shared_by:
        return (
            f"It marks {len(shared.classes):,} classes, such as {listed(shared.classes[:2])}. {_use(cause)}"
            "Remove it, or judge the classifier on images without it."
        )
    if cause.tells:
        shortcut = "A shortcut. " if cause.shortcut else ""
        return f"{shortcut}{_telling(cause, findings)} {_use(cause)}{_against_a_pattern(cause)}"
    if cause.draws:
        return (
            f"{cause.draws.count:,} of them, from {cause.draws.classes:,} classes, are taken for {cause.draws.name}. "
            "Train on more such images of other classes."
        )
    if cause.used and (dial := _dial(cause)):
        return f"Edits show that the {dial} alone changes the answers. Vary it in training."
    train = cause.in_train
    if train and train.interval[1] < train.val_share:
        return f"{_in_train(cause, train, findings)}. Collect more."
    if cause.doubtful_labels:
        return (
            f"These labels are doubtful: a second model shares {percent(cause.doubtful_labels)} of the wrong "
            f"answers. List them with `ladder errors RUN --slice {cause.id} --out errors.csv`."
        )
    if cause.used is False:
        return "Editing this alone does not change the answers, so look in the pictures for what goes with it."
    if train and train.share >= _AS_COMMON * train.val_share:
        return f"{_in_train(cause, train, findings)}, so they are hard and not rare. Weight them up, or review them."
    return "Train on more such images, once you have checked that their labels hold."


def _in_train(cause: Cause, train: InTrain, findings: Findings) -> str:
    classes = {part.class_name for part in own_slices(cause, findings)}
    images = "train's images" if None in classes else f"train's {listed(sorted(map(str, classes)), 3)} images"
    return f"{percent(train.share)} of {images} are like this, against {percent(train.val_share)} of val's"


def _telling(cause: Cause, findings: Findings) -> str:
    assert cause.tells
    name, train = cause.tells.class_name, cause.in_train
    where, share = "val", cause.tells.share
    usual = next(one.val.size for one in findings.classes if one.name == name) / findings.val.size
    if train and train.tells and train.usual and train.tells > train.usual:
        where, share, usual = "train", train.tells, train.usual
    having = cause.name if cause.name.startswith("images ") else "images like these"
    return f"In {where}, {percent(share)} of {having} are {name}, against {percent(usual)} of all."


def _use(cause: Cause) -> str:
    if cause.edit is None:
        return ""
    return {
        True: "Edits show that the classifier uses it. ",
        False: "Edits show no use of it. ",
        None: "Edits leave open whether the classifier uses it. ",
    }[cause.used]


def _against_a_pattern(cause: Cause) -> str:
    if cause.may_be_the_class:
        return "That may be what the class is, so check the labels of the exceptions."
    if dial := _dial(cause):
        return f"Vary the {dial} in training."
    return "Collect images that break that pattern."


def _dial(cause: Cause) -> str | None:
    dial = cause.edit.dial if cause.edit else None
    return "white balance" if dial in WHITE_BALANCE else dial
