"""Whether `auto` goes on to train the backbone, once a new head is known not to be enough."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ladder_ray.auditing.records import Discovery, RepairedModel
from ladder_ray.auditing.repair import Problem, escalation
from ladder_ray.core.scorers import Mark
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Attribute
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.class_association import ClassAssociation
from ladder_ray.repairs.backbone.cost import minutes_to_train


def unnamed_confounder(place, evidence):
    """Only the first has an edit, which shows that it is used."""
    scorer = Mark(view="places", columns=str(place), weights=np.ones(1))
    trial = SimpleNamespace(use=SimpleNamespace(used=True)) if place == 0 else None
    attribute = Attribute("confounder", scorer.key, scorer)
    tells = ClassAssociation(0, 1)
    return Cause(attribute, None, (), 0, 0, tells=tells, trial=trial, evidence=evidence, id=f"c{place + 1}")


@pytest.mark.parametrize(
    ("evidence", "why"),
    [
        ({0: "features"}, None),
        ({0: "mark"}, None),
        ({0: None}, "nothing shows that the class can be told without it"),
        ({0: "features", 1: "features"}, "that would undo what the new head does about other causes"),
    ],
)
def test_it_needs_evidence_and_tells_two_unnamed_causes_apart(evidence, why, monkeypatch):
    steps = {"_is_enough": False, "check_adaptable": None, "held_out_rows": None, "_minutes": 5, "_attempted": None}
    for name, result in steps.items():
        monkeypatch.setattr(escalation, name, lambda *_, result=result, **__: result)
    causes = tuple(unnamed_confounder(place, evidence.get(place)) for place in range(2))
    task = SimpleNamespace(task=SimpleNamespace(classes=None), features=None)
    problem = Problem(None, None, SimpleNamespace(backbone=True), None, task, Discovery("", causes), Settings())
    removed = frozenset(cause.id for cause in problem.to_remove)
    head = RepairedModel(SimpleNamespace(method="adjusted", heads=None), None, None, removed=removed)
    model = escalation.beyond_the_head(problem, head)
    assert (model and model.offer.why) == why


def test_the_likely_time_does_not_depend_on_this_machines_cores(monkeypatch):
    def minutes(cores):
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(cores))
        return minutes_to_train(torch.nn.Conv2d(3, 64, 7), (3, 224, 224), 10_000, 5000, 224**2, 0)

    assert minutes(1) == minutes(2) > 1
