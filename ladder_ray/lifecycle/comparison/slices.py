"""The slices on which two runs are compared.

None is drawn from one classifier's features alone: that model would look worse there, however good it is.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.examples import Sample
from ladder_ray.core.properties import PROPERTIES, by_name, properties_in
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.slices import slice_name, unnamed_group
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.data.cells import class_key
from ladder_ray.discover.linear_probe import MIN_AGREEMENT, fit_linear_probe
from ladder_ray.discover.naming.verification import Readings
from ladder_ray.engine.scoring import has_classes, why_not
from ladder_ray.lifecycle.comparison.pairing import Pairing
from ladder_ray.lifecycle.definitions import UndefinableError, defined
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.monitoring.disagreements import FEWEST_DISAGREEMENTS, disagreement_clusters
from ladder_ray.report.formatting import weak_images
from ladder_ray.report.sharing import shareable
from ladder_ray.run.command_results import ComparedKind
from ladder_ray.run.findings import Cause, Skipped
from ladder_ray.run.kept import KeptSlice

_MOST_CAUSES, _MOST_VALUES = 20, 50  # of each run, and of each named column
_MOST_FOR_A_PROBE = 5000


@dataclass(frozen=True)
class Part:
    kind: ComparedKind
    name: str
    members: Ints  # rows of the pairing
    public_name: str = ""  # if the name may quote a corpus or a header
    scope: Ints | None = None  # for one that was searched for, the rows that it must stand out from
    label: int | None = None
    only: int | None = None  # 0 if it can show only a loss, and 1 if only a gain
    pooled: bool = False  # a class that is too small for a test of its own


class Slices:
    def __init__(self, pairing: Pairing, kept: Sequence[KeptSlice], most: int, rate: float) -> None:
        """`most` is how many images the encoder may be run on, beyond those that kept slices need."""
        self._pairing, self._kept, self._most, self._rate = pairing, kept, most, rate
        self._all, self._b, self.skipped = np.arange(len(pairing)), pairing.runs[1], list[Skipped]()
        self.undecided = list[Skipped]()  # what had to be compared, and could not be

    def named(self) -> Iterator[Part]:
        labels, classes, output = self._pairing.labels, self._b.classes, self._b.task.name
        yield Part("overall", f"all images{f', for {output}' * bool(output)}", self._all)
        yield from (Part("class", f"{classes[at]} images", np.flatnonzero(labels == at)) for at in np.unique(labels))
        for side, run in enumerate(self._pairing.runs):
            known = {*map(class_key, (*self._pairing.runs[1 - side].classes, *run.predictions.label.unique()))}
            if empty := [name for name in run.classes if class_key(name) not in known]:
                self._skip(f"The images of {some(empty)}", f"Only {'AB'[side]} has such a class, and no image of it.")
            if lone := self._pairing.uncompared_classes(side):
                why = f"Only {'AB'[side]} has such a class, or has these images in it."
                self.undecided.append(Skipped(what=f"The images of {some(lone)}", why=why))
        yield from (Part("kept", f"{kept.name} ({kept.id})", members) for kept, members in self._kept_members)
        for side, run in reversed(list(enumerate(self._pairing.runs))):
            causes, public = [one for one in run.findings.causes if one.val.inside.size], shareable(run.findings)
            for cause in causes[:_MOST_CAUSES]:
                key = f"{cause.id} of {'AB'[side]}"
                if part := self._of_cause(side, cause, f"The cause {key}"):
                    hidden = weak_images(next(one for one in public.causes if one.id == cause.id), public)
                    name = weak_images(cause, run.findings)
                    yield replace(part, name=f"{name} ({key})", public_name=f"{hidden} ({key})")
            if len(causes) > _MOST_CAUSES:
                self._skip(f"The smaller causes of {'AB'[side]}", f"Only the first {_MOST_CAUSES} are compared.")

    def searched(self) -> Iterator[Part]:
        """In each class and in all. Which model is right has no part in any of them."""
        pairing = self._pairing
        if not pairing.paired:
            return self._skip("The search among disagreements", "The runs share too few images.")
        disagree, labels = pairing.right[0] != pairing.right[1], pairing.labels
        counts = np.bincount(labels, disagree)
        busiest = [at for at in np.argsort(-counts, kind="stable")[:FEW_CLASSES] if counts[at] >= FEWEST_DISAGREEMENTS]
        if self._b.encoder is None:
            self._skip("The search among disagreements by what the images show", "There is no encoder.")
        for label in (None, *busiest) if disagree.sum() >= FEWEST_DISAGREEMENTS else ():
            name, inside = None if label is None else self._b.classes[label], (label is None) | (labels == label)
            found = [(self._all[inside], self._measured(inside))]
            if label is not None:
                found.append((self._all[inside], self._kept_within(inside)))
            if self._b.encoder:
                at = np.flatnonzero(inside[self._embedded])
                found.append((self._embedded[at], self._seen(at, disagree[self._embedded[at]])))
            for scope, attributes in found:
                for clause, members in attributes:
                    if disagree[scope[members]].sum() >= FEWEST_DISAGREEMENTS and not members.all():
                        said = slice_name(name, clause) if clause else ""
                        yield Part("found", said, scope[members], scope=scope, label=label)

    def with_name(self, part: Part) -> Part:
        """A cluster takes the phrase that the encoder finds true of it, if there is one."""
        if part.name:
            return part
        assert part.scope is not None
        name, at = None if part.label is None else self._b.classes[part.label], np.isin(self._embedded, part.scope)
        readings = self._readings and self._readings.take(np.flatnonzero(at))
        words = readings and readings.describe(np.isin(part.scope, part.members), self._rate)
        return replace(part, name=f"a group of {slice_name(name, words.clause)}" if words else unnamed_group(name))

    @cached_property
    def _kept_members(self) -> list[tuple[KeptSlice, Ints]]:
        found = []
        for kept in filter(partial(has_classes, classes=self._b.classes), map(self._pairing.for_b, self._kept)):
            if not (why := self._why_not(kept)):
                members = self._members(kept, self._all)
                if (self._pairing.rows[:, members] >= 0).any(axis=1).all():
                    found.append((kept, members))
                    continue
                why = "It has no images to compare."
            self.undecided.append(Skipped(what=f"The kept slice {kept.id}", why=why))
        return found

    def _kept_within(self, inside: Bools) -> Iterator[tuple[str, Bools]]:
        """A loss in one class can hide behind a gain in another."""
        for kept, members in self._kept_members:
            yield f"in the kept slice {kept.id}", np.isin(self._all[inside], members)

    @cached_property
    def _embedded(self) -> Ints:
        """Test images first, since only those can test a run's causes."""
        pairing, rng = self._pairing, np.random.default_rng(0)
        seen = 2 - pairing.unseen_by(0).astype(int) - pairing.unseen_by(1)
        return np.sort(np.lexsort((rng.random(len(seen)), seen))[: self._most])

    @cached_property
    def _sample(self) -> Sample:
        rows = self._pairing.rows[1, self._embedded]
        measures = by_name(self._b.features().read("properties", rows))
        return Sample.of_images(self._b.embeddings(rows), measures, self._pairing.labels[self._embedded])

    @cached_property
    def _readings(self) -> Readings | None:
        bank = self._b.phrase_bank
        return Readings.of_bank(bank.beyond_classes(bank.vocabulary, None), self._sample, bank) if bank else None

    @cached_property
    def _measures(self) -> dict[str, Floats]:
        if not self._b.has_images:
            return {}
        return properties_in(by_name(self._b.features().read("properties", self._pairing.rows[1])))

    def _measured(self, inside: Bools) -> Iterator[tuple[str, Bools]]:
        """The values of the named columns, and the lowest and highest quarter of each number."""
        numbers = {key: values[inside] for key, values in self._measures.items()}
        for key, column in self._b.table.columns.items():
            values = column[self._pairing.rows[1, inside]]
            if values.dtype == object:
                common = pd.Series(values).value_counts().index[:_MOST_VALUES]
                yield from ((f'where {key} is "{value}"', values == value) for value in common if value)
            elif not np.isnan(values).all():
                low, high = np.nanquantile(values, (0.25, 0.75), method="lower")
                yield from ((f"with {key} up to {low:g}", values <= low), (f"with {key} over {high:g}", values > high))
        for key, values in numbers.items():
            low, high = (float(f"{one:.3g}") for one in np.quantile(values, (0.25, 0.75)))
            yield f"{PROPERTIES[key].low} ({key} under {low:g})", values < low
            yield f"{PROPERTIES[key].high} ({key} over {high:g})", values > high

    def _seen(self, at: Ints, disagree: Bools) -> Iterator[tuple[str, Bools]]:
        if disagree.sum() < FEWEST_DISAGREEMENTS:
            return
        if readings := self._readings:
            yield from zip((one.holds for one in readings.hypotheses), readings.true[at].T, strict=True)
        embeddings = centre_within(self._sample.embeddings[at], self._sample.examples.labels[at])
        yield from (("", members) for members in disagreement_clusters(embeddings, disagree))

    def _why_not(self, kept: KeptSlice) -> str | None:
        for run in self._pairing.runs[self._pairing.paired :]:
            if why := why_not(kept.detector, run.table, run.encoder, has_images=run.has_images):
                return f"It {why}."
        return None

    def _members(self, kept: KeptSlice, among: Ints) -> Ints:
        def read(run: FinishedRun, rows: Ints) -> Bools:
            return run.scorer.members(kept, run.classes, rows)[0]

        return among[np.flatnonzero(self._pairing.gathered(among, read))]

    def _of_cause(self, side: int, cause: Cause, what: str) -> Part | None:
        pairing, run = self._pairing, self._pairing.runs[side]
        if not len(among := np.flatnonzero(pairing.unseen_by(side))):
            self._skip(what, "It was found on these same images, so that model would look worse there.")
            return None
        try:
            kept = defined(run, cause.id)
        except UndefinableError as error:
            members: Ints = among[:0]
            with suppress(InputError):  # the other run has lost its features
                members = self._as_the_other_sees_it(side, cause, among) if pairing.paired else members
            tested = f" So it was tested only for a {('gain', 'loss')[side]}." * bool(len(members))
            self._skip(what, f"{error}{tested}")
            return Part("cause", "", members, only=1 - side) if len(members) else None
        if isinstance(kept.detector, EmbeddingProbe):
            among = np.intersect1d(among, self._embedded)
        if why := self._why_not(kept) or (not len(among) and "None of its images was embedded."):
            self._skip(what, why)
            return None
        return Part("cause", "", self._members(pairing.for_b(kept), among))

    def _as_the_other_sees_it(self, side: int, cause: Cause, among: Ints) -> Ints:
        """Its weak images, by the other classifier's features. If that one does better there all the same, it is so."""
        pairing, rng = self._pairing, np.random.default_rng(0)
        weak, labels = pairing.runs[side].weak(cause)[pairing.rows[side]], pairing.labels
        read, picked = partial(pairing.runs[1 - side].features().read, "vector"), [among[:0]]
        for label in np.unique(labels[weak]):
            rows = np.sort(rng.permutation(np.flatnonzero(labels == label))[:_MOST_FOR_A_PROBE])
            known = (weak[rows], labels[rows], pairing.groups[rows], np.ones(len(rows)))
            probe = fit_linear_probe(read(pairing.rows[1 - side, rows]), *known)
            if probe and probe.agreement >= MIN_AGREEMENT:
                picked.append(rows[probe.picked])
        return np.intersect1d(among, np.concatenate(picked))

    def _skip(self, what: str, why: str) -> None:
        self.skipped.append(Skipped(what=what, why=why))
