import shutil

import pytest

import ladder_ray

DISCOVERY = {"decompose", "confirm"}


@pytest.fixture
def copy(audited_without_encoder, tmp_path):
    return shutil.copytree(audited_without_encoder.path, tmp_path / "run")


def test_it_starts_from_the_stored_findings(audited_without_encoder, copy):
    before, after = audited_without_encoder, ladder_ray.repair(copy, method="class-balanced", progress=False)
    assert DISCOVERY & set(before.findings.seconds) == DISCOVERY
    assert not DISCOVERY & set(after.findings.seconds)
    assert any(one.subgroup for one in before.findings.slices)
    assert [one.model_dump(exclude={"test"}) for one in after.findings.slices] == [
        one.model_dump(exclude={"test"}) for one in before.findings.slices
    ]
    assert after.members().equals(before.members())


def test_a_setting_of_an_earlier_stage_is_never_answered_from_them(audited_without_encoder, copy):
    assert any(one.subgroup for one in audited_without_encoder.findings.slices)
    changed = ladder_ray.repair(copy, settings={"subgroups.enabled": False}, progress=False)
    assert not any(one.subgroup for one in changed.findings.slices)
