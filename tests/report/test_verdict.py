import re

import numpy as np
import pandas as pd
import pytest
from helpers import features_table
from hypothesis import given
from hypothesis import strategies as st

import ladder_ray
from ladder_ray.auditing.results.unexplained import held
from ladder_ray.core.hypotheses import from_sentences
from ladder_ray.core.statistics import proportion
from ladder_ray.report.formatting import percent, weak_images
from ladder_ray.report.sharing import shareable
from ladder_ray.report.terminal import print_check, print_findings
from ladder_ray.report.verdict import verdict
from ladder_ray.run.findings import ClassAssociation, EditResult, InTrain, Tally, Turned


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


def told(findings, **change):
    causes = tuple(one.model_copy(update=change) for one in findings.causes)
    return verdict(findings.model_copy(update={"causes": causes}))


def said(findings, **change):
    return " ".join((*told(findings, **change).paragraphs(), *told(findings, **change).details))


def with_interval(findings, interval):
    test = findings.repair.test
    test = test.model_copy(update={"overall": test.overall.model_copy(update={"interval": interval})})
    return findings.model_copy(update={"repair": findings.repair.model_copy(update={"test": test})})


def test_it_says_what_fails_how_badly_and_what_to_do(findings):
    (row,), val = told(findings).rows, findings.causes[0].val
    errors = val.inside.size - val.inside.right
    share = errors / (findings.val.size - findings.val.right)
    rates = [percent(1 - side.accuracy) for side in (val.inside, val.outside)]
    assert row == ("c1", "an unnamed group of dog images", str(val.inside.size), *rates, percent(share), "test agrees")
    assert findings.explained.val.share == pytest.approx(share)
    assert f"hold {percent(share)} of its errors" in findings.verdict[0]
    assert "mostly takes them for cat" in said(findings)
    assert findings.verdict[-1].startswith("Next: ")


def test_it_fits_a_screen_and_has_no_jargon_until_asked(findings, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    print_findings(findings, "RUN", "report.html")
    short = capsys.readouterr().out
    assert sum(1 + len(line) // 101 for line in short.splitlines()) <= 25
    assert not re.search(r"Jaccard|q-value|q =|margin|AUROC|\bs\d+\b", short)
    print_findings(findings, "RUN", "report.html", details=True)
    assert "beyond chance" in capsys.readouterr().out


def test_the_errors_that_no_cause_holds_are_counted_by_their_confusion(findings):
    left = round((1 - findings.explained.val.share) * (findings.val.size - findings.val.right))
    assert sum(pair.count for pair in findings.unexplained) == left > 0


def test_the_excess_is_what_the_weak_images_have_beyond_their_own_class():
    labels, weak = np.repeat([0, 1], 20), np.arange(40) % 20 < 10
    errors = np.isin(np.arange(40), [*range(8), 10, 11, 20, 30])
    assert held(weak, errors, labels).model_dump() == pytest.approx({"share": 9 / 12, "excess": 6 / 12})


RARE = InTrain(size=200, share=0.03, interval=(0.01, 0.06), val_share=0.19, tells=None, usual=None)
TURNED = Turned(size=40, edit=20, sham=1)
WARMTH = EditResult(
    changes=["turn"], adding=TURNED, removing=TURNED, effect=0.4, interval=(0.3, 0.5), doubt=None, dial="warmth"
)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"in_train": RARE}, "3% of train's dog images are like this, against 19% of val's. Collect more."),
        ({"in_train": RARE.model_copy(update={"share": 0.2, "interval": (0.1, 0.3)})}, "hard and not rare"),
        ({"edit": WARMTH, "used": True}, "the white balance alone changes the answers"),
        ({"doubtful_labels": 0.9}, "These labels are doubtful"),
        (
            {
                "tells": ClassAssociation(class_name="cat", share=0.8),
                "in_train": RARE.model_copy(update={"tells": 0.9, "usual": 0.5}),
            },
            "In train, 90% of images like these are cat",
        ),
    ],
)
def test_the_advice_fits_the_cause(findings, change, words):
    assert words in told(findings, **change).advice[0]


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
    assert ("perhaps by chance" in said(with_interval(findings, interval))) == doubted


@pytest.mark.parametrize(
    ("interval", "advice"),
    [((0.01, 0.03), "favours the repaired"), ((-0.01, 0.03), "on more images"), ((-0.2, -0.1), "favours the original")],
)
def test_the_repaired_model_is_advised_only_where_test_favours_it(findings, interval, advice):
    assert advice in said(with_interval(findings, interval))


def test_the_worst_class_is_not_called_that_if_a_smaller_one_does_worse(findings):
    def with_cats(right):
        tallies = (Tally.of(proportion(np.arange(n) < hits)) for hits, n in ((right, 10), (280, 400)))
        classes = [one.model_copy(update={"val": val}) for one, val in zip(findings.classes, tallies, strict=True)]
        return verdict(findings.model_copy(update={"classes": classes})).opening[0]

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
    print_findings(run.findings, run.path, run.report, details=True)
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
    assert f"wrong, {100 * cause.val.gap:.0f} points more than others of their class" in said(found)
    assert told(found).rows[0].rest == percent(1 - cause.val.inside.accuracy - cause.val.gap)


def test_a_cause_with_under_a_hundredth_of_the_errors_is_not_the_headline(findings):
    many = findings.model_copy(update={"val": Tally.of(proportion(np.arange(20_000) < 10_000))})
    assert not told(many).rows
    assert "No cause was found that holds even 1% of its errors" in said(many)


def test_a_name_that_quotes_the_corpus_is_withheld_whatever_its_source(findings):
    name = f"dog images {from_sentences(['Mr Jones has a cough'])[0].holds}"
    quoting = {
        field: tuple(found.model_copy(update={"name": name}) for found in getattr(findings, field))
        for field in ("causes", "slices")
    }
    assert "Jones" not in shareable(findings.model_copy(update=quoting)).model_dump_json()
