"""Whether `auto` goes on to train the backbone, once a new head is known not to be enough."""

from types import SimpleNamespace

import pytest
import torch

from ladder_ray.auditing.records import RepairedModel
from ladder_ray.auditing.repair import escalation
from ladder_ray.core.settings import Settings
from ladder_ray.repairs.backbone.cost import minutes_to_train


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
    unnamed = SimpleNamespace(is_confounder=True, name=lambda _: "an unnamed group of images")
    discovery = SimpleNamespace(causes=[unnamed] * 2, trials={0: None}, used=lambda at: at == 0, evidence=evidence)
    head = RepairedModel(SimpleNamespace(method="adjusted", heads=None), None, None)
    model = escalation.beyond_the_head(None, None, None, SimpleNamespace(backbone=True), discovery, head, Settings())
    assert (model and model.offer.why) == why


def test_the_likely_time_does_not_depend_on_this_machines_cores(monkeypatch):
    def minutes(cores):
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(cores))
        return minutes_to_train(torch.nn.Conv2d(3, 64, 7), (3, 224, 224), 10_000, 5000, 224**2, 0)

    assert minutes(1) == minutes(2) > 1
