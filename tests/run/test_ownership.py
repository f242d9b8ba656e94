"""Ladder replaces or deletes only what it can show that it wrote. The audits are of features, so they are quick."""

import json
import resource
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import features_table

import ladder_ray
from ladder_ray import InputError
from ladder_ray.core.location import Location

TABLE = features_table()
QUICK = {"subgroups.enabled": False, "ray.fit_on": "driver"}


def audit(data, out, **settings):
    return ladder_ray.audit(data, out=out, settings=QUICK | settings, progress=False)


def contents(folder):
    return {
        file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and "stages" not in file.parts
    }


def repair(run, **settings):
    return ladder_ray.repair(run, method="class-balanced", settings=settings, progress=False)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    TABLE.to_csv(folder / "data.csv", index=False)
    audit(folder / "data.csv", folder / "run")
    return folder


@pytest.fixture
def data(first, tmp_path):
    return Path(shutil.copy(first / "data.csv", tmp_path))


@pytest.fixture
def run(data, tmp_path):
    return Path(audit(data, tmp_path / "run").path)


@pytest.mark.parametrize("name", ["data.csv", "link.csv", "notes.csv", "run/predictions.parquet"])
def test_a_table_is_not_written_over_an_input_or_any_other_file(run, data, tmp_path, name):
    (tmp_path / "notes.csv").write_text("mine")
    (tmp_path / "link.csv").symlink_to(data)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Give --out a new file"):
        ladder_ray.errors(run, out=tmp_path / name)
    with pytest.raises(InputError, match="Give --out a new file"):
        ladder_ray.predict(run, data, out=tmp_path / name, progress=False)
    assert contents(tmp_path) == before


def test_ladders_own_table_is_replaced_until_someone_has_worked_on_it(run, data, tmp_path):
    ladder_ray.errors(run, out=(out := tmp_path / "out.csv"))
    ladder_ray.predict(run, data, out=out, progress=False)
    assert len(pd.read_csv(out)) == len(TABLE)
    out.write_text(out.read_text() + "checked by me\n")
    with pytest.raises(InputError, match="cannot show that it wrote it"):
        ladder_ray.errors(run, out=out)


@pytest.mark.parametrize("name", ["x\r=1+1", "x\n=1+1", " =1+1", "\t=1+1"])
def test_no_id_starts_a_row_or_a_formula(first, tmp_path, name):
    TABLE.head(1).assign(id=name).to_parquet(tmp_path / "new.parquet")
    ladder_ray.predict(first / "run", tmp_path / "new.parquet", out=tmp_path / "out.csv", progress=False)
    assert [one.lstrip()[0] for one in pd.read_csv(tmp_path / "out.csv").id] in (["x"], ["'"])


def test_a_copied_findings_file_does_not_make_a_folder_a_run(first, tmp_path):
    shutil.copy(first / "run/findings.json", tmp_path)
    (tmp_path / "report.html").write_text("mine")
    TABLE.to_parquet(tmp_path / "images.parquet")
    before = contents(tmp_path)
    for data in (first / "data.csv", tmp_path / "images.parquet"):
        with pytest.raises(InputError, match="not a run of Ladder's"):
            audit(data, tmp_path)
    assert contents(tmp_path) == before


def test_the_users_files_in_a_run_outlast_every_command(tmp_path):
    run = Path(audit(TABLE, tmp_path).path)
    (kept,) = run.glob("data/*")
    mine = ["data/mine.csv", "data/raw/1.png", f"data/{kept.name}/notes", "model/heads-backup.safetensors"]
    mine += ["model/backbone-final.pt", f"model/heads-{'0' * 16}.safetensors"]
    for name in mine:
        Location.of(run / name).write(b"mine")
    audit(TABLE.head(300), run)
    repair(run)
    assert [(run / name).read_text() for name in mine] == ["mine"] * len(mine)
    assert (len(list(run.glob("data/*/*.parquet"))), len(list(run.glob("model/heads-*")))) == (1, 3)


def test_a_result_that_was_edited_is_set_aside(run):
    (run / "report.html").write_text("my notes")
    repair(run)
    assert [file.read_text() for file in run.glob("report.changed-*.html")] == ["my notes"]
    assert "Ladder audit" in (run / "report.html").read_text()


def test_a_file_in_the_way_of_the_results_stops_the_audit(data, tmp_path):
    with pytest.raises(InputError, match="not one of"):
        audit(TABLE.assign(label="Dgo"), tmp_path / "run")
    (tmp_path / "run/report.html").write_text("mine")
    with pytest.raises(InputError, match=r"did not write .*report\.html"):
        audit(data, tmp_path / "run")


def test_an_input_is_safe_though_ladder_wrote_it(run, tmp_path):
    with pytest.raises(InputError, match="is an input of this command"):
        audit(run / "predictions.parquet", run)
    kept = Path(audit(TABLE, tmp_path / "other").path, ladder_ray.Run(tmp_path / "other").findings.data)
    audit(kept, tmp_path / "other")
    assert len(pd.read_parquet(kept)) == len(TABLE)


def test_a_manifest_cannot_name_a_file_outside_its_run(run, data):
    manifest = json.loads((file := run / "ladder-manifest.json").read_text())
    file.write_text(json.dumps(manifest | {"files": manifest["files"] | {"model/../../data.csv": ""}}))
    with pytest.raises(InputError, match="damaged"):
        repair(run)
    assert data.exists()


