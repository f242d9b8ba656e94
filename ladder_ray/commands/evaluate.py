"""`ladder evaluate`: score a run against known groups: how well it repaired them, and how well it found them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place
from ladder_ray.commands.run import Run, one_output, open_run, rows_of
from ladder_ray.core.errors import InputError
from ladder_ray.core.hypotheses import plain_sentence
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.truth import read_truth
from ladder_ray.run.command_results import Evaluation, Group, Scores
from ladder_ray.run.findings import Findings, Slice

_TOP = 10  # the k of Precision@k, as in the LADDER paper
_CLOSEST = 3  # slices that AccGap averages over, as in the LADDER paper


@dataclass(frozen=True)
class _TrueGroup:
    class_name: str
    attributes: dict[str, str]
    images: pd.DataFrame  # by id: `split`, and whether `original` and `repaired` are right


def evaluate(
    run: Place | Run,
    *,
    truth: Place,
    attributes: Sequence[str] = (),
    config: Place | None = None,
    settings: Overrides = None,
) -> Evaluation:
    """Score a run against a table of true attributes. The run is not changed."""
    folder, chosen = open_run(run, config, settings)
    output, findings = one_output(folder.read_findings(), chosen)
    predictions = rows_of(folder.read_table("predictions").to_pandas(), output).set_index("id")
    data = chosen.data.model_copy(update={"group_column": findings.columns.get("group", chosen.data.group_column)})
    file, names = Location.of(truth), [attributes] if isinstance(attributes, str) else attributes
    known = read_truth(file, list(predictions.index), names, data)
    if findings.repair.test is None:
        raise InputError(f"{folder.root} has no test images to score.")
    if len(missing := predictions.index[predictions.split == "test"].difference(known.index)):
        raise InputError(f'{file.name} lacks {len(missing):,} of the run\'s test images, such as "{missing[0]}".')
    return scored(findings, predictions, folder.read_table("members").to_pandas(), known, chosen)


def scored(
    findings: Findings, predictions: pd.DataFrame, members: pd.DataFrame, known: pd.DataFrame, settings: Settings
) -> Evaluation:
    """`predictions` and the `known` attributes are indexed by id."""
    assert findings.repair.test
    images = predictions[["split", "label"]].assign(
        original=predictions.original == predictions.label, repaired=predictions.repaired == predictions.label
    )
    described = images.loc[known.index]
    true_groups = [
        _TrueGroup(key[0], dict(zip(known.columns, key[1:], strict=True)), rows)
        for key, rows in described.groupby([described.label, *(known[name] for name in known.columns)])
    ]
    groups = tuple(
        Group(
            class_name=group.class_name,
            attributes=group.attributes,
            size=len(rows),
            original=rows.original.mean(),
            repaired=rows.repaired.mean(),
        )
        for group in true_groups
        if len(rows := _split(group.images, "test"))
    )
    members = members.sort_values("score", ascending=False, kind="stable")
    found = findings.with_status("confirmed", "suspected")
    inside = {one.id: images.loc[members.id[members.slice == one.id]] for one in found}
    weak = [group for group in true_groups if _is_weak(group, described)]
    measurable = [group for group in weak if len(_split(group.images, "test"))]
    gaps = [
        _acc_gap(group, [inside[one.id] for one in _closest(group, found, settings)], images) for group in measurable
    ]
    precisions = [_precision(group, list(inside.values())) for group in weak]
    return Evaluation(
        original=_scores(groups, "original", findings.repair.test.original_auroc),
        repaired=_scores(groups, "repaired", findings.repair.test.repaired_auroc),
        precision_at_10=np.mean(precisions) if precisions else None,
        acc_gap=np.mean(gaps) if gaps else None,
        groups=groups,
    )


def _split(images: pd.DataFrame, name: str) -> pd.DataFrame:
    return images[images.split == name]


def _scores(groups: Sequence[Group], model: str, auroc: float | None) -> Scores:
    accuracy = pd.Series([getattr(group, model) for group in groups], index=[group.class_name for group in groups])
    return Scores(
        mean=np.average(accuracy, weights=[group.size for group in groups]),
        worst_group=accuracy.min(),
        worst_group_per_class=accuracy.groupby(level=0).min().mean(),
        auroc=auroc,
    )


def _is_weak(group: _TrueGroup, images: pd.DataFrame) -> bool:
    """A true slice is a group that does worse on val than its class does."""
    whole_class = _split(images[images.label == group.class_name], "val")
    return bool(_split(group.images, "val").original.mean() < whole_class.original.mean())


def _precision(group: _TrueGroup, found: Sequence[pd.DataFrame]) -> float:
    """Precision@10: the group's best share of the ten most typical val images of any slice."""
    return max((_split(one, "val").index[:_TOP].isin(group.images.index).sum() / _TOP for one in found), default=0.0)


def _acc_gap(group: _TrueGroup, closest: Sequence[pd.DataFrame], images: pd.DataFrame) -> float:
    """Equation 4 of LADDER, on test. Where no slice was found, the whole class stands in for them."""
    guesses = [_split(one[one.label == group.class_name], "test") for one in closest]
    guesses = [one for one in guesses if len(one)] or [_split(images[images.label == group.class_name], "test")]
    return float(abs(_split(group.images, "test").original.mean() - np.mean([one.original.mean() for one in guesses])))


def _closest(group: _TrueGroup, found: Sequence[Slice], settings: Settings) -> list[Slice]:
    """Equation 3: of the slices of its class, those whose words are nearest to the group's attributes."""
    mine = [one for one in found if one.class_name in (None, group.class_name)]
    if len(mine) <= _CLOSEST or settings.encoder.model is None:
        return mine[:_CLOSEST]
    from ladder_ray.engine.encoder import LazyEncoder  # it brings PyTorch, which nothing else here needs

    texts = LazyEncoder(settings.encoder, Progress()).texts
    described = ", ".join(f"{value} {name}" for name, value in group.attributes.items())
    target = texts.embed_texts([f"{plain_sentence(group.class_name)}, {described}"])[0]
    return sorted(mine, key=lambda one: -(texts.embed_texts(one.sentences or [one.name]) @ target).mean())[:_CLOSEST]
