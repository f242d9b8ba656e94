import json
import shutil

import numpy as np
import pytest
from helpers import ladder
from simulated import audit, drawn, with_logits

import ladder_ray
from ladder_ray import InputError

SITE = {"data.attribute_columns": "site"}


@pytest.fixture(scope="module")
def rows():
    return drawn(1500, np.random.default_rng(0))


@pytest.fixture(scope="module")
def good(rows, tmp_path_factory):
    return audit(with_logits(rows, mended=True), tmp_path_factory.mktemp("good") / "run", **SITE)


@pytest.fixture(scope="module")
def bad(rows, tmp_path_factory):
    return audit(with_logits(rows), tmp_path_factory.mktemp("bad") / "run", **SITE)


def compare(a, b, **options):
    return ladder_ray.compare(a, b, progress=False, **options)


def test_a_cause_that_got_worse_is_a_regression_one_way_and_a_gain_the_other(good, bad, rows):
    found, back = compare(good, bad), compare(bad, good)
    (cause,) = (one for one in found.regressions if one.kind == "cause")
    assert not found
    assert cause.size == pytest.approx((rows.weak & (rows.split == "test")).sum(), abs=3)
    assert cause.a > 0.9 > 0.3 > cause.b
    assert {one.kind for one in back.gains} == {"cause", "class", "overall"}
    (dogs,) = (one for one in found.regressions if one.name == "dog images")
    assert dogs.b == pytest.approx((rows.feature_0[rows.label == 1] > 0).mean())


def test_the_command_exits_3_for_a_regression_and_0_for_a_run_against_itself(good, bad, tmp_path):
    done = ladder(
        "compare", good.path, bad.path, "--json", "--out", tmp_path / "a.html", "--markdown", tmp_path / "a.md"
    )
    assert done.returncode == 3, done.stderr
    assert {"name", "size", "a", "b", "q_value"} <= set(json.loads(done.stdout)["regressions"][0])
    assert "Dog images" in (tmp_path / "a.html").read_text()
    assert "| `Dog images` |" in (markdown := (tmp_path / "a.md").read_text())
    assert bad.path not in markdown
    same = ladder("compare", bad.path, bad.path)
    assert (same.returncode, "not shown to be worse" in same.stdout) == (0, True), same.stderr


def test_a_named_column_that_broke_is_found_among_the_disagreements(good, rows, tmp_path):
    scored, broken = with_logits(rows, mended=True), (rows.site == "south") & (np.arange(len(rows)) % 7 == 0)
    scored.loc[broken, ["logit_0", "logit_1"]] *= -1
    found = compare(good, audit(scored, tmp_path / "run", **SITE))
    assert [one.name for one in found.regressions if one.kind == "found"] == ['images where site is "south"']


