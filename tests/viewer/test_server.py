"""The viewer's server, over HTTP: its figures, its guards and its files."""

import io
import re
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from machines import running, until
from PIL import Image
from scipy.stats import binomtest
from simulated import audit, drawn, with_logits
from viewing import correct, viewing

import ladder_ray
from ladder_ray import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.kept import read_kept

ODD = "o'site\"; DROP TABLE images; --"
LINK = r"(http://127\.0\.0\.1:\d+)/#token=(\S+)"
COUNTING_ENCODERS = """
from ladder_ray.cli import main
from ladder_ray.engine import encoder

build = encoder.EncoderSource.build
encoder.EncoderSource.build = lambda self: print("an encoder is built", flush=True) or build(self)
main()
"""
KILLED_WHILE_WRITING = """
import os, sys
from ladder_ray import Run
from ladder_ray.core.classes import Classes
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.run.review import ReviewFolder

put = Location._put
Location._put = lambda self, content: (put(self, content[:20]), os.kill(os.getpid(), 9))
review = ReviewFolder(Location.of(sys.argv[1]), Settings(), Run(sys.argv[2]).findings)
review.correct("r3", "dog", None, Classes(("cat", "dog")))
"""


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = with_logits(drawn(1000, rng)).rename(columns={"site": ODD})
    return rows.assign(age=np.where(rows.index % 9, rng.integers(20, 90, 1000), np.nan), id=["=1+1", *rows.id[1:]])


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    return audit(rows, tmp_path_factory.mktemp("viewed") / "run", **{"data.attribute_columns": [ODD, "age", "weak"]})


@pytest.fixture(scope="module")
def shared(run):
    with viewing(run) as client:
        yield client


@pytest.fixture
def client(run, tmp_path):
    with viewing(run, review=tmp_path) as client:
        yield client


FILTERS = {
    "label": st.sampled_from(["cat", "dog"]),
    "answer": st.sampled_from(["cat", "dog"]),
    "split": st.sampled_from(["val", "test"]),
    "outcome": st.sampled_from(["right", "wrong", "fixed"]),
    "least": st.floats(0.5, 1),
    "outside": st.just("has:c1"),
    "search": st.sampled_from(["R1", "%", "=1"]),
    "max.age": st.integers(20, 90),
    f"is.{ODD}": st.sampled_from(["north", "' OR true --"]),
}


