"""Subgroups and the LoRA repair in whole audits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import NO_ENCODER, SMALL, rewrite

import ladder_ray
from ladder_ray.models.language.backend import Backend

QUICK_LORA = NO_ENCODER | {"repair.method": "lora", "lora.epochs": 1, "lora.fisher": False, "repair.allow_worse": True}


class Boaster(Backend):
    """A VLM whose answers have nothing to do with the pictures."""

    def check(self):
        pass

    def key(self):
        return "boaster"

    def generate(self, prompts, schema, attempt):
        return [json.dumps({name: f"the words for {name}".ljust(20) for name in schema["properties"]})] * len(prompts)


def test_with_no_encoder_every_image_is_in_one_subgroup_and_the_weak_ones_are_the_planted_ones(
    case, audited_without_encoder
):
    done = audited_without_encoder
    subgroups, members = [one for one in done.findings.slices if one.source == "subgroups"], done.members()
    assert sorted(members.id[members.slice.isin([one.id for one in subgroups])]) == sorted(done.predictions().id)
    assert not any(one.name_verified for one in subgroups)
    weak = [one for one in subgroups if one.status == "confirmed"]
    assert {one.class_name for one in weak} == {"even digit", "odd digit"}
    assert ladder_ray.evaluate(done, truth=case / "truth.csv").precision_at_10 >= 0.9
    assert "Slices and names in words" in [one.what for one in done.findings.skipped]


def test_a_vlms_explanations_are_checked_against_the_images(case, run, monkeypatch):
    monkeypatch.setattr("ladder_ray.models.language.TransformersBackend", Boaster)
    settings = SMALL | {"vlm.model": "boaster", "corpus.captions": 0, "subgroups.explained_classes": 1}
    done = ladder_ray.audit(case, model=case / "model", out=run, settings=settings, progress=False)
    explained = [one for one in done.findings.slices if one.explanation]
    assert len({one.class_name for one in explained}) == 1
    assert {one.explanation.difference for one in explained} == {
        f"the words for row_{one.subgroup}" for one in explained
    }
    assert not any(one.explanation.verified for one in explained)
    assert not any("corpus" in one.why for one in done.findings.skipped)  # nothing was captioned for one
    assert "(unverified)" in Path(done.report).read_text(encoding="utf-8")


def test_lora_lifts_the_worst_group_and_its_bundle_predicts_what_the_run_says(audited, adapted, case, tmp_path):
    repair, scored = adapted.findings.repair, ladder_ray.evaluate(adapted, truth=case / "truth.csv")
    assert (repair.method, "400 of the 500 val images and 10 train images" in repair.account) == ("lora", True)
    assert 0 < sum(layer.rate > 0 for layer in repair.layers) < len(repair.layers)
    assert scored.repaired.worst_group > scored.original.worst_group + 0.4
    assert adapted.predictions().original.equals(audited.predictions().original)

    expected = adapted.predictions().query("split == 'test'")
    (tmp_path / "images").mkdir()
    for name in expected.id:
        shutil.copy(case / name, tmp_path / name)
    answers = ladder_ray.predict(adapted.bundle, tmp_path / "images", progress=False)
    assert answers.label.tolist() == expected.repaired.tolist()
    np.testing.assert_allclose(answers.confidence, expected.repaired_confidence, atol=1e-4)
    first = adapted.findings.slices[0]
    right = answers[(expected.label == first.class_name).to_numpy()]
    members = ("images/" + right.id).isin(adapted.members().query("slice == @first.id").id)
    assert members[right.slices.map(lambda names: first.name in names)].mean() > 0.9


def test_a_repair_that_fails_leaves_the_previous_bundle_whole(adapted, tmp_path):
    run = shutil.copytree(adapted.path, tmp_path / "run")

    def results():
        return {file: file.read_bytes() for file in (*run.glob("model/*"), *run.glob("*.json"), *run.glob("*.parquet"))}

    before = results()
    with pytest.raises(ladder_ray.LadderError, match="Lower the learning rate"):
        ladder_ray.repair(run, settings={"lora.learning_rate": 1e12}, progress=False)
    assert results() == before

    (run / "report.html").unlink()
    (run / "report.html").mkdir()
    with pytest.raises(ladder_ray.InputError, match=r"report\.html"):
        ladder_ray.repair(run, method="class-balanced", progress=False)
    assert results() == before


def test_a_backbone_that_does_worse_on_images_that_it_did_not_learn_from_replaces_nothing(audited, run):
    ruinous = {"repair.layers": "all", "train.epochs": 1, "train.learning_rate": 0.5, "train.batch_size": 200}
    done = ladder_ray.repair(run, method="erm", settings=ruinous, progress=False)
    assert done.findings.warnings[0].startswith("The repair erm was not used")
    assert (run / "model/bundle.json").read_bytes() == Path(audited.bundle, "bundle.json").read_bytes()


def test_a_patient_in_both_train_and_test_is_warned_of(case, run):
    def by_patient(rows):
        return [row | {"patient": f"{row['split'] == 'val'} {at % 50}"} for at, row in enumerate(rows)]

    table = rewrite(case / "metadata.csv", by_patient, case / "patients.csv")
    settings = QUICK_LORA | {"data.group_column": "patient", "data.allow_overlap": True}
    findings = ladder_ray.audit(table, model=case / "model", out=run, settings=settings, progress=False).findings
    assert [one.split(",")[0] for one in findings.warnings] == ["Some values of patient have images in two splits"]


def test_without_a_train_split_it_learns_from_val_and_says_so(case, run):
    table = rewrite(case / "metadata.csv", lambda rows: rows[10:], case / "untrained.csv")
    repair = ladder_ray.audit(table, model=case / "model", out=run, settings=QUICK_LORA, progress=False).findings.repair
    assert "alone, since there are no train images" in repair.account
    assert {(layer.importance, layer.rate) for layer in repair.layers} == {(None, 1)}


def test_without_a_weak_slice_it_says_so_and_auto_runs(run):
    blind = {"discover.min_images": 1000, "subgroups.enabled": False, "confounders.enabled": False}
    done = ladder_ray.repair(run, method="lora", settings=blind, progress=False)
    assert done.findings.repair.method != "lora"
    assert "The LoRA repair" in Path(done.report).read_text(encoding="utf-8")


def test_a_fair_causes_slices_are_flagged_by_the_new_backbones_features(run):
    def rule():
        (file,) = run.glob("model/heads-*")
        return safetensors.numpy.load_file(file)["slice.s1"]

    before = rule()
    settings = {"repair.fair": "c1", "repair.layers": "all", "repair.allow_worse": True, "train.epochs": 1}
    assert ladder_ray.repair(run, method="erm", settings=settings, progress=False).findings.repair.method == "erm"
    assert not np.allclose(rule(), before)
