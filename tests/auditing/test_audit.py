"""Whole audits of the demo's digits, with the pretrained encoder and a real Ray."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import NO_ENCODER, SMALL, extractions, free_port, rewrite
from PIL import Image
from scipy.stats import binomtest

import ladder_ray


def stored(run, pattern):
    return {file.name: file.read_bytes() for file in Path(run).glob(pattern)}


def audit_again(case, run, table=None, **settings):
    return ladder_ray.audit(table or case, model=case / "model", out=run, settings=SMALL | settings, progress=False)


def test_the_planted_ink_is_one_cause_and_its_names_are_true(audited, case):
    ink, members, having = pd.read_csv(case / "truth.csv", index_col=0).ink, audited.members(), audited.causes()
    cause, *others = audited.findings.causes
    assert (cause.name_verified, cause.tells_class, cause.shortcut, cause.used) == (True, True, True, None)
    assert not [one for one in others if one.name_verified]
    assert sorted(one.weak for one in cause.classes) == ["inside", "outside"]
    rows, colour = audited.predictions().id, re.search(r"is (red|blue)$", cause.name)[1]
    assert (rows.isin(having.id[having.cause == "c1"]).to_numpy() == (ink[rows] == colour)).mean() > 0.95
    for found in audited.findings.slices[:2]:
        assert (found.id in cause.slices, found.status, found.kind) == (True, "confirmed", "shortcut")
        assert (ink[members.id[members.slice == found.id]] == re.search(r"is (red|blue)$", found.name)[1]).mean() > 0.9
    assert "shortcut" in " ".join(audited.findings.verdict)


def test_a_cause_that_is_said_to_be_fair_is_left_alone(audited, run):
    assert audited.findings.repair.attributes == (audited.findings.causes[0].name,)
    assert not ladder_ray.repair(run, settings={"repair.fair": "c1"}, progress=False).findings.repair.attributes
    with pytest.raises(ladder_ray.InputError, match=r'no "c99". Its causes are: c1'):
        ladder_ray.repair(run, settings={"repair.forbid": "c99"}, progress=False)


def test_the_repair_lifts_the_worst_group(audited, case):
    scored = ladder_ray.evaluate(audited, truth=case / "truth.csv")
    assert scored.original.worst_group < 0.2
    assert scored.repaired.worst_group > 0.65
    assert scored.precision_at_10 >= 0.9


def test_the_files_keep_the_contract(audited_without_encoder):
    audited = audited_without_encoder
    findings, predictions = json.loads(Path(audited.path, "findings.json").read_text()), audited.predictions()
    first = findings["slices"][0]
    assert findings["format"] == 1
    assert {"id", "name", "name_verified", "class", "source", "status", "q_value", "rest_accuracy"} <= set(first)
    assert first["accuracy"] == first["right"] / first["size"]
    assert first["interval"] == pytest.approx(binomtest(first["right"], first["size"]).proportion_ci())
    assert findings["seconds"]["extract"] > 0
    assert list(predictions) == [
        "id",
        "split",
        "label",
        "original",
        "repaired",
        "original_confidence",
        "repaired_confidence",
    ]
    assert predictions.split.value_counts().to_dict() == {"val": 500, "test": 200}
    test = predictions[predictions.split == "test"]
    assert findings["repair"]["test"]["overall"]["repaired"]["right"] == (test.repaired == test.label).sum()
    assert list(audited.members()) == ["slice", "id", "score", "name"]
    assert list(audited.causes()) == ["cause", "id", "score", "name"]
    assert {"id", "name", "name_verified", "slices", "classes", "taken_for", "tells_class", "used"} <= set(
        findings["causes"][0]
    )


def test_the_bundle_predicts_what_the_run_says_and_flags_the_errors_of_a_slice(audited_without_encoder, case):
    run = audited_without_encoder
    rows, first = run.images().set_index("id"), run.findings.with_status("confirmed")[0]
    answers = ladder_ray.predict(run, case, progress=False).set_index("id").loc[rows.index]
    assert answers.label.tolist() == rows.repaired.tolist()
    inside, own = rows.slices.map(lambda ids: first.id in ids), rows.label == first.class_name
    assert (inside & (rows.repaired != rows.label)).any()
    flagged = answers.slices.map(lambda names: first.name in names)
    assert not (flagged & own & ~inside).any()
    assert flagged[inside & (rows.original != rows.label)].mean() > 0.8
    assert flagged[~own].mean() < 0.5


def test_what_was_left_out_is_listed(audited):
    assert [one.what for one in audited.findings.unreadable] == ["images/broken.png"]
    assert any("No LLM" in one.why for one in audited.findings.skipped)


def test_changing_every_test_label_changes_no_name_head_or_prediction(audited, case, tmp_path):
    other = {"odd digit": "even digit", "even digit": "odd digit"}
    table = rewrite(
        case / "metadata.csv",
        lambda rows: [row | {"label": other[row["label"]]} if row["split"] == "test" else row for row in rows],
        case / "flipped.csv",
    )
    flipped = audit_again(case, tmp_path / "fresh", table)  # a fresh run, so that no cache can hide a leak
    assert [one.model_dump(exclude={"test"}) for one in flipped.findings.slices] == [
        one.model_dump(exclude={"test"}) for one in audited.findings.slices
    ]
    assert [one.model_dump(exclude={"test", "change"}) for one in flipped.findings.causes] == [
        one.model_dump(exclude={"test", "change"}) for one in audited.findings.causes
    ]
    assert stored(flipped.bundle, "*") == stored(audited.bundle, "*")
    before, after = audited.predictions(), flipped.predictions()
    pd.testing.assert_frame_equal(after.drop(columns="label"), before.drop(columns="label"), check_exact=True)
    assert ((after.label != before.label) == (before.split == "test")).all()


def test_with_the_later_stages_gone_a_run_comes_out_the_same(audited, case, run):
    before = extractions(run)
    for stage in (run / "stages").glob("*-*"):
        if not stage.name.startswith(
            ("features", "train-features", "embeddings", "appearance", "mark-scores", "edited")
        ):
            shutil.rmtree(stage)
    again = audit_again(case, run)
    assert again.findings.model_dump(exclude={"seconds"}) == audited.findings.model_dump(exclude={"seconds"})
    assert extractions(run) == before


@pytest.mark.parametrize("method", ["class-balanced", "ensemble", "paper-ensemble", "sequential", "slice"])
def test_the_bundle_of_each_repair_predicts_what_the_run_says(audited, case, run, tmp_path, method):
    before = extractions(run)
    repaired = ladder_ray.repair(
        run, method=method, phrase="a red digit" if method == "slice" else None, progress=False
    )
    assert repaired.findings.repair.method == method
    assert [one.name for one in repaired.findings.slices] == [one.name for one in audited.findings.slices]
    assert stored(repaired.bundle, "heads*") != stored(audited.bundle, "heads*")
    assert extractions(run) == before
    assert repaired.findings.causes[0].name not in repaired.findings.repair.account  # which the shareable report shows

    expected = repaired.predictions().query("split == 'test'").head(64)
    (tmp_path / "images").mkdir()
    for name in expected.id:
        shutil.copy(case / name, tmp_path / name)
    answers = ladder_ray.predict(repaired.bundle, tmp_path / "images", progress=False)
    assert answers.label.tolist() == expected.repaired.tolist()
    np.testing.assert_allclose(answers.confidence, expected.repaired_confidence, atol=1e-4)
    assert (answers["head"].nunique() > 1) == ("ensemble" in method)
    ours = answers[(expected.label == repaired.findings.slices[0].class_name).to_numpy()]
    members = repaired.members().query("slice == 's1'").id.tolist()
    flagged = {f"images/{row.id}" for row in ours.itertuples() if repaired.findings.slices[0].name in row.slices}
    assert set() < flagged <= set(members)


def test_full_effort_gives_the_same_bundle_as_light(audited_without_encoder, case, tmp_path):
    run = shutil.copytree(audited_without_encoder.path, tmp_path / "run")
    full = audit_again(case, run, **NO_ENCODER, effort="full")
    assert stored(full.bundle, "*") == stored(audited_without_encoder.bundle, "*")


def test_a_repair_where_there_are_gpus_keeps_what_was_found_without(audited, run, monkeypatch):
    before = extractions(run)
    monkeypatch.setattr("ladder_ray.engine.cluster.Cluster.gpus", 1)
    monkeypatch.setattr("ladder_ray.engine.language.has_vllm", lambda: True)
    assert ladder_ray.repair(run, progress=False).findings.slices == audited.findings.slices
    assert extractions(run) == before


def test_a_changed_image_is_the_only_one_extracted_again(cluster, case, tmp_path):
    data = shutil.copytree(case, tmp_path / "data")
    rewrite(data / "metadata.csv", lambda rows: rows[450:560])
    first = audit_again(data, tmp_path / "run", **NO_ENCODER).predictions().set_index("id").original_confidence
    before, stages, (source, changed) = (
        extractions(tmp_path / "run"),
        set(tmp_path.glob("run/stages/*")),
        first.index[-2:],
    )
    times, image = (data / changed).stat(), Image.open(data / source)
    image.save(data / changed, compress_level=0)  # the same pixels, in a file that Ladder has not seen
    os.utime(data / changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    second = audit_again(data, tmp_path / "run", **NO_ENCODER).predictions().set_index("id").original_confidence
    new = [file for file, _ in extractions(tmp_path / "run").items() - before.items()]
    assert [file.parent.name.startswith("features") for file in new].count(True) == 1
    assert {len(pd.read_parquet(file)) for file in new} == {1}
    assert second[changed] == pytest.approx(first[source], abs=1e-5) != first[changed]
    # It is a test image, so nothing that was found depends on it. Only the record of the causes' images is new.
    assert set(tmp_path.glob("run/stages/*")) - stages <= set(tmp_path.glob("run/stages/marks-*"))


def test_after_labels_are_corrected_the_classifier_is_not_run_again(audited, case, run):
    corrected = ladder_ray.errors(audited, slices="s1").query("split == 'val'").head(20).set_index("id").original
    table = rewrite(
        case / "metadata.csv",
        lambda rows: [row | {"label": corrected.get(row["file_name"], row["label"])} for row in rows],
        case / "corrected.csv",
    )
    before = extractions(run)
    assert audit_again(case, run, table).findings.val.right == audited.findings.val.right + 20
    new = [file for file, _ in extractions(run).items() - before.items()]
    assert not [file for file in new if file.parent.name.startswith("features")]
    embedded = (len(pd.read_parquet(file)) for file in new if file.parent.name.startswith("embeddings"))
    assert sum(embedded) < SMALL["encoder.sample"] / 3


def test_too_many_unreadable_images_stop_the_run(case, run):
    with pytest.raises(ladder_ray.InputError, match=r"1 of 701 images cannot be read.*broken.png \(not an image"):
        audit_again(case, run, **{"data.max_unreadable": 0.001})


def test_an_llm_that_is_down_fails_clearly_and_loses_nothing(case, run):
    before = extractions(run), stored(run, "*.json")
    down = {"llm.model": "m", "llm.endpoint": f"http://127.0.0.1:{free_port()}/v1", "llm.attempts": 2}
    with pytest.raises(ladder_ray.LadderError, match=r"failed 2 times.*did not answer") as caught:
        audit_again(case, run, **down)
    assert not isinstance(caught.value, ladder_ray.InputError)
    assert (extractions(run), stored(run, "*.json")) == before


def test_classes_with_no_errors_all_errors_or_few_images_are_reported(audited, case, tmp_path):
    said = audited.predictions().query("split == 'val' and original == 'even digit'").id.tolist()
    rows = [
        {"file_name": name, "label": "odd digit" if at < 3 else "even digit", "split": "val", "patient": at // 2}
        for at, name in enumerate(said[:45])
    ]
    table = rewrite(case / "metadata.csv", lambda _: rows, case / "odd.csv")
    findings = audit_again(case, tmp_path / "run", table, **{"data.group_column": "patient"}).findings
    assert not findings.with_status("confirmed")
    assert [warning.split(" is classified")[0] for warning in findings.warnings] == [
        "Every val image of odd digit",
        "No val image of even digit",
    ]
    assert {"Slices within odd digit", "Figures before and after the repair"} <= {one.what for one in findings.skipped}
