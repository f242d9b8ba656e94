"""What the viewer saves is never lost or misreported, whatever a person has done to its files."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from simulated import audit, drawn, with_logits
from typer.testing import CliRunner
from viewing import correct, started, tab, viewing

import ladder_ray
from ladder_ray.cli import app

ROWS = with_logits(drawn(500, np.random.default_rng(0)))
CATS = ROWS.id[ROWS.label == 0].tolist()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return audit(ROWS, tmp_path_factory.mktemp("reviewed") / "run", **{"data.attribute_columns": "weak"})


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "run")


def write(run, name, text):
    (run / "review").mkdir(exist_ok=True)
    (run / "review" / name).write_text(text)


def in_file(run):
    return pd.read_csv(run / "review/corrections.csv").dropna().to_numpy().tolist()


def follow_commands(review):
    for kind, command in review["uses"].items():
        if review["out_of_date"][kind]:
            assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0


@pytest.mark.parametrize("folder_exists", [False, True])
def test_all_that_it_writes_is_private(original, tmp_path, folder_exists):
    folder, umask = tmp_path / "review", os.umask(0o022)
    try:
        if folder_exists:
            folder.mkdir()
        with viewing(original, review=folder) as client:
            correct(client, CATS[0], "dog")
            client.post("/kept", json={"id": "c1", "name": "first"})
            client.post("/names", json={"id": "k1", "name": "second"})
            client.post("/fair", json={"id": "c1", "fair": True})
            client.post("/export")
    finally:
        os.umask(umask)
    modes = {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir() if file.stat().st_size}
    assert modes == dict.fromkeys(["corrections.csv", "slices.yaml", "fair.yaml", "selection-1.csv"], 0o600)
    assert folder.stat().st_mode & 0o777 == (0o755 if folder_exists else 0o700)


@pytest.mark.parametrize(("name", "kind"), [("slices.yaml", "kept"), ("fair.yaml", "fair")])
def test_a_mistake_in_one_file_leaves_the_others_working(run, name, kind):
    write(run, name, "slices: [")
    with viewing(run) as client:
        review = correct(client, CATS[0], "dog").json()
    assert review["corrections"] == in_file(run) == [[CATS[0], "dog"]]
    assert list(review["problems"]) == [kind]
    assert f"{name} is not valid YAML" in review["problems"][kind][0]


@pytest.mark.parametrize("text", ["", "id,corrected", "ID;Corrected\r\n;\r\n"])
def test_a_file_with_no_rows_is_an_empty_list(run, original, text):
    write(run, "corrections.csv", text)
    settings = {"data.corrections": str(run / "review/corrections.csv")}
    assert ladder_ray.repair(run, settings=settings, progress=False).findings.val == original.findings.val
    with viewing(run) as client:
        assert client.get("/review").json()["corrections"] == []
        assert correct(client, CATS[0], "dog").json()["corrections"] == in_file(run) == [[CATS[0], "dog"]]


def test_each_bad_row_is_named_and_a_correction_mends_it(run):
    first, second = CATS[:2]
    write(run, "corrections.csv", f"id,corrected\n{first},dgo\n\n{second},dog\n./{second},cat\nnobody,dog\n")
    with viewing(run) as client:
        review = client.get("/review").json()
        assert review["corrections"] == [[second, "dog"]]
        assert review["problems"]["corrections"] == [
            'corrections.csv, row 2: "dgo" is not one of the classes (cat, dog).',
            f'corrections.csv, row 5: "./{second}" is already in corrections.csv, row 4. List it once.',
            'corrections.csv, row 6: "nobody" is not the id of a val or test image of this run.',
        ]
        correct(client, first, "dog")
        assert len(correct(client, second, "dog", "dog").json()["problems"]["corrections"]) == 1
    assert in_file(run) == [[first, "dog"], [second, "dog"], ["nobody", "dog"]]


def test_doing_nothing_or_doing_it_twice_leaves_nothing_more(run):
    with viewing(run) as client:
        assert correct(client, CATS[0], None).json()["corrections"] == []
        assert client.post("/export?search=nobody").status_code == 400
        for _ in range(2):
            assert len(client.post("/kept", json={"id": "c1", "name": "first"}).json()["kept"]) == 1
            assert Path(client.post("/export").json()["file"]).name == "selection-1.csv"
    assert sorted(file.name for file in (run / "review").glob("[!.]*")) == ["selection-1.csv", "slices.yaml"]


def test_what_is_taken_back_leaves_the_run_out_of_date_until_its_command_is_run(run, original):
    everything = ("corrections", "kept", "fair")
    with viewing(run) as client:
        correct(client, CATS[0], "dog")
        client.post("/kept", json={"id": "c1", "name": "first"})
        review = client.post("/fair", json={"id": "c1", "fair": True}).json()
    assert review["out_of_date"] == dict.fromkeys(everything, True)
    follow_commands(review)
    with viewing(run) as client:
        assert client.get("/review").json()["out_of_date"] == dict.fromkeys(everything, False)
        assert correct(client, CATS[0], None, "dog").json()["out_of_date"]["corrections"]
        assert not correct(client, CATS[0], "dog").json()["out_of_date"]["corrections"]
        assert client.get("/detail", params={"image": CATS[0]}).json()["may_be_corrected"]
        for name in ("corrections.csv", "slices.yaml"):
            (run / "review" / name).unlink()
        review = client.post("/fair", json={"id": "c1", "fair": False}).json()
    assert (review["out_of_date"], review["problems"]) == (dict.fromkeys(everything, True), {})
    follow_commands(review)
    findings = ladder_ray.Run(run).findings
    assert (findings.val, findings.kept, findings.settings.repair.fair) == (original.findings.val, (), ())


def save(page, label, click="click"):
    page.get_by_label("The right label").select_option(label)
    getattr(page.get_by_role("button", name="Save"), click)()


@pytest.mark.slow
def test_a_double_click_or_a_second_save_is_one_change_to_undo(browser, run):
    write(run, "slices.yaml", "slices: [")
    with started(run) as server, tab(browser, server, f"image={CATS[0]}") as page:
        save(page, "cat")
        expect(page.locator("#notice")).to_contain_text(f"{CATS[0]} has no correction")
        save(page, "dog")
        expect(page.locator(".correction")).to_contain_text("Corrected to dog")
        page.evaluate(
            "id => (history.pushState(null, '', `?image=${id}`), dispatchEvent(new Event('popstate')))", CATS[1]
        )
        expect(page.locator("dialog h2")).to_have_text(CATS[1])
        save(page, "dog", "dblclick")
        expect(page.locator(".correction")).to_contain_text("Corrected to dog")
        with page.expect_response("**/corrections?*"):
            save(page, "dog")
        page.get_by_role("button", name="Undo").dblclick()
        expect(page.locator("#notice")).to_contain_text(f"Undid the change to {CATS[1]}")
        page.wait_for_load_state("networkidle")
        assert in_file(run) == [[CATS[0], "dog"]]


@pytest.mark.slow
def test_saved_names_the_mistakes_and_says_when_the_run_is_out_of_date(browser, run):
    write(run, "corrections.csv", f"id,corrected\n{CATS[0]},dog\n")
    settings = {"data.corrections": str(run / "review/corrections.csv"), "repair.fair": "c1"}
    ladder_ray.repair(run, settings=settings, progress=False)
    write(run, "corrections.csv", "id,corrected\n")
    write(run, "slices.yaml", "slices: [")
    with started(run) as server, tab(browser, server) as page:
        page.get_by_label("A fair sign of the class").first.uncheck()
        expect(page.locator("#notice")).to_contain_text("c1 is not marked")
        page.get_by_role("link", name="Saved").click()
        corrections, kept, fair = (page.locator("article").nth(place) for place in range(3))
        for part, option in ((corrections, "data.corrections="), (fair, "fair.yaml")):
            expect(part).to_contain_text("The run is out of date")
            expect(part.locator("pre")).to_contain_text(option)
        expect(kept).to_contain_text("slices.yaml is not valid YAML")
        expect(page.get_by_text("None yet")).to_have_count(0)


@pytest.mark.slow
def test_removing_a_correction_skips_no_image_and_the_arrows_go_on_working(browser, run):
    write(run, "corrections.csv", "id,corrected\n" + "".join(f"{key},dog\n" for key in CATS[:3]))
    with started(run) as server, tab(browser, server, "screen=images&corrected=true") as page:
        expect(page.locator("a.tile")).to_have_count(3)
        second = page.locator("a.tile").nth(1).get_attribute("data-id")
        page.locator("a.tile").first.click()
        page.get_by_role("button", name="Remove").click()
        expect(page.locator(".summary .count")).to_have_text("2 images")
        page.keyboard.press("ArrowRight")
        expect(page.locator("dialog h2")).to_have_text(second)


@pytest.mark.slow
def test_typed_words_outlast_other_changes(browser, run):
    kept = "- {{id: k{0}, name: old, detector: {{kind: column, column: age, over: {0}}}}}\n"
    write(run, "slices.yaml", "format: 1\nslices:\n" + kept.format(1) + kept.format(2))
    with started(run) as server, tab(browser, server, "screen=saved") as page:
        for place, name in enumerate(("first", "second")):
            page.get_by_label("Name").nth(place).fill(name)
        page.get_by_role("button", name="Rename").first.click()
        expect(page.locator("#notice")).to_contain_text("Renamed k1")
        expect(page.get_by_label("Name").last).to_have_value("second")
        page.get_by_role("link", name="Images").click()
        page.get_by_label("Split").select_option("val")
        page.get_by_label("Confidence from").fill("90")
        page.get_by_role("link", name="Clear the filters").click()
        expect(page.locator(".summary")).to_contain_text("500 images (300 on val and 200 on test)")
        expect(page.get_by_label("Confidence from")).to_have_value("")


@pytest.mark.slow
def test_after_a_restart_an_open_page_asks_for_the_new_token(browser, run):
    with started(run) as first, tab(browser, first, f"image={CATS[0]}") as page:
        expect(page.locator("dialog h2")).to_have_text(CATS[0])
        assert first.token not in page.url
        expect(page.locator(".waiting")).to_have_count(0, timeout=30_000)  # or a late request would be refused first
        first.stop()
        with started(run, port=int(first.url.rpartition(":")[2])) as second:
            save(page, "dog")
            expect(page.locator("#notice")).to_contain_text("nothing was read or saved")
            for typed in ("wrong", second.link):
                expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
                page.get_by_label("The link that it printed").fill(typed)
                with page.expect_event("load"):
                    page.keyboard.press("Enter")
            expect(page.locator("dialog h2")).to_have_text(CATS[0])
        with (
            started(run, port=int(first.url.rpartition(":")[2])) as third,
            page.expect_response(lambda response: "overview" in response.url and response.ok),
        ):
            page.goto(f"{page.url}#token={third.token}")  # which alone loads nothing


def test_a_page_that_shows_earlier_results_cannot_mark_the_new_ones(run):
    with viewing(run) as client:
        stamp = client.get("/overview").json()["stamp"]
    ladder_ray.repair(run, settings={"seed": 1}, progress=False)
    with viewing(run) as client:
        answer = client.post("/fair", json={"id": "c1", "fair": True}, headers={"Ladder-Run": stamp})
    assert (answer.status_code, (run / "review").exists()) == (409, False)
