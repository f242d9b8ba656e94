"""The record of a run, as `findings.json` holds it. Test labels are read here, to report and for nothing else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from ladder_ray.core.arrays import Ints, chunks, rows_by
from ladder_ray.core.diagnostics import Diagnostics, diagnostics
from ladder_ray.core.heads import Heads
from ladder_ray.core.slices import Finding, slice_name
from ladder_ray.core.statistics import share
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.pipeline.caveats import duplicates, listed, readings, skipped, warnings
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.outcomes import Outcomes, Predictions
from ladder_ray.pipeline.repairing import RepairedModel
from ladder_ray.report.verdict import verdict
from ladder_ray.store import findings as record
from ladder_ray.store.shards import Shards

_MOST_FOR_AUROC = 50_000
_MOST_PROBABILITIES = 10_000_000
_ROWS_AT_ONCE = 1024
_MOST_CONFUSIONS = 20


@dataclass(frozen=True)
class Summary:
    inputs: Inputs
    extracted: Extracted
    discovery: Discovery
    model: RepairedModel
    outcomes: Outcomes

    def findings(self, notes: Sequence[str]) -> record.Findings:
        inputs, repaired, table, settings = self.inputs, self.model.repaired, self.inputs.table, self.inputs.settled
        classes, twins, classifier = self._classes(), duplicates(table), inputs.classifier
        roles = {**vars(inputs.data.roles(classifier.classes)), "group": inputs.data.group_column}
        found = record.Findings(
            slices=tuple(self._slice(at, finding) for at, finding in enumerate(self.discovery.findings)),
            repair=record.RepairResult(
                method=repaired.method,
                account=repaired.account,
                attributes=repaired.cues,
                considered=dict(repaired.considered),
                layers=tuple(record.Layer(**vars(layer)) for layer in self.model.layers),
                test=self._test(),
            ),
            val=self._tally(self.outcomes.original, self.extracted.val),
            classes=classes,
            absent_classes=len(classifier.classes.names) - len(classes),
            suggestions=tuple(
                record.Suggestion(
                    class_name=self._name(one.label), phrase=one.hypothesis.phrase, sentences=one.hypothesis.sentences
                )
                for one in self.discovery.suggestions
            ),
            skipped=tuple(skipped(inputs, self.extracted, self.discovery)),
            unreadable=tuple(
                record.Skipped(what=table.ids[row], why=why) for row, why in self.extracted.shards.unreadable.items()
            ),
            left_out=tuple(listed(table.left_out)),
            duplicates=tuple(twins),
            confusions=self._confusions(),
            threshold=self._threshold(),
            columns={role: name for role, name in roles.items() if name},
            warnings=(
                *notes,
                *classifier.notes,
                *warnings(inputs, self.extracted, self.outcomes.original.labels, repaired.method),
                *readings(inputs, len(twins)),
            ),
            data=inputs.run.record(str(inputs.data.place)),
            models=record.Models(
                classifier=classifier.source and inputs.run.record(classifier.source),
                preprocessing=str(classifier.backbone.view) if classifier.backbone else None,
                encoder=settings.encoder.model,
                surrogates=tuple(inputs.surrogates),
                llm=settings.llm.model,
                vlm=settings.vlm.model,
            ),
            settings=settings,
            seconds=inputs.progress.seconds,
        )
        return found.model_copy(update={"verdict": tuple(verdict(found))})

    def _slice(self, at: int, finding: Finding) -> record.Slice:
        candidate, classes, members = (
            finding.candidate,
            self.inputs.classifier.classes.names,
            self.outcomes.members[at].rows,
        )
        class_name, told = self._name(candidate.label), candidate.explanation
        return record.Slice(
            id=_slice_id(at),
            name=finding.name(classes),
            name_verified=finding.name_verified,
            class_name=class_name,
            source=candidate.source,
            status=finding.status,
            q_value=finding.q_value,
            size=finding.inside.size,
            right=finding.inside.hits,
            accuracy=finding.inside.value,
            interval=finding.inside.interval,
            rest_size=finding.outside.size,
            rest_right=finding.outside.hits,
            rest_accuracy=finding.outside.value,
            rest_interval=finding.outside.interval,
            kind=finding.kind,
            helps=tuple(classes[label] for label in finding.helps),
            overlaps=None if finding.overlaps is None else _slice_id(finding.overlaps),
            hypothesis=slice_name(class_name, candidate.clause),
            sentences=candidate.wording.hypothesis.sentences if candidate.wording else (),
            retrieved=candidate.retrieved,
            also=tuple(slice_name(class_name, clause) for clause in candidate.also),
            tested=candidate.tested,
            subgroup=candidate.subgroup,
            explanation=told
            and record.Explanation(
                common=told.common, difference=told.difference, verified=finding.explanation_verified
            ),
            test=self._change(members[self.inputs.table.is_test[members]]) if len(self.extracted.test) else None,
        )

    def _classes(self) -> tuple[record.ClassResult, ...]:
        table, readable = self.inputs.table, self.extracted.shards.readable
        classes = ((table.labels[rows[0]], rows[readable[rows]]) for rows in rows_by(table.labels))
        return tuple(
            record.ClassResult(
                name=self.inputs.classifier.classes.names[label],
                val=self._tally(self.outcomes.original, rows[~table.is_test[rows]]),
                test=self._change(rows[table.is_test[rows]]) if len(self.extracted.test) else None,
            )
            for label, rows in classes
        )

    def _test(self) -> record.TestResult | None:
        test = self.extracted.test
        if not len(test):
            return None
        inside = np.zeros(len(self.inputs.table), bool)
        for finding, members in zip(self.discovery.findings, self.outcomes.members, strict=True):
            if finding.status == "confirmed":
                inside[members.rows] = True
        return record.TestResult(
            overall=self._change(test),
            outside_slices=self._change(test[~inside[test]]),
            original_auroc=self._auroc(self.extracted.head, self.extracted.shards),
            repaired_auroc=self._auroc(self.model.repaired.heads, self.model.shards),
        )

    def _auroc(self, heads: Heads, shards: Shards) -> float | None:
        """Each class against the rest, then the mean over the classes that test holds."""
        test, labels, classes = self.extracted.test, self.inputs.table.labels, heads.bias.shape[1]
        most = min(_MOST_FOR_AUROC, max(classes, _MOST_PROBABILITIES // classes))
        rows = shards.in_stored_order(test[uniform_sample(labels[test], most, self.inputs.rng("auroc"))])
        present = np.unique(labels[rows])
        if len(present) < 2:
            return None
        probabilities = np.empty((len(rows), classes))
        for at in chunks(len(rows), _ROWS_AT_ONCE):
            probabilities[at] = heads.answers(shards.read("vector", rows[at]))[1]
        return float(np.mean([roc_auc_score(labels[rows] == label, probabilities[:, label]) for label in present]))

    def _change(self, rows: Ints) -> record.Change:
        truth, original, repaired = self.inputs.table.labels[rows], self.outcomes.original, self.outcomes.repaired
        before, after = original.labels[rows] == truth, repaired.labels[rows] == truth
        return record.Change(
            original=self._tally(original, rows),
            repaired=self._tally(repaired, rows),
            fixed=int((after & ~before).sum()),
            broken=int((before & ~after).sum()),
            original_diagnostics=self._diagnostics(original, rows),
            repaired_diagnostics=self._diagnostics(repaired, rows),
        )

    def _diagnostics(self, predictions: Predictions, rows: Ints) -> Diagnostics | None:
        labels, test = self.inputs.table.labels, self.extracted.test
        if self.extracted.head.threshold is None or not len(rows):
            return None
        rows = np.concatenate([rows, test[~np.isin(labels[test], labels[rows])]])
        said, confidences = predictions.labels[rows] == 1, predictions.confidences[rows]
        return diagnostics(labels[rows] == 1, said, np.where(said, confidences, 1 - confidences), labels[test].mean())

    def _threshold(self) -> record.Threshold | None:
        before, after = self.extracted.head.threshold, self.model.repaired.heads.threshold
        if before is None or after is None:
            return None
        return record.Threshold(positive=self.inputs.classifier.classes.names[1], original=before, repaired=after)

    def _confusions(self) -> tuple[record.Confusion, ...]:
        val, names = self.extracted.val, self.inputs.classifier.classes.names
        pairs = zip(self.inputs.table.labels[val].tolist(), self.outcomes.original.labels[val].tolist(), strict=True)
        counts = Counter((label, said) for label, said in pairs if label != said).most_common(_MOST_CONFUSIONS)
        return tuple(record.Confusion(label=names[one], original=names[other], count=n) for (one, other), n in counts)

    def _tally(self, predictions: Predictions, rows: Ints) -> record.Tally:
        table = self.inputs.table
        return record.Tally.of(share(predictions.labels[rows] == table.labels[rows], table.groups_of(rows)))

    def _name(self, label: int | None) -> str | None:
        return None if label is None else self.inputs.classifier.classes.names[label]


def _slice_id(place: int) -> str:
    return f"s{place + 1}"
