"""A run's causes, slices and hunches, defined anew by the images alone, so that they hold for any other model."""

import numpy as np

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.properties import by_name
from ladder_ray.core.scorers import EmbeddingProbe, Scorer
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.cuts import best_cut
from ladder_ray.discover.linear_probe import MIN_AGREEMENT, fit_linear_probe, logit_scale
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.user_phrase import as_hypothesis
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.discover.probing import ProbedSide
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.lifecycle.hunches import Tested
from ladder_ray.report.formatting import own_slices, weak_images
from ladder_ray.run.findings import Cause
from ladder_ray.run.kept import KeptSlice, Side

_EACH_SIDE = 150  # images with the attribute, and without, that a probe learns from even if the sample has fewer


class UndefinableError(InputError):
    """Nothing but the classifier's own features picks out these images."""


def defined(run: FinishedRun, key: str) -> KeptSlice:
    """The cause or the slice of this id."""
    findings = run.findings
    if cause := next((one for one in findings.causes if one.id == key), None):
        own, having, classes = own_slices(cause, findings), run.having(cause), _weak_sides(cause, run)
        name, by_class = weak_images(cause, findings), bool(own and (own[0].subgroup or own[0].source == "kinds"))
    else:
        (found,) = (one for one in findings.slices if one.id == key)
        name, having, by_class = found.name, run.members(key), found.class_name is not None
        classes = {found.class_name: "with"} if found.class_name else {}
    if not classes and run.task.name:
        classes = dict.fromkeys(run.classes, "with")
    kept = {"id": key, "name": name[:500], "kept_from": f"{key}, {name}", "classes": classes}
    if key in run.state.scorers:
        return KeptSlice.model_validate({**kept, "detector": run.state.scorers[key]})
    if run.encoder is None:
        advice = " Set encoder.model, so that it can be found in the encoder's embeddings." * run.has_images
        raise UndefinableError(f"Only this classifier's features pick out the images of {key}.{advice}")
    in_class = np.isin(np.array(run.classes)[run.table.labels], list(classes))
    scope = in_class if by_class else np.ones(len(having), bool)
    return KeptSlice.model_validate(kept | _learnt(run, key, having, scope))


def of_hunch(run: FinishedRun, tested: Tested) -> list[KeptSlice]:
    """Over all classes, and in each where it is weak, since a shortcut that helps another class would not show."""
    weak = [side for side in tested.sides if side.finding.status == "confirmed"]
    if tested.kind == "column":  # its sides differ in their categories, and none stands for the column as a whole
        if not weak:
            raise InputError(
                f"{tested.words} marks no weak slice. To hold a model to it, name it in data.attribute_columns."
            )
        return [_of_side(run, side, side.finding.attribute.scorer, "with") for side in weak]
    if tested.detector:
        classes = dict.fromkeys(run.classes, "with") if run.task.name else {}
        whole = KeptSlice(id="hunch", name=f"images {tested.words}"[:500], classes=classes, detector=tested.detector)
    else:
        whole, seen = of_phrase(run, tested.words)
        if not seen:
            raise InputError(
                f'The encoder sees "{tested.words}" in too few val images, or too many, to tell where it ends.'
            )
    in_one_class = (side for side in weak if side.finding.label is not None)
    return [
        whole,
        *(_of_side(run, side, whole.detector, "with" if side.matches else "without") for side in in_one_class),
    ]


def _of_side(run: FinishedRun, side: ProbedSide, detector: Scorer, having: Side) -> KeptSlice:
    label = side.finding.label
    names = (run.classes if run.task.name else ()) if label is None else [run.classes[label]]
    name = side.finding.name(run.classes)[:500]
    return KeptSlice(id="hunch", name=name, classes=dict.fromkeys(names, having), detector=detector)


def of_phrase(run: FinishedRun, phrase: str) -> tuple[KeptSlice, bool]:
    """Also return whether the encoder sees it in val. If not, the threshold is over all of val's scores."""
    readings = read_phrase(run, phrase)
    scores, true = readings.scores[:, 0], readings.true[:, 0]
    cut = best_cut(scores, 1.0 * true, np.zeros(len(true), int)) if true.any() and not true.all() else None
    detector = _scaled(run, readings.directions[0], float(scores.max()) if cut is None else cut)
    classes = dict.fromkeys(run.classes, "with") if run.task.name else {}
    return KeptSlice(id="phrase", name=phrase, classes=classes, detector=detector), cut is not None


def read_phrase(run: FinishedRun, phrase: str) -> Readings:
    """On the rows `run.sampled`."""
    assert run.encoder
    rows, bank = run.sampled, PhraseBank(run.classes, run.encoder.texts, vocabulary())
    measures, hypothesis = by_name(run.features().read("properties", rows)), as_hypothesis(phrase, vocabulary(), bank)
    return Readings.of([hypothesis], Sample.of_images(run.embeddings(rows), measures, run.table.labels[rows]), bank)


def _weak_sides(cause: Cause, run: FinishedRun) -> dict[str, Side]:
    slices = own_slices(cause, run.findings)
    if not slices and cause.tells:  # a confounder with no errors yet: the images that would mislead
        return {name: "without" if name == cause.tells.class_name else "with" for name in run.classes}
    if any(one.class_name is None for one in slices):
        return {}
    return {one.name: "with" if one.weak == "inside" else "without" for one in cause.classes}


def _learnt(run: FinishedRun, key: str, having: Bools, scope: Bools) -> dict[str, object]:
    val, rows = run.val[scope[run.val]], run.sampled[scope[run.sampled]]
    for side in (having, ~having):
        others = np.setdiff1d(val[side[val]], rows)
        rows = np.union1d(rows, run.drawn(others, max(0, _EACH_SIDE - int(side[rows].sum()))))
    shares = (np.bincount(having[some_rows], minlength=2) for some_rows in (val, rows))
    weights = (next(shares) / np.maximum(next(shares), 1))[having[rows].astype(int)]
    table = run.table
    probe = fit_linear_probe(run.embeddings(rows), having[rows], table.labels[rows], table.groups_of(rows), weights)
    if probe is None or probe.agreement < MIN_AGREEMENT:
        how = f" (the two sets overlap by only {probe.agreement:.0%})" if probe else ", or they are too few"
        raise UndefinableError(f"The encoder cannot tell the images of {key} from the others{how}.")
    return {"agreement": round(probe.agreement, 2), "detector": _probe(run, probe.weight, probe.bias)}


def _scaled(run: FinishedRun, direction: Floats, threshold: float) -> EmbeddingProbe:
    scale = logit_scale(run.embeddings(run.sampled) @ direction)
    return _probe(run, direction * scale, -threshold * scale)


def _probe(run: FinishedRun, weights: Floats, bias: float) -> EmbeddingProbe:
    assert run.encoder
    return run.encoder.probe(weights, round(bias, 5))
