"""Each baseline's loss against its paper's formula, written out with NumPy and loops."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from ladder_ray.core.settings import BaselineSettings
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.baselines import objectives
from ladder_ray.repairs.baselines.objectives import Annotations, Batch

LABELS = np.repeat([0, 1, 2], [16, 6, 2])
ATTRIBUTES = np.array([0] * 12 + [1] * 4 + [0, 1, 1, 1, 2, 2] + [0, 2])
COUNTS, ROWS = np.bincount(LABELS), np.arange(24)
INPUTS = torch.randn(24, 5, generator=torch.Generator().manual_seed(0))


def built(kind, rows=ROWS, **settings):
    torch.manual_seed(1)
    network = HookedNetwork(nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3)), "2")
    return kind(network, Annotations(LABELS, ATTRIBUTES), rows, BaselineSettings(**settings))


def logits_of(objective, inputs=INPUTS):
    return objective.network(inputs).detach().double().numpy()


def entropy(logits, labels=LABELS):
    return -np.log(softmax(logits, axis=1)[np.arange(len(labels)), labels])


def loss(objective):
    return objective(INPUTS, ROWS).mean().item()


def test_erm_is_cross_entropy_over_the_classes_that_are_taught():
    erm = built(objectives.Erm)
    assert loss(erm) == pytest.approx(entropy(logits_of(erm)).mean())
    rows = np.flatnonzero(LABELS != 1)
    lacking = built(objectives.Erm, rows)(INPUTS[rows], rows).detach()
    np.testing.assert_allclose(lacking, entropy(logits_of(erm)[rows][:, [0, 2]], LABELS[rows] // 2), rtol=1e-5)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss(gamma):
    p = np.exp(-entropy(logits_of(focal := built(objectives.Focal, focal_gamma=gamma))))
    assert loss(focal) == pytest.approx(np.mean(-((1 - p) ** gamma) * np.log(p)))


def test_focal_loss_has_a_gradient_where_the_network_is_sure():
    focal = built(objectives.Focal, focal_gamma=0.5)
    focal.network.head.bias.data[0] = 200
    focal(INPUTS, ROWS).mean().backward()
    assert focal.network.head.bias.grad.isfinite().all()


@pytest.mark.parametrize("beta", [0, 0.9, 0.9999])
def test_class_balanced_loss(beta):
    balanced, weights = built(objectives.EffectiveNumber, cb_beta=beta), (1 - beta) / (1 - beta**COUNTS)
    assert loss(balanced) == pytest.approx(np.mean(3 * weights[LABELS] / weights.sum() * entropy(logits_of(balanced))))


def test_reweighting_gives_the_mean_of_the_classes_means():
    plain = entropy(logits_of(weighted := built(objectives.InverseFrequency)))
    assert loss(weighted) == pytest.approx(np.mean([plain[label == LABELS].mean() for label in range(3)]))


def test_ldam():
    logits, margins = logits_of(ldam := built(objectives.Ldam, ldam_margin=0.5)), COUNTS**-0.25
    logits[ROWS, LABELS] -= 0.5 * margins[LABELS] / margins.max()
    assert loss(ldam) == pytest.approx(entropy(logits).mean())


@pytest.mark.parametrize("share", [0.01, 0.25, 0.3, 1])
def test_cvar_is_the_least_of_its_dual(share):
    plain = entropy(logits_of(cvar := built(objectives.Cvar, cvar_share=share)))
    assert loss(cvar) == pytest.approx(min(eta + np.maximum(plain - eta, 0).mean() / share for eta in plain))


def test_group_dro_moves_its_weights_by_exponentiated_gradient():
    plain = entropy(logits_of(dro := built(objectives.GroupDro, group_dro_step=2)))
    groups = sorted(set(zip(LABELS, ATTRIBUTES, strict=True)))
    losses = np.array([plain[(y == LABELS) & (a == ATTRIBUTES)].mean() for y, a in groups])
    q = np.ones(len(groups))
    for _ in range(3):
        q *= np.exp(2 * losses)
        q /= q.sum()
        assert loss(dro) == pytest.approx(q @ losses, rel=1e-5)


def test_irm_penalises_the_slope_in_a_dummy_scale():
    logits, terms = logits_of(irm := built(objectives.Irm, irm_penalty=30)), []
    for value in range(3):
        risk = [entropy(w * logits)[value == ATTRIBUTES].mean() for w in (1, 1 + 1e-5, 1 - 1e-5)]
        terms.append(risk[0] + 30 * ((risk[1] - risk[2]) / 2e-5) ** 2)
    assert loss(irm) == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("frozen", [False, True])
def test_mmd_is_on_the_features_or_if_those_are_frozen_on_the_logits(frozen):
    mmd = built(objectives.Mmd, mmd_penalty=3)
    mmd.network.network[0].requires_grad_(not frozen)
    points = mmd.network.both(INPUTS)[frozen].detach().double().numpy()

    def kernel(a, b):
        pairs = [((x - y) ** 2).sum() for x in points[a == ATTRIBUTES] for y in points[b == ATTRIBUTES]]
        return sum(np.exp(-(10.0**power) * np.array(pairs)).mean() for power in range(-3, 4))

    penalty = np.mean([kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in combinations(range(3), 2)])
    assert loss(mmd) == pytest.approx(entropy(logits_of(mmd)).mean() + 3 * penalty, rel=1e-5)


@pytest.mark.parametrize(("kind", "setting"), [(objectives.Mixup, "mixup_alpha"), (objectives.Lisa, "lisa_alpha")])
def test_mixing_is_cross_entropy_on_blended_inputs_and_labels(kind, setting):
    mixing = built(kind, **{setting: 3})
    torch.manual_seed(5)
    share = float(torch.distributions.Beta(3.0, 3.0).sample())
    partners = mixing.partners(Batch(INPUTS, *mixing.columns)).numpy()
    targets = share * np.eye(3)[LABELS] + (1 - share) * np.eye(3)[LABELS[partners]]
    logs = np.log(softmax(logits_of(mixing, share * INPUTS + (1 - share) * INPUTS[partners]), axis=1))
    torch.manual_seed(5)
    assert loss(mixing) == pytest.approx(-(targets * logs).sum(axis=1).mean())
    assert (partners != ROWS).mean() > 0.7


def test_lisa_pairs_within_a_class_or_within_a_value_of_the_attribute():
    lisa, seen = built(objectives.Lisa), []
    for _ in range(200):
        partners = lisa.partners(Batch(INPUTS, *lisa.columns)).numpy()
        (kind,) = set(zip(LABELS[partners] == LABELS, ATTRIBUTES[partners] == ATTRIBUTES, strict=True))
        seen.append(kind)
    assert set(seen) == {(True, False), (False, True)}
    assert 80 < seen.count((True, False)) < 120


def test_lff_weighs_by_relative_difficulty_and_teaches_the_twin_by_generalised_cross_entropy():
    lff = built(objectives.Lff, lff_q=0.7)
    lff.twin.head.bias.data += torch.tensor([2.0, 0, -1])
    own, twin = softmax(logits_of(lff), axis=1), softmax(lff.twin(INPUTS).detach().numpy(), axis=1)
    p, weights = twin[ROWS, LABELS], entropy(np.log(twin)) / (entropy(np.log(twin)) + entropy(np.log(own)))
    lff(INPUTS, ROWS).sum().backward()
    np.testing.assert_allclose(lff.network.head.bias.grad, weights @ (own - np.eye(3)[LABELS]), atol=1e-5)
    np.testing.assert_allclose(lff.twin.head.bias.grad, p**0.7 @ (twin - np.eye(3)[LABELS]), atol=1e-5)