@given(st.fixed_dictionaries({}, optional=FILTERS))
def test_any_filters_select_what_pandas_does(shared, run, rows, filters):
    frame = run.predictions().merge(rows[["id", "age", ODD]], on="id")
    right = frame.original == frame.label
    tests = {
        "label": frame.label.eq,
        "answer": frame.original.eq,
        "split": frame.split.eq,
        "outcome": {"right": right, "wrong": ~right, "fixed": ~right & (frame.repaired == frame.label)}.get,
        "least": frame.original_confidence.ge,
        "outside": lambda _: ~frame.id.isin(run.causes().query("cause == 'c1'").id),
        "search": lambda text: frame.id.str.contains(text.lower(), regex=False),
        "max.age": frame.age.le,
        f"is.{ODD}": frame[ODD].eq,
    }
    chosen = np.all([frame.id.notna(), *(tests[key](value) for key, value in filters.items())], axis=0)
    tally = shared.get("/summary", params=filters).json()["original"]
    assert (tally["size"], tally["right"]) == (chosen.sum(), right[chosen].sum())
    if chosen.any():
        assert tally["interval"] == pytest.approx(binomtest(tally["right"], tally["size"]).proportion_ci())
    surest = shared.get("/rows", params=filters | {"order": "surest", "start": 2, "count": 5}).json()
    assert [one["original_confidence"] for one in surest] == frame.original_confidence[chosen].nlargest(7)[2:].tolist()


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/summary?within=weak:c99", 404, 'no cause or slice "weak:c99"'),
        ("/summary?label=cow", 404, 'no class "cow"'),
        ("/summary?is.height=1", 404, 'no column "height"'),
        ("/summary?least=nan", 400, 'bad "least"'),
        ("/summary?output=Edema", 404, 'no output "Edema"'),
        ("/summary?phrase=night", 400, "no encoder"),
        ("/rows?count=100000", 400, 'bad "count"'),
        ("/detail?image=nothing", 404, 'no image "nothing"'),
        ("/pictures/-1", 404, "no image -1"),
        ("/pictures/0", 404, "audited from features"),
        ("/pictures/..%2F..%2Ffindings.json", 404, "Not Found"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_reason(shared, path, status, message):
    answer = shared.get(path)
    assert answer.status_code == status
    assert message in answer.json()["error"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_sites_page_gets_nothing(client, headers, tmp_path):
    assert client.get("/overview", headers=headers).status_code == 403
    assert client.post("/export", headers=headers).status_code == 403
    assert not list(tmp_path.iterdir())
    assert client.get("/overview", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).is_success


def test_each_start_makes_a_token_and_prints_it_in_the_link(run, capsys, caplog):
    caplog.set_level("DEBUG")
    with ladder_ray.view(run, port=0) as server, ladder_ray.view(run, port=0, progress=False) as other:
        assert capsys.readouterr().out == f"Open {server.url}/#token={server.token} in your browser.\n"
        assert f'href="{server.link}"' in server._repr_html_()
        for token, status in (("none", 401), (other.token, 401), (server.token, 200)):
            headers = {"Authorization": f"Bearer {token}"}
            assert httpx.get(f"{server.url}/api/rows", headers=headers).status_code == status
        assert httpx.post(f"{server.url}/api/export").status_code == 401
    assert server.token not in caplog.text + repr(server)
    with ladder_ray.view(run, port=0, no_auth=True, progress=False) as server:
        assert httpx.get(f"{server.link}/api/rows").is_success
        assert httpx.get(f"{server.link}/api/rows", headers={"Host": "rebound.example"}).status_code == 403


def test_beyond_loopback_it_needs_a_token(run, monkeypatch):
    with pytest.raises(InputError, match="LADDER_SERVE_TOKEN"):
        ladder_ray.view(run, host="0.0.0.0", port=0)
    monkeypatch.setenv("LADDER_SERVE_TOKEN", "secret")
    with viewing(run) as client:
        assert client.get("/overview").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert client.get("/overview", headers={"Host": "proxy.example"}).is_success
        assert client.get("/overview", headers={"Origin": "http://other.example"}).status_code == 403


def test_two_viewers_that_correct_at_once_lose_nothing_and_an_audit_reads_it(client, run, rows, tmp_path):
    wanted = dict(zip(rows.id[:40], np.array(["dog", "cat"])[rows.label[:40]], strict=True))
    with viewing(run, review=tmp_path) as other, ThreadPoolExecutor(8) as threads:
        answers = threads.map(correct, [client, other] * 20, wanted, wanted.values())
        assert {one.status_code for one in answers} == {200}
        stale = correct(other, "r1", "cat" if wanted["r1"] == "dog" else "dog")
        assert (stale.status_code, "changed elsewhere" in stale.json()["error"]) == (409, True)
    assert "\n'=1+1," in (tmp_path / "corrections.csv").read_text()
    again = audit(rows, tmp_path / "run", **{"data.corrections": str(tmp_path / "corrections.csv")})
    assert again.predictions().set_index("id").label[list(wanted)].to_dict() == wanted
    with viewing(again) as later:  # its own file will take the place of the first
        assert len(correct(later, "r500", "cat").json()["corrections"]) == 41


def test_a_kill_in_the_middle_of_a_write_loses_nothing(client, run, tmp_path):
    before = [correct(client, key, "cat").json()["corrections"] for key in ("r1", "r2")][-1]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path, run.path]).returncode == -signal.SIGKILL
    )
    assert correct(client, "r4", "dog").json()["corrections"] == [*before, ["r4", "dog"]]


def test_what_a_person_wrote_in_the_files_stays(client, tmp_path):
    (tmp_path / "corrections.csv").write_text("ID;Note;Corrected\nr1;blank;\n./r2;blurred;DOG\n", encoding="utf-8-sig")
    assert correct(client, "r1", "cat").json()["corrections"] == [["r1", "cat"], ["r2", "dog"]]
    assert correct(client, "r2", None, "dog").is_success
    assert (tmp_path / "corrections.csv").read_text("utf-8-sig") == "id,Note,corrected\nr1,blank,cat\n./r2,blurred,\n"
    assert client.post("/kept", json={"id": "c1", "name": "first"}).json()["kept"][0]["name"] == "first"
    file, name = tmp_path / "slices.yaml", 'a "new": #name\nof two lines'
    file.write_text(file.read_text().replace("name: first", "name: first  # mine"))
    assert client.post("/names", json={"id": "k1", "name": name}).is_success
    assert ([one.name for one in read_kept(Location.of(file))], "  # mine\n" in file.read_text()) == ([name], True)
    file.write_text("slices: [")
    assert "not valid YAML" in client.post("/kept", json={"id": "c1", "name": "again"}).json()["error"]
    assert file.read_text() == "slices: ["


