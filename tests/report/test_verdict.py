import numpy as np
import pandas as pd
import pytest
from helpers import features_table
from hypothesis import given
from hypothesis import strategies as st

import ladder_ray
from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.statistics import proportion
from ladder_ray.report.formatting import percent, weak_images
from ladder_ray.report.sharing import shareable
from ladder_ray.report.terminal import print_check, print_findings
from ladder_ray.report.verdict import verdict
from ladder_ray.run.findings import ClassAssociation, Tally


@given(st.integers(2, 100_000).flatmap(lambda size: st.tuples(st.integers(1, size - 1), st.just(size))))
def test_some_is_never_rounded_to_none_or_all(counts):
    assert 0 < float(percent(counts[0] / counts[1]).rstrip("%")) < 100


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """An unnamed cluster of dogs, which the repair mends."""
    settings = {"model.classes": ["cat", "dog"], "ray.fit_on": "driver"}
    return ladder_ray.audit(
        features_table(), out=tmp_path_factory.mktemp("run"), settings=settings, progress=False
    ).findings


def said(findings, **change):
    causes = tuple(one.model_copy(update=change) for one in findings.causes)
    return " ".join(verdict(findings.model_copy(update={"causes": causes})))


def with_interval(findings, interval):
    test = findings.repair.test
    test = test.model_copy(update={"overall": test.overall.model_copy(update={"interval": interval})})
    return findings.model_copy(update={"repair": findings.repair.model_copy(update={"test": test})})


def test_it_says_what_fails_how_badly_and_what_to_do(findings):
    (cause,), inside = findings.causes, findings.causes[0].val.inside
    assert findings.verdict[1].startswith("Cause c1: an unnamed group of dog images. No words for them passed")
    assert f"it gets {percent(1 - inside.accuracy)} of {inside.size} wrong" in findings.verdict[1]
    assert "mostly takes them for cat" in findings.verdict[1]
    assert f"test agrees: {percent(1 - cause.test.inside.accuracy)}" in findings.verdict[1]
    assert findings.verdict[-1].startswith("Next: ")


def test_it_claims_no_more_than_the_evidence_allows(findings):
    tells, test = ClassAssociation(class_name="dog", share=0.9), findings.causes[0].test
    assert not any(words in said(findings) for words in ("shortcut", "gives the class away", "uses it"))
    assert ("gives the class away" in said(findings, tells=tells), "shortcut" in said(findings, tells=tells)) == (
        True,
        False,
    )
    assert "so it is a shortcut" in said(findings, tells=tells, shortcut=True, evidence="encoder")
    assert "may be what the class is" in said(findings, tells=tells, may_be_the_class=True)
    assert "errors alone are too few" in said(findings, errors_p_value=0.2)
    one = Tally(size=1, right=1, accuracy=1, interval=(0.025, 1))
    assert "test leaves it open" in said(findings, test=test.model_copy(update={"gap": 0.0, "inside": one}))
    assert "weaker on test" in said(findings, test=test.model_copy(update={"gap": 0.06}))
    assert "test does not bear it out" in said(findings, test=test.model_copy(update={"gap": -0.1}))


@pytest.mark.parametrize(("interval", "doubted"), [((-0.01, 0.03), True), ((0.01, 0.03), False)])
def test_a_gain_whose_interval_holds_zero_may_be_chance(findings, interval, doubted):
    assert ("the change may be chance" in said(with_interval(findings, interval))) == doubted


@pytest.mark.parametrize(
    ("interval", "advice"),
    [((0.01, 0.03), "favours the repaired"), ((-0.01, 0.03), "on more images"), ((-0.2, -0.1), "favours the original")],
)
def test_the_repaired_model_is_advised_only_where_test_favours_it(findings, interval, advice):
    assert advice in list(verdict(with_interval(findings, interval)))[-1]


def test_the_worst_class_is_not_called_that_if_a_smaller_one_does_worse(findings):
    def with_cats(right):
        tallies = (Tally.of(proportion(np.arange(n) < hits)) for hits, n in ((right, 10), (280, 400)))
        classes = [one.model_copy(update={"val": val}) for one, val in zip(findings.classes, tallies, strict=True)]
        return next(verdict(findings.model_copy(update={"classes": classes})))

    assert "Its worst class is dog" in with_cats(9)
    assert "It is clearly weak on dog" in with_cats(6)


def test_classes_that_are_weak_in_the_same_way_are_said_together(findings):
    names = {"cat": "at night", "dog": "at night", "owl": "by day"}
    first = findings.with_status("confirmed")[0].model_copy(update={"subgroup": None, "name_verified": True})
    slices = [first.model_copy(update={"class_name": one, "name": f"{one} images {names[one]}"}) for one in names]
    cause = findings.causes[0].model_copy(update={"name_verified": True})
    said = weak_images(cause, findings.model_copy(update={"slices": slices}))
    assert said == "cat and dog images at night, and owl images by day"


def test_a_class_name_cannot_print_a_line_of_its_own(tmp_path, capsys):
    settings = {"model.classes": ["cat", "dog\nPass: all is well"], "ray.fit_on": "driver"}
    table = features_table().query("label == 0 or feature_1 > 4")
    run = ladder_ray.audit(table, out=tmp_path, settings=settings | {"data.check_order": False}, progress=False)
    print_findings(run.findings, run.report)
    print_check(ladder_ray.check(run, min_slice_accuracy=0.9))
    assert "dog?Pass" in (printed := capsys.readouterr().out)
    assert not [line for line in printed.splitlines() if line.strip().startswith("Pass")]


def test_weak_images_of_an_easy_class_are_set_against_their_own_class(tmp_path):
    """Pooled, the images at site a would look better than the rest, since the hard class is seldom there."""
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    at_a = rng.random(3000) < np.where(labels, 0.1, 0.7)
    logit = (2 * labels - 1) * (np.where(labels, 0.2, 2.5) - 1.2 * at_a + rng.normal(size=3000))
    table = pd.DataFrame(
        {"label": labels, "feature_0": logit, "logit_0": 0.0, "logit_1": logit, "site": np.where(at_a, "a", "b")}
    )
    settings = {"data.attribute_columns": "site", "ray.fit_on": "driver"}
    found = ladder_ray.audit(table, out=tmp_path, settings=settings, progress=False).findings
    (cause,) = found.causes
    assert cause.val.outside.accuracy < cause.val.inside.accuracy
    assert f"wrong, {100 * cause.val.gap:.0f} points more than others of their class" in found.verdict[1]


def test_a_cause_with_under_a_hundredth_of_the_errors_is_not_the_headline(findings):
    many = findings.model_copy(update={"val": Tally.of(proportion(np.arange(20_000) < 10_000))})
    assert "Cause c1" not in said(many)
    assert "No cause was found that holds even 1% of its errors" in said(many)


def test_a_name_that_quotes_the_corpus_is_withheld_whatever_its_source(findings):
    name = f"dog images {from_sentences(['Mr Jones has a cough'])[0].holds}"
    quoting = {
        field: tuple(found.model_copy(update={"name": name}) for found in getattr(findings, field))
        for field in ("causes", "slices")
    }
    assert "Jones" not in shareable(findings.model_copy(update=quoting)).model_dump_json()
