"""The baselines' samplers and stages, on a small network in a world with a shortcut."""

from typing import get_args

import numpy as np
import pytest
import torch
from helpers import Kept, Tensors
from torch import nn

from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import BaselineName, BaselineSettings, DescentSettings, GroupedName
from ladder_ray.models.descent import Schedule
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.baselines.methods import BASELINES, Trainer
from ladder_ray.repairs.baselines.objectives import Annotations

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1], [300, 100])
ATTRIBUTES = np.where(np.arange(400) % 10 == 0, 1 - LABELS, LABELS)
KNOWN = Annotations(LABELS, ATTRIBUTES)
INPUTS = torch.tensor(RNG.normal(size=(400, 2)) + np.column_stack([2 * LABELS - 1, 6 * ATTRIBUTES - 3])).float()


class Watched:
    """Keeps the rows that each stage is shown."""

    def __init__(self):
        self.stages = []

    def batches(self, plan, device):
        self.stages.append(rows := list(plan))
        return Tensors(INPUTS).batches(rows, device)


def trained(method, *, head_only=False, images=None, checkpoints=None, epochs=10, seen_rows=None):
    torch.manual_seed(0)
    network = HookedNetwork(nn.Sequential(nn.Linear(2, 8), nn.Linear(8, 2)), "1")
    schedule = Schedule(np.arange(400), DescentSettings(epochs=epochs, batch_size=100, learning_rate=0.05), 0)
    trainer = Trainer(method, BaselineSettings(), KNOWN, schedule, head_only, seen_rows)
    trainer.fit(network, images or Tensors(INPUTS), checkpoints or Kept(), SingleProcess())
    return network


def shown(method, **options):
    trained(method, images=(images := Watched()), **options)
    return [np.concatenate(stage) for stage in images.stages]


def test_there_are_fifteen_and_those_that_use_groups_say_so():
    assert sorted(BASELINES) == sorted(get_args(BaselineName))
    assert len(BASELINES) == 15
    assert {name for name, one in BASELINES.items() if one.balance_over in ("groups", "attributes")} == {
        *get_args(GroupedName)
    }


@pytest.mark.parametrize("method", BASELINES)
def test_each_trains_the_whole_network_or_the_head_alone(method):
    torch.manual_seed(0)
    first, whole, head = nn.Linear(2, 8).weight, trained(method), trained(method, head_only=True)
    assert not torch.equal(whole.network[0].weight, first)
    assert torch.equal(head.network[0].weight, first)
    for network in (whole, head):
        assert (network(INPUTS).argmax(1).numpy() == LABELS).mean() > 0.65


@pytest.mark.parametrize("method", ["group-dro", "lisa", "dfr", "jtt"])
def test_the_robust_ones_serve_the_rare_groups_better_than_erm(method):
    def rare(network):
        return (network(INPUTS).argmax(1).numpy() == LABELS)[ATTRIBUTES != LABELS].mean()

    assert rare(trained(method)) > rare(trained("erm")) + 0.1


@pytest.mark.parametrize(
    ("method", "kinds"),
    [
        ("crt", LABELS),
        ("irm", ATTRIBUTES),
        ("mmd", ATTRIBUTES),
        *((one, KNOWN.groups) for one in ("group-dro", "lisa", "dfr")),
    ],
)
def test_batches_are_drawn_evenly(method, kinds):
    counts = np.bincount(kinds[shown(method, head_only=True)[-1]])
    np.testing.assert_allclose(counts / counts.sum(), 1 / len(counts), atol=0.03)


def test_jtt_draws_the_errors_of_a_brief_first_training_twenty_times_as_often():
    wrong = trained("erm", epochs=6)(INPUTS).argmax(1).numpy() != LABELS
    draws = np.bincount(shown("jtt", epochs=30)[-1], minlength=400)
    assert draws[wrong].mean() / draws[~wrong].mean() == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize("method", ["crt", "reweighted-crt"])
def test_crt_keeps_erms_features_and_learns_the_head_again(method):
    plain, again = trained("erm"), trained(method)
    assert torch.equal(again.network[0].weight, plain.network[0].weight)
    assert (again(INPUTS).argmax(1) == 1).sum() > (plain(INPUTS).argmax(1) == 1).sum()


def test_dfrs_head_learns_from_images_that_its_features_did_not():
    early, late = map(set, shown("dfr"))
    assert (len(early), len(late), early & late) == (320, 80, set())
    assert (shown("dfr", seen_rows=np.arange(1, 400, 2))[-1] % 2 == 0).all()


@pytest.mark.parametrize("method", ["group-dro", "lff", "jtt", "dfr"])
@pytest.mark.parametrize("step", [5, 9])
def test_a_resumed_training_ends_as_an_unbroken_one(method, step, monkeypatch):
    """JTT's first stage has eight steps, so there the second interruption comes in the last stage."""
    monkeypatch.setattr("ladder_ray.models.descent._CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        trained(method, checkpoints=(kept := Kept(fail_at=step)))
    kept.fail_at, kept.steps = None, []
    resumed, whole = trained(method, checkpoints=kept), trained(method)
    assert kept.steps[0] == step + 1
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