def test_the_last_correction_can_be_undone_and_a_minus_tells_classes_apart(rows, tmp_path):
    rows, settings = rows.assign(id="é" + rows.id), {"model.classes": ["B-", "B"], "data.encoding": "cp1252"}
    a, b = (audit(with_logits(rows, mended=name == "a"), tmp_path / name, **settings) for name in "ab")
    with viewing(a, b) as client:
        changed = client.get("/summary?outcome=changed").json()["original"]["size"]
        assert changed == (a.predictions().original != b.predictions().original).sum()
        assert correct(client, "ér1", "B-").json()["corrections"] == [["ér1", "B-"]]
        assert correct(client, "ér1", None, "B-").json()["corrections"] == []
    corrections = {"data.corrections": str(tmp_path / "b/review/corrections.csv")}
    assert ladder_ray.repair(b, settings=corrections, progress=False).findings.val == b.findings.val


def test_the_runs_own_slices_and_bans_are_carried_over_and_stale_marks_are_not(run, rows, tmp_path):
    (team := tmp_path / "team.yaml").write_text(
        "format: 1\nslices:\n- {id: k1, name: old, detector: {kind: column, column: age, over: 70}}\n"
    )
    settings = {"data.attribute_columns": ["age", "weak"], "slices.file": str(team), "repair.forbid": "c1"}
    with viewing(own := audit(rows, tmp_path / "run", **settings)) as client:
        kept = [client.post("/kept", json={"id": "c1", "name": name}) for name in ("new", "again")]
        assert ([one["name"] for one in kept[0].json()["kept"]], kept[1].status_code) == (["old", "new"], 409)
        for fair, forbidden in ((False, ["c1"]), (True, []), (False, ["c1"]), (True, [])):
            assert client.post("/fair", json={"id": "c1", "fair": fair}).json()["fair"] == ["c1"] * fair
            assert yaml.safe_load((tmp_path / "run/review/fair.yaml").read_text())["repair.forbid"] == forbidden
        audit(with_logits(rows, mended=True), own.path)
        assert "has been rewritten" in client.post("/fair", json={"id": "c1", "fair": True}).json()["error"]
    with viewing(own.path) as client:
        assert client.get("/review").json()["fair"] == []
    assert len(read_kept(Location.of(team))) == 1


def test_each_output_has_its_own_images_corrections_and_differences(rows, tmp_path):
    rows = rows.drop(columns="label").assign(Mass=1 * (rows.feature_2 > 0), Edema=rows.label, logit_0=rows.feature_2)
    settings = {"model.classes": ["Mass", "Edema"], "model.multi_label": True}
    mended = rows.assign(logit_1=rows.feature_0 + 0.6 * rows.feature_1)
    a, b = (audit(own, tmp_path / name, **settings) for name, own in (("a", mended), ("b", rows)))
    with viewing(a, b) as client:
        assert {one["output"] for one in client.get("/overview").json()["differences"] if one["worse"]} == {"Edema"}
        for output in b.findings.outputs:
            client.params = {"output": output.name}
            assert client.get("/summary", params={"split": "val"}).json()["original"]["right"] == output.val.right
            assert correct(client, "r1", output.name).json()["corrections"] == [["r1", output.name]]
    assert pd.read_csv(tmp_path / "b/review/corrections.csv").corrected.tolist() == ["Mass", "Edema"]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_run_opens_and_is_left_as_it_is(release, pytestconfig, tmp_path):
    folder = shutil.copytree(pytestconfig.rootpath / f"tests/released/{release}/run", tmp_path / "run")
    files = sorted(folder.rglob("*"))
    with viewing(folder) as client:
        assert (
            client.get("/overview").json()["val"]["size"] == client.get("/summary?split=val").json()["original"]["size"]
        )
        assert client.get("/review").json()["corrections"] == []
    assert sorted(folder.rglob("*")) == files


def test_a_run_on_s3_opens_and_takes_corrections(run, s3):
    source, remote = Location.of(run.path), Location.of(s3("viewed"))
    for name in source.files():
        (remote / name).write((source / name).read())
    with viewing(str(remote)) as client:
        assert client.get("/summary").json()["original"]["size"] == 1000
        assert len(client.get("/neighbours?image=r1").json()) == 12
        assert correct(client, "r1", "dog").is_success
    assert (remote / "review/corrections.csv").read().decode("utf-8-sig") == "id,corrected\nr1,dog\n"


