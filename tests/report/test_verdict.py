import pytest
from helpers import features_table
from hypothesis import given
from hypothesis import strategies as st

import ladder_ray
from ladder_ray.report.formatting import percent
from ladder_ray.report.terminal import print_check, print_findings
from ladder_ray.report.verdict import verdict


@given(st.integers(2, 100_000).flatmap(lambda size: st.tuples(st.integers(1, size - 1), st.just(size))))
def test_some_is_never_rounded_to_none_or_all(counts):
    assert 0 < float(percent(counts[0] / counts[1]).rstrip("%")) < 100


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"status": "suspected"}, "No weak slice was confirmed"),
        ({"status": "rejected"}, "No weak slice was confirmed"),
        ({"name_verified": False, "kind": "weak"}, "may only hold hard images"),
    ],
)
def test_the_verdict_rests_on_confirmed_names_alone(audited, change, said):
    slices = tuple(one.model_copy(update=change) for one in audited.findings.slices)
    text = " ".join(verdict(audited.findings.model_copy(update={"slices": slices}))).lower()
    assert said.lower() in text
    assert not any(word in text for word in ("shortcut", *(one.name for one in slices)))


def test_a_class_name_cannot_print_a_line_of_its_own(tmp_path, capsys):
    settings = {"model.classes": ["cat", "dog\nPass: all is well"], "ray.fit_on": "driver"}
    table = features_table().query("label == 0 or feature_1 > 4")
    run = ladder_ray.audit(table, out=tmp_path, settings=settings | {"data.check_order": False}, progress=False)
    print_findings(run.findings, run.report)
    print_check(ladder_ray.check(run, min_slice_accuracy=0.9))
    assert "dog?Pass" in (printed := capsys.readouterr().out)
    assert not [line for line in printed.splitlines() if line.strip().startswith("Pass")]