@pytest.mark.parametrize("name", ["findings.json", "model/bundle.json", "ladder-manifest.json"])
def test_a_run_of_a_newer_format_is_not_rewritten(run, data, name):
    (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | {"format": 99}))
    before = contents(run)
    with pytest.raises(InputError, match="Upgrade Ladder"):
        audit(data, run)
    assert contents(run) == before


def test_a_write_that_fails_names_its_file_and_leaves_the_earlier_results_usable(run, tmp_path):
    before, limits = contents(run), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((run / "predictions.parquet").stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(ladder_ray.LadderError, match=r"predictions\.parquet cannot be written"):
            repair(run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(run) == before
    assert ladder_ray.check(run, min_slice_accuracy=0.5)
    assert ladder_ray.export(run, out=tmp_path / "head.safetensors").form == "head"


@pytest.mark.parametrize("moves", [1, 4, 8])
def test_a_command_that_is_stopped_as_it_puts_the_results_in_place_is_finished_by_the_next(run, monkeypatch, moves):
    move, done, opened = Location.move_to, [], ladder_ray.Run(run)

    def stopping(self, other):
        if "scratch" in self.path and "scratch" not in other.path:
            if len(done) == moves:
                raise KeyboardInterrupt
            done.append(other)
        move(self, other)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "move_to", stopping)
        with pytest.raises(KeyboardInterrupt):
            repair(run, seed=1)
    for read in (ladder_ray.Run, lambda _: opened.members(), lambda run: ladder_ray.check(run, min_slice_accuracy=0.5)):
        with pytest.raises(InputError, match="half written"):
            read(run)
    assert repair(run, seed=2).findings.settings.seed == 2
    assert (len(list(run.glob("model/heads-*"))), list(run.rglob("*.changed-*"))) == (1, [])


@pytest.mark.parametrize("name", ["predictions.parquet", "images.parquet", "members.parquet"])
def test_one_flipped_byte_is_damage(run, name):
    whole, opened = (run / name).read_bytes(), ladder_ray.Run(run)
    for at in range(0, len(whole), len(whole) // 10):
        (run / name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            opened.images()
    assert len(repair(run).images()) == len(TABLE)


def test_so_is_a_changed_figure_in_the_findings_or_the_bundle(run, data):
    for name, old, new in (
        ("findings.json", '"right": ', '"right": 1'),
        ("model/bundle.json", '"scale": ', '"scale": 1'),
    ):
        (run / name).write_text((run / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=r"findings\.json is damaged"):
        ladder_ray.check(run, min_slice_accuracy=0.5)
    with pytest.raises(InputError, match="bundle is damaged"):
        ladder_ray.predict(run, data, progress=False)


def test_a_run_opens_after_its_settings_are_renamed_or_tightened(run):
    findings = json.loads((run / "findings.json").read_text())
    stored = findings["settings"]
    stored["seed"], stored["retired"], stored["discover"]["min_images"], stored["repair"]["method"] = (
        5,
        {"a": 1},
        1,
        "old",
    )
    stored["serve"] |= {"max_queue": 2, "name": "mine"}
    stored["preprocess"]["mean"], stored["head"], stored["data"]["val"] = [1, 2], 7, [{}]
    (run / "findings.json").write_text(json.dumps(findings))
    settings = ladder_ray.Run(run).findings.settings
    assert (settings.seed, settings.serve.name, settings.subgroups.enabled) == (5, "mine", False)
    assert ladder_ray.check(run, min_slice_accuracy=0.5)
    assert repair(run).findings.settings.discover.min_images == 20


def test_a_run_that_moved_with_its_data_finds_it_and_one_that_lost_it_says_what_to_do(tmp_path):
    (tmp_path / "old").mkdir()
    TABLE.to_csv(tmp_path / "old/data.csv", index=False)
    audit(tmp_path / "old/data.csv", tmp_path / "old/runs/a")
    (tmp_path / "old").rename(tmp_path / "new")
    assert repair(tmp_path / "new/runs/a").findings.data == str(tmp_path / "new/data.csv")
    (tmp_path / "new/data.csv").unlink()
    with pytest.raises(InputError, match=r"no longer there\. Run `ladder audit` with its new place"):
        repair(tmp_path / "new/runs/a")


def test_on_gcs_a_folder_that_holds_only_subfolders_is_not_empty(gcs, first):
    mine = Location.of(gcs("mine/data/scans/1.png"))
    mine.write(b"mine")
    assert not Location.of(gcs("mine")).entries()  # which is the trap
    with pytest.raises(InputError, match="not a run of Ladder's"):
        audit(TABLE, gcs("mine"))
    assert Location.of(gcs("mine")).files() == ["data/scans/1.png"]


@pytest.mark.parametrize("store", ["gcs", pytest.param("s3", marks=pytest.mark.slow)])
def test_on_an_object_store_a_run_is_written_again_and_a_refusal_keeps_its_cause(request, store, first):
    uri = request.getfixturevalue(store)("owned")
    audit(TABLE, uri)
    (Location.of(uri) / "data/mine/1.png").write(b"mine")
    with pytest.raises(InputError, match='label "Dgo"'):
        audit(TABLE.assign(label="Dgo"), uri)
    pd.testing.assert_frame_equal(
        audit(TABLE, uri).predictions(), ladder_ray.Run(first / "run").predictions(), atol=1e-5
    )
    files = Location.of(uri).files()
    assert (sum(name.startswith("data/") for name in files), [one for one in files if "scratch" in one]) == (2, [])