def test_a_few_patients_with_many_images_are_not_a_regression(rows, tmp_path):
    scored = with_logits(rows, mended=True).assign(split="val", patient=np.arange(len(rows)) // 15)
    before = audit(scored, tmp_path / "a")
    scored.loc[scored.patient < 3, ["logit_0", "logit_1"]] *= -1
    assert compare(before, audit(scored, tmp_path / "b"))
    apart = {"data.group_column": None}
    alone = audit(with_logits(rows, mended=True).assign(split="val"), tmp_path / "c")
    assert not compare(alone, audit(scored, tmp_path / "d", **apart))


def test_both_models_are_held_to_the_newer_labels(bad, rows, tmp_path):
    relabelled = with_logits(rows).assign(label=np.where(rows.index < 100, 1 - rows.label, rows.label))
    found = compare(bad, audit(relabelled, tmp_path / "run"))
    assert (found.relabelled, found.regressions, found.gains) == (100, (), ())


def test_runs_of_other_images_are_compared_unpaired_even_if_their_ids_are_alike(good, tmp_path):
    found = compare(good, audit(with_logits(drawn(1500, np.random.default_rng(1))), tmp_path / "run"))
    assert not found.paired
    assert "dog images" in [one.name for one in found.regressions]


def test_rows_are_not_paired_by_their_numbers_just_because_most_have_one_label(tmp_path):
    tables = (drawn(1500, np.random.default_rng(seed)).query("label == 0 or index < 100") for seed in (1, 2))
    runs = [
        audit(with_logits(one.sample(700, random_state=0).drop(columns="id")), tmp_path / str(at))
        for at, one in enumerate(tables)
    ]
    assert not compare(*runs).paired


def test_a_class_under_a_new_name_is_compared_by_its_images(good, bad, rows, tmp_path):
    renamed = audit(with_logits(rows), tmp_path / "run", **{"model.classes": ["cat", "hound"]})
    same, worse = compare(bad, renamed), compare(good, renamed)
    assert (same.outcome, same.renamed, same.relabelled, same.gains) == ("pass", {"dog": "hound"}, 0, ())
    (hounds,) = (one for one in worse.regressions if one.name == "hound images")
    assert (worse.outcome, hounds.size) == ("fail", (rows.label == 1).sum())
    assert hounds.b == pytest.approx((rows.feature_0[rows.label == 1] > 0).mean())


def with_foxes(rows, count, *, missed=False):
    """The first rows are of a third class, which the model gets all right, or all wrong."""
    is_fox = rows.index < count
    scored = with_logits(rows, mended=True).assign(logit_2=np.where(is_fox & (not missed), 30.0, -30.0))
    return scored.assign(label=np.where(is_fox, 2, rows.label))


def test_a_class_that_cannot_be_compared_is_no_pass(good, rows, tmp_path):
    names = {"model.classes": ["cat", "dog", "fox"]}
    three = audit(with_foxes(rows, 60), tmp_path / "three", **names)
    none_left = audit(with_foxes(rows, 60).query("label < 2"), tmp_path / "none", **names)
    for a, b in ((three, good), (good, three), (three, none_left)):
        found = compare(a, b, markdown=tmp_path / "a.md")
        assert (bool(found), found.outcome, found.regressions) == (False, "inconclusive", ())
        assert [one.what for one in found.undecided] == ["The images of fox"]
        assert "not everything could be compared" in (tmp_path / "a.md").read_text()


def test_a_loss_among_too_few_images_for_any_test_is_no_pass(rows, tmp_path):
    names = {"model.classes": ["cat", "dog", "fox"]}
    a, b = (audit(with_foxes(rows, 4, missed=missed), tmp_path / str(missed), **names) for missed in (False, True))
    found = compare(a, b)
    assert (found.outcome, [one.what for one in found.undecided]) == ("inconclusive", ["Fox images"])
    assert compare(b, a)


def test_a_kept_slice_that_cannot_be_compared_is_no_pass(good, tmp_path):
    for column, why in (("camera", "reads the column"), ("site", "no images")):
        entry = f"- {{id: k1, name: old, detector: {{kind: column, column: {column}, equals: old}}}}"
        (tmp_path / "slices.yaml").write_text(f"format: 1\nslices:\n{entry}\n")
        found = compare(good, good, settings={"slices.file": str(tmp_path / "slices.yaml")})
        assert found.outcome == "inconclusive"
        assert why in found.undecided[0].why


def test_an_output_that_only_one_run_has_is_no_pass(rows, tmp_path):
    findings = with_logits(rows.head(300)).assign(cat=rows.label, dog=rows.label, fox=rows.label).drop(columns="label")
    findings = findings.assign(logit_0=findings.logit_1, logit_2=findings.logit_1)
    three = audit(findings, tmp_path / "a", **{"model.classes": ["cat", "dog", "fox"], "model.multi_label": True})
    two = audit(findings.drop(columns="logit_2"), tmp_path / "b", **{"model.multi_label": True})
    found = compare(three, two)
    assert (found.outcome, [one.what for one in found.undecided]) == ("inconclusive", ["The output fox"])


def test_what_does_not_fit_is_refused_and_nothing_is_replaced(good, bad, rows, tmp_path):
    other = audit(with_logits(rows), tmp_path / "other", **{"model.classes": ["day", "night"]})
    with pytest.raises(InputError, match="no class in common"):
        compare(good, other)
    with pytest.raises(InputError, match="not a finished run"):
        compare(good, tmp_path)
    (page := tmp_path / "mine.html").write_text("mine")
    with pytest.raises(InputError, match="cannot show that it wrote it"):
        compare(good, bad, out=page)
    assert page.read_text() == "mine"
    shutil.rmtree(tmp_path / "other/stages")
    with pytest.raises(InputError, match="lost its folder stages"):
        compare(other, other)


def test_a_class_name_stays_text_in_the_page_and_the_markdown(rows, tmp_path):
    names = {"model.classes": ["cat", "<b>@team|`x`"]}
    runs = [audit(with_logits(rows, mended=one), tmp_path / str(one), **names) for one in (True, False)]
    compare(*runs, out=tmp_path / "a.html", markdown=tmp_path / "a.md")
    assert "<b>@team" not in (tmp_path / "a.html").read_text()
    assert "| `<b>@team\\|'x' images` |" in (tmp_path / "a.md").read_text()