def test_dicom_shows_as_the_model_saw_it_and_moved_images_leave_the_figures(cluster, case, tmp_path):
    from pydicom import Dataset, uid

    (data := tmp_path / "data").mkdir()
    for at in range(60):
        scan = Dataset()
        scan.SOPClassUID, scan.WindowCenter, scan.WindowWidth = uid.SecondaryCaptureImageStorage, 1000, 400
        scan.set_pixel_data(np.tile(np.array([700, 1300 + at], np.uint16).repeat(32), (64, 1)), "MONOCHROME1", 12)
        scan.save_as(data / f"{at:02}.dcm", enforce_file_format=True)
    table = {"file_name": [f"{at:02}.dcm" for at in range(60)], "label": ["odd digit", "even digit"] * 30}
    pd.DataFrame(table).to_csv(data / "metadata.csv", index=False)
    settings = {"encoder.model": None, "ray.fit_on": "driver", "confounders.enabled": False}
    run = ladder_ray.audit(data, model=case / "model", out=tmp_path / "run", settings=settings, progress=False)
    with viewing(run) as client:
        shown = np.asarray(Image.open(io.BytesIO(client.get("/pictures/0").content)))
        assert (shown[32, 8, 0], shown[32, 56, 0]) == pytest.approx((255, 0), abs=3)  # windowed, and inverted
        seen = client.get("/inspection?image=00.dcm").json()["seen"]
        assert seen["confidence"] == pytest.approx(run.predictions().original_confidence[0], abs=1e-4)
        assert client.get("/overview").json()["no_pictures"] is None
        shutil.copy(data / "05.dcm", data / "00.dcm")
        for path in ("/pictures/0", "/inspection?image=00.dcm"):
            assert "00.dcm has changed since the audit" in client.get(path).json()["error"]
        assert client.get("/pictures/5").is_success
        data.rename(tmp_path / "elsewhere")
        assert "The images have moved" in client.get("/overview").json()["no_pictures"]
        assert client.get("/summary").json()["original"]["size"] == 60


@pytest.mark.slow
def test_the_command_serves_without_ray_or_a_network_until_it_is_stopped(run, tmp_path):
    program = "import sys; sys.modules.update(ray=None, timm=None); from ladder_ray.cli import main; main()"
    with running([sys.executable, "-c", program, "view", run.path, "--port", 0], log := tmp_path / "log") as process:
        url, token = until(lambda: re.search(LINK, log.read_text()) or process.poll(), 60).groups()
        assert httpx.get(f"{url}/api/overview", headers={"Authorization": f"Bearer {token}"}).json()["causes"]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_a_sort_and_probes_sent_together_to_a_cold_viewer_share_one_encoder(audited, tmp_path):
    run = shutil.copytree(audited.path, tmp_path / "run")
    phrases = [f"a red digit {uuid.uuid4().hex[:8]}" for _ in range(3)]  # which no cache has
    with running(
        [sys.executable, "-c", COUNTING_ENCODERS, "view", run, "--port", 0], log := tmp_path / "log"
    ) as process:
        url, token = until(lambda: re.search(LINK, log.read_text()) or process.poll(), 60).groups()
        client = httpx.Client(base_url=f"{url}/api", headers={"Authorization": f"Bearer {token}"}, timeout=300)
        with client, ThreadPoolExecutor(4) as threads:
            order = threads.submit(client.get, "/rows", params={"phrase": phrases[0]})
            probes = threads.map(lambda phrase: client.post("/probe", json={"phrase": phrase}).json(), phrases)
            assert [probe.get("phrase", probe) for probe in probes] == phrases
            assert len(order.result().json()) == 100
    assert log.read_text().count("an encoder is built") == 1


def test_a_group_is_found_and_exported_as_the_table_spells_it(rows, tmp_path):
    rows = rows.assign(patient=[f"HAM_{row // 2:04}{split}" for row, split in enumerate(rows.split)])
    with viewing(audit(rows, tmp_path / "run", **{"data.group_column": "patient"})) as client:
        file = client.post("/export", params={"search": "HAM_0005val", "order": "listed"}).json()["file"]
    assert pd.read_csv(file)[["id", "group"]].to_numpy().tolist() == [["r10", "HAM_0005val"], ["r11", "HAM_0005val"]]


def test_a_cause_that_is_named_for_a_class_holds_only_that_class(rows, tmp_path):
    rows = rows.assign(weak=rows.weak | ((rows.label == 0) & (rows.index % 5 == rows.index // 5 % 5)))
    run = audit(rows, tmp_path / "run", **{"data.attribute_columns": "weak"})
    assert run.findings.causes[0].name.startswith("dog images")
    cat, dog = (rows.id[rows.weak & (rows.label == label)].iloc[-1] for label in (0, 1))
    with viewing(run) as client:
        size = client.get("/summary?within=has:c1").json()["original"]["size"]
        assert size == (rows.weak & (rows.label == 1)).sum() < rows.weak.sum()
        assert ["has:c1" in client.get("/detail", params={"image": key}).json()["sets"] for key in (cat, dog)] == [
            False,
            True,
        ]
