"""Unlabelled traffic against the audit: what has grown, what is new, and the accuracy to expect."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.examples import Sample
from ladder_ray.core.heads import Heads
from ladder_ray.core.properties import PROPERTIES, by_name, properties_in
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import slice_name
from ladder_ray.core.splits import FEW_CLASSES, connected, folds, random_stream
from ladder_ray.core.statistics import Estimate, class_aurocs
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.lifecycle.traffic_sample import FEWEST_IMAGES, Traffic
from ladder_ray.monitoring.accuracy import Judged, estimate_shift, pooled, prediction_powered
from ladder_ray.monitoring.discriminant import FOLDS, Discriminants, cells_of
from ladder_ray.monitoring.drift import USUAL_NOVELTY, Columns, bursts, main_axes, novel, shift_p_values
from ladder_ray.report.formatting import percent, weak_images
from ladder_ray.run.command_results import Gated, Novelty, Watch, WatchedCause

_MOST_REFERENCE, _MOST_CAUSES, _MOST_DESCRIBED, _EXAMPLES = 20_000, 8, 200, 8
_SMALLEST_GROWTH, _MOST_NOVELTY, _WIDEST = 0.02, 0.1, 0.3  # shares of the traffic, and the width of an interval
_APART = 0.85  # the AUROC from which a measure of the pixels describes the new images


class Monitor:
    """It is fitted once to the run's images, and can then judge any traffic."""

    def __init__(self, run: FinishedRun, heads: Heads, model: Gated, settings: Settings) -> None:
        # The repair learnt from val, so val would flatter it.
        rows = run.val if model == "original" else np.flatnonzero(run.table.is_test)
        if len(rows) < FEWEST_IMAGES:
            split = "val" if model == "original" else "test"
            raise InputError(f"The {model} model is watched against {split}, which has only {len(rows)} images.")
        self._run, self._heads, self._model, self._settings = run, heads, model, settings
        self._rows = rows = run.drawn(rows, _MOST_REFERENCE)
        self._features, labels = run.features(repaired=model == "repaired").read("vector", rows), run.table.labels[rows]
        causes, weak = run.first_causes(_MOST_CAUSES)
        kept = [one for one in run.findings.kept if one.val.inside.size][:_MOST_CAUSES]
        self._watched: list[dict[str, object]] = [
            *({"id": cause.id, "name": weak_images(cause, run.findings), "kept": False} for cause in causes),
            *({"id": one.id, "name": one.name, "kept": True} for one in kept),
        ]
        weak = np.column_stack([weak, *(run.kept_members(one.id) for one in kept)])
        self._weak, self._groups = weak[rows], run.table.groups_of(rows)
        self._cells = cells, classes, _ = cells_of(labels, self._weak)
        self._fold = folds(cells, self._groups, FOLDS, random_stream(settings.seed, "watch"))
        if len(np.unique(self._fold)) < 2:
            raise InputError("The run's images are all of one group, so they say nothing of other images.")
        self._discriminants = Discriminants.fit(self._features, cells, len(classes), self._fold)
        self._known = self._judged(self._features, self._fold, self._groups)
        self._right = self._known.answers == labels

    def watch(self, traffic: Traffic) -> Watch:
        rng, rate = random_stream(self._settings.seed, "traffic"), self._settings.confirm.false_discovery_rate
        # An image of the run itself must be judged by a fit that did not see it, as the reference was.
        own = pd.Series(self._fold, self._run.table.fingerprints[self._rows]).groupby(level=0).first()
        drawn = pd.Series(rng.choice(np.unique(self._fold), len(traffic.ids)), traffic.fingerprints)
        fold = own.reindex(traffic.fingerprints).where(lambda found: found.notna(), drawn.to_numpy()).to_numpy(int)
        groups = self._groups_of(traffic)
        judged = self._judged(traffic.features, fold, groups)
        shift = estimate_shift(self._known, judged, self._cells, self._right, self._weak, rng)
        usual, new = novel(self._features, self._fold, traffic.features, fold, self._looks(traffic))
        axes, common = main_axes(self._features, traffic.features, rng), self._commonest_answers
        known, columns = (
            np.column_stack([far, signature, answers[:, None] == common, along])
            for far, signature, answers, along in zip(
                (usual, new), shift.signatures, (self._known.answers, judged.answers), axes, strict=True
            )
        )
        is_named = traffic.groups is not None
        sides = Columns.of(known, self._groups if is_named else None, rng), Columns.of(columns, groups, rng)
        p_values = shift_p_values(*sides, None if is_named else self._groups, rate / 2, rng)
        p_new = p_values[0] if groups is None else self._p_of_share(usual, new, rate / 2, rng)
        if not is_named:  # a camera that has failed sends frames that are all alike, and that is no burst
            p_values[0] = p_new
        if new.mean() <= _MOST_NOVELTY:  # audited images often share scenes, so later ones are a little further away
            p_values[0] = p_new = 1
        drifted = bool(p_values.min() <= rate / 2)
        excess = float(new.mean()) - USUAL_NOVELTY if p_new <= rate / 2 else 0.0
        low, high = shift.accuracy.interval  # the new images may be all wrong, or all right
        estimate = Estimate(shift.accuracy.value, (low * (1 - excess), high * (1 - excess) + excess))
        doubt = _doubt(estimate, excess)
        if (labelled := traffic.labels >= 0).any():
            right = (judged.answers == traffic.labels)[labelled]
            measured = prediction_powered(right, shift.chances[labelled], shift.chances, judged.units[labelled])
            estimate = (None if doubt or labelled.all() else pooled(measured, estimate)) or measured
            doubt = _doubt(estimate, 0)
        units, notes = int(judged.units.max()) + 1, traffic.notes
        if units < FEWEST_IMAGES:
            doubt = doubt or f"the images count as only {units}"
            notes += (f"Images that belong together count as one, and {units} are too few to show most drifts.",)
        return Watch(
            model=self._model,
            images=len(new),
            unreadable=traffic.unreadable,
            labelled=int(labelled.sum()),
            drifted=drifted,
            p_value=min(1.0, 2 * float(p_values.min())),
            expected_accuracy=estimate.value,
            interval=estimate.interval,
            audited_accuracy=float(self._right.mean()),
            mean_confidence=float(self._heads.predict(traffic.features).confidences.mean()),
            doubt=doubt,
            causes=tuple(self._grown(shift.shares, shift.draws, rate, drifted=drifted)),
            new=self._novelty(traffic, new, rng) if excess else None,
            groups=None if groups is None else units,
            notes=notes,
        )

    def _groups_of(self, traffic: Traffic) -> Ints | None:
        """The groups that it names, joined by its repeated and its nearly equal images. None if each image is alone."""
        copies = None if traffic.table is None else traffic.table.copies
        copies = pd.factorize(traffic.fingerprints)[0] if copies is None else copies
        groups = connected(copies, bursts(self._features, self._fold, traffic.features))
        groups = groups if traffic.groups is None else connected(groups, traffic.groups)
        return groups if groups.max() + 1 < len(groups) else None

    def _p_of_share(self, usual: Bools, new: Bools, level: float, rng: np.random.Generator) -> float:
        """Image by image, since the accuracy on new images is unknown however few groups they are of."""
        sides = Columns.of(1.0 * usual[:, None], None, rng), Columns.of(1.0 * new[:, None], None, rng)
        return float(shift_p_values(*sides, self._groups, level, rng)[0])

    @property
    def _commonest_answers(self) -> Ints:
        return np.argsort(-np.bincount(self._known.answers), kind="stable")[:FEW_CLASSES]

    def _looks(self, traffic: Traffic) -> Floats | None:
        """Without the size and the shape, which the classifier's own resizing removes."""
        if traffic.measures is None:
            return None
        both = by_name(np.vstack([self._run.features().read("properties", self._rows), traffic.measures]))
        return np.column_stack([values for key, values in properties_in(both).items() if key not in ("size", "shape")])

    def _judged(self, features: Floats, fold: Ints, groups: Ints | None) -> Judged:
        def logits(rows: slice) -> Floats:
            return self._discriminants.logits(features[rows], fold[rows])

        return Judged(logits, self._heads.predict(features).labels, groups)

    def _grown(self, shares: Floats, draws: Floats, rate: float, *, drifted: bool) -> Iterator[WatchedCause]:
        for named, was, now, growth in zip(self._watched, self._weak.mean(axis=0), shares, draws.T, strict=True):
            bar = max(_SMALLEST_GROWTH, scipy.special.ndtri(1 - rate / 2 / len(shares)) * growth.std())
            low, high = np.clip(now + np.array([-1.96, 1.96]) * growth.std(), 0, 1)
            grown = drifted and now - was > bar
            yield WatchedCause(**named, audited=was, share=np.clip(now, 0, 1), interval=(low, high), grown=grown)

    def _novelty(self, traffic: Traffic, new: Bools, rng: np.random.Generator) -> Novelty:
        run, rows, words = self._run, np.sort(rng.permutation(np.flatnonzero(new))[:_MOST_DESCRIBED]), list[str]()
        if traffic.table and traffic.measures is not None:
            measures = by_name(np.vstack([run.features().read("properties", run.sampled), traffic.measures[rows]]))
            is_new = np.arange(len(run.sampled) + len(rows)) >= len(run.sampled)
            if bank := run.phrase_bank:
                seen = run.on(traffic.table).embeddings(rows).read("vector", np.arange(len(rows)))
                sample = Sample.of_images(np.vstack([run.embeddings(run.sampled), seen]), measures, 0 * is_new)
                readings = Readings.of_bank(bank.beyond_classes(bank.vocabulary, None), sample, bank)
                found = readings.describe(is_new, self._settings.confirm.false_discovery_rate)
                words += [found.clause] if found else []
            properties = properties_in(measures)
            aurocs = class_aurocs(np.column_stack([*properties.values()]), 1 * is_new, np.ones(len(is_new)))
            apart = zip(properties, aurocs[1], strict=True)
            words += [PROPERTIES[key][bool(auroc > 0.5)] for key, auroc in apart if max(auroc, 1 - auroc) >= _APART]
        examples = tuple(traffic.ids[rng.permutation(rows)[:_EXAMPLES]])
        return Novelty(share=new.mean(), names=tuple(slice_name(None, one) for one in words), examples=examples)


def _doubt(estimate: Estimate, novelty: float) -> str | None:
    if novelty > _MOST_NOVELTY:
        return f"{percent(novelty + USUAL_NOVELTY)} of the images are unlike any that were audited"
    return "its interval is too wide to act on" if np.ptp(estimate.interval) > _WIDEST else None
