import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from simulated import audit, drawn, with_logits

import ladder_ray
from ladder_ray.core.answers import Answer
from ladder_ray.repairs.abstention import Sureness, accuracy_of_the_surest
from ladder_ray.serving.tensors import offered


def answers(seed, overconfidence):
    """Confidences that are true chances, except that those of the flagged are too high by so many logits."""
    rng = np.random.default_rng(seed)
    logits, flagged = rng.gamma(3, 1, 5000), rng.random(5000) < 0.2
    return expit(logits), flagged, rng.random(5000) > expit(logits - overconfidence * flagged)


def test_flags_count_for_as_much_as_the_flagged_are_overconfident():
    sureness, (confidences, flagged, errors) = Sureness.fit(*answers(0, 2)), answers(1, 2)
    assert sureness.penalty == pytest.approx(2, abs=0.3)
    alone, with_flags = (
        accuracy_of_the_surest(way.of(confidences, flagged), ~errors, 0.2) for way in (Sureness(), sureness)
    )
    assert with_flags > alone + 0.01
    assert Sureness.fit(*answers(0, -2)).penalty == 0


@given(st.floats(0.01, 0.9), st.floats(0, 3))
def test_a_rule_abstains_on_the_share_that_it_was_made_for(share, penalty):
    confidences, flagged, _ = answers(0, 0)
    rule = Sureness(penalty).rule(confidences, flagged, share)
    assert rule.abstains(confidences, flagged).mean() == pytest.approx(share, abs=0.001)


def test_the_bundle_keeps_the_chosen_point(tmp_path):
    rows = with_logits(drawn(2000, np.random.default_rng(0)))
    run = audit(rows, tmp_path / "run")
    (test := rows.query("split == 'test'")).to_csv(tmp_path / "test.csv", index=False)
    assert "abstain" not in ladder_ray.predict(run, tmp_path / "test.csv", progress=False)
    run = ladder_ray.repair(run, settings={"repair.abstain": 0.2}, progress=False)
    predicted, chosen = (
        ladder_ray.predict(run, tmp_path / "test.csv", progress=False),
        run.findings.repair.abstention.chosen,
    )
    right = predicted.label.to_numpy() == np.array(["cat", "dog"])[test.label]
    assert predicted.abstain.mean() == chosen.abstained == pytest.approx(0.2, abs=0.05)
    assert right[~predicted.abstain].mean() == pytest.approx(chosen.with_flags)
    assert chosen.with_flags > right.mean()


def test_the_server_says_so_only_if_the_bundle_can_abstain():
    assert "abstain" not in Answer("cat", 0.6, 0, ()).as_json() | offered(multi_label=False, abstains=False)
    answer = Answer("cat", 0.6, 0, (), abstain=True)
    assert (answer.as_json()["abstain"], offered(multi_label=False, abstains=True)["abstain"].of(answer)) == (True, 1)
