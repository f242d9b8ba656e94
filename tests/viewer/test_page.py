"""The viewer in a real browser. Its figures are checked against the run's own files."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers import ladder
from playwright.sync_api import expect
from simulated import audit, drawn, with_logits
from viewing import tab

import ladder_ray
from ladder_ray.core.location import Location
from ladder_ray.report.formatting import capital, percent
from ladder_ray.run.kept import read_kept

pytestmark = pytest.mark.slow
expect.set_options(timeout=90_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(audited, tmp_path_factory):
    """On a copy, since a probe and the review write there."""
    copy = Location.of(tmp_path_factory.mktemp("viewed") / "run")
    for name in (source := Location.of(audited.path)).files():
        (copy / name).write((source / name).read())
    with ladder_ray.view(str(copy), port=0, progress=False) as server:
        server.run, server.review = str(copy), copy / "review"
        yield server


@pytest.fixture(scope="module")
def rows(audited):
    return audited.predictions().assign(right=lambda one: one.original == one.label)


def shows(page, rows):
    expect(page.locator(".summary .count")).to_have_text(f"{len(rows):,} image{'s' * (len(rows) != 1)}")
    expect(page.locator(".summary .accuracy")).to_have_text(percent(rows.right.mean(), 1))


def ids(page, where=".grid"):
    expect(page.locator(f"{where} a.tile").first).to_be_visible()
    return page.locator(f"{where} a.tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")


def test_it_opens_on_the_verdict_and_a_cause_leads_to_its_images(browser, server, audited, rows):
    cause = audited.findings.causes[0]
    with tab(browser, server) as page:
        card = page.locator("#c1")
        expect(page.locator("#verdict")).to_contain_text(audited.findings.verdict[0])
        expect(card.locator("h2")).to_have_text(capital(cause.name))
        for line, tally in zip(card.locator(".rate").all(), (cause.val.inside, cause.val.outside), strict=False):
            expect(line).to_contain_text(f"{percent(tally.accuracy, 1)} of {tally.size:,}")
        expect(card.locator(".tile img")).to_have_count(8)
        assert card.locator(".tile img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 96
        card.get_by_role("link", name="Browse its weak images").click()
        expect(page.locator(".summary .count")).to_have_text(f"{cause.val.inside.size + cause.test.inside.size} images")
        expect(page.locator(".summary .tag")).to_have_text("confirmed cause c1")
        page.get_by_label("Split").select_option("val")
        interval = " to ".join(percent(end, 1) for end in cause.val.inside.interval)
        expect(page.locator(".summary .interval")).to_have_text(f"({interval})")
        expect(page.locator(".summary .tag")).to_have_text("confirmed cause c1")
        expect(page.locator(".summary")).to_contain_text(f"{cause.val.inside.size} images (on val)")
        page.get_by_label("Outcome").select_option("wrong")
        expect(page.locator(".summary .tag")).to_have_text("browsing, not tested")


def test_filters_and_the_matrix_choose_images_and_the_address_holds_it_all(browser, server, rows):
    with tab(browser, server, "screen=images") as page:
        shows(page, rows)
        page.get_by_label("Outcome").select_option("wrong")
        page.get_by_label("Confidence from").fill("60")
        page.keyboard.press("Enter")
        shows(page, chosen := rows[~rows.right & (rows.original_confidence >= 0.6)])
        page.get_by_role("link", name="Confusions").click()
        cell = chosen[chosen.label == "odd digit"]
        page.get_by_role("link", name=f"{len(cell)} images of odd digit taken for even digit").click()
        shows(page, cell)
        assert set(ids(page)) <= set(cell.id)
        page.reload()
        shows(page, cell)
        expect(page.get_by_role("combobox", name="Label")).to_have_value("odd digit")
        for _ in range(2):
            page.go_back()
        shows(page, chosen)
        page.get_by_label("Id or group").fill("no such file")
        page.keyboard.press("Enter")
        expect(page.locator(".empty")).to_have_text("No image passes these filters.")
        page.get_by_role("link", name="Clear the filters").click()
        shows(page, rows)


def test_the_keyboard_reaches_the_last_image_and_a_link_returns_there(browser, server, rows):
    with tab(browser, server, "screen=images&order=listed") as page:
        assert len(ids(page)) < 60
        page.locator(".grid").focus()
        page.keyboard.press("End")
        expect(page.locator("a.tile:focus")).to_have_attribute("data-id", rows.id.iloc[-1])
        page.keyboard.press("Enter")
        expect(page.locator("dialog h2")).to_have_text(rows.id.iloc[-1])
        page.keyboard.press("ArrowLeft")
        expect(page.locator("dialog h2")).to_have_text(rows.id.iloc[-2])
        with tab(browser, server, page.url.partition("?")[2]) as colleague:
            expect(colleague.locator("dialog h2")).to_have_text(rows.id.iloc[-2])
            assert rows.id.iloc[-8] in ids(colleague)
        page.keyboard.press("Escape")
        expect(page.locator("a.tile:focus")).to_have_attribute("data-id", rows.id.iloc[-1])


def test_an_image_opens_with_its_answers_heat_map_edits_and_neighbours(browser, audited_without_encoder, case):
    run, ink = audited_without_encoder, pd.read_csv(case / "truth.csv", index_col=0).ink
    image = run.predictions().query("original != label").iloc[0]
    with ladder_ray.view(run, port=0, progress=False) as server, tab(browser, server, f"image={image.id}") as page:
        facts, views = page.locator(".facts"), page.locator(".views figure")
        expect(facts).to_contain_text(f"{image.original}, {percent(image.original_confidence, 1)} (wrong)")
        expect(facts).to_contain_text(f"{image.repaired}, {percent(image.repaired_confidence, 1)}")
        expect(facts).to_contain_text(str(case / image.id))
        expect(views.nth(0)).to_contain_text(f"{image.original}, {percent(image.original_confidence)}")
        expect(views.nth(1)).to_contain_text("Where it looked")
        expect(views.nth(2)).to_contain_text(re.compile(f"c1 edited (in|out){image.label}"))  # the other ink mends it
        expect(views.nth(3)).to_contain_text("A sham edit of c1")
        assert (ink[ids(page, ".neighbours")] == ink[image.id]).mean() > 0.7


def test_a_phrase_sorts_and_only_a_probe_confirms_it(browser, server, case):
    ink = pd.read_csv(case / "truth.csv", index_col=0).ink
    with tab(browser, server, "screen=images&split=test") as page:  # the encoder has seen none of these
        page.get_by_label("Sort by a phrase").fill("a red digit")
        page.keyboard.press("Enter")
        expect(page.locator(".results")).to_contain_text("this order is no evidence")
        assert set(ink[ids(page)]) == {"red"}
        expect(page.locator(".confirmed")).to_have_count(0)
        page.get_by_role("button", name="Test as a probe").click()
        expect(page.locator(".probe")).to_contain_text("hunch 1 ")
        first = ladder_ray.probe(server.run, "a red digit", progress=False).slices[0]
        expect(page.locator(".probe")).to_contain_text(f"{capital(first.name)}: {percent(first.accuracy, 1)}")
        page.get_by_label("Sort by a phrase").fill("a blue digit")
        page.keyboard.press("Enter")
        expect(page.locator(".confirmed")).to_have_count(0)
        page.go_back()
        expect(page.locator(".probe")).to_contain_text("hunch 1 ")
        page.get_by_label("Sort by a phrase").press("Escape")
        expect(page.get_by_label("Order")).to_be_enabled()
        page.get_by_label("Sort by a phrase").fill("half typed")
        page.get_by_label("Outcome").select_option("wrong")
        expect(page.get_by_label("Sort by a phrase")).to_have_value("half typed")


def test_selected_images_are_tested_as_examples_and_kept(browser, server, case):
    ink = pd.read_csv(case / "truth.csv", index_col=0).ink
    with tab(browser, server, "screen=images&split=val") as page:
        first, *others = [key for key in ids(page) if ink[key] == "red"][:6]
        page.locator(f'a.tile[data-id="{first}"]').press(" ")
        for key in others:
            page.get_by_label(f"Select {key}").check()
        page.get_by_label("Outcome").select_option("wrong")
        expect(page.locator(".examples")).to_contain_text(f"{1 + len(others)} images selected")
        page.get_by_role("button", name="Test images like these").click()
        assert ink[ids(page, ".probe")].eq("red").mean() > 0.8
        page.locator(".probe").get_by_text("Keep", exact=True).click()
        page.locator(".probe").get_by_label("Name").fill("red ink")
        page.get_by_role("button", name="Keep under this name").click()
        expect(page.locator("#notice")).to_contain_text("Kept it")
        assert [kept.name for kept in read_kept(server.review / "slices.yaml")] == ["red ink"]


def test_every_screen_fits_a_phone(browser, server):
    for screen, ready in {"": "#verdict", "images": ".tile img", "confusions": ".matrix"}.items():
        with tab(browser, server, f"screen={screen}", viewport={"width": 390, "height": 800}) as page:
            expect(page.locator(ready).first).to_be_visible()
            assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
            if screen == "images":
                assert page.get_by_label("Sort by a phrase").bounding_box()["width"] > 250
                assert page.locator(".grid").bounding_box()["height"] > 200


def test_two_tabs_correct_labels_and_undo_and_export(browser, server, rows):
    def saved():
        return pd.read_csv(str(server.review / "corrections.csv")).set_index("id").corrected.dropna().to_dict()

    def correct(page, label):
        page.get_by_label("The right label").select_option(label)
        page.get_by_role("button", name="Save").click()

    first, second = rows.id[rows.label == "odd digit"][:2]
    with tab(browser, server, f"image={first}") as one, tab(browser, server, f"image={second}") as other:
        expect(other.locator("dialog h2")).to_have_text(second)
        for page in (one, other):
            correct(page, "even digit")
        for page in (one, other):
            expect(page.locator(".correction")).to_contain_text("Corrected to even digit")
        assert saved() == {first: "even digit", second: "even digit"}
        one.get_by_role("button", name="Undo").click()
        expect(one.locator(".correction")).to_be_empty()
        assert saved() == {second: "even digit"}
        one.goto(f"{server.url}/?screen=images&corrected=true")
        expect(one.locator(".tile .label")).to_have_text("odd digit even digit")
        one.get_by_role("button", name="Export").click()
        expect(one.locator("#notice")).to_contain_text("Wrote 1 row to")
    exported = pd.read_csv(str(server.review / "selection-1.csv"))
    assert exported[["id", "label", "corrected"]].to_numpy().tolist() == [[second, "odd digit", "even digit"]]


def test_what_is_kept_renamed_and_marked_fair_reaches_a_repair(browser, tmp_path):
    rows = with_logits(drawn(800, np.random.default_rng(0)))
    settings = {"data.attribute_columns": "weak", "model.classes": [MARKUP, "dog"]}
    run = audit(rows.assign(id=MARKUP + rows.id), tmp_path / "run", **settings)
    with ladder_ray.view(run, port=0, progress=False) as server, tab(browser, server) as page:
        for opening, name, verb in (("Keep", "odd dogs", "Keep under this name"), ("Kept as k1", MARKUP, "Rename")):
            page.locator("#c1 summary", has_text=opening).click()
            page.locator("#c1").get_by_label("Name").fill(name)
            page.get_by_role("button", name=verb, exact=True).click()
            expect(page.locator("#c1 h2")).to_contain_text(capital(name))
        page.locator("#c1").get_by_label("A fair sign of the class").check()
        expect(page.locator("#notice")).to_contain_text("Marked c1 as fair")
        page.get_by_role("link", name="Saved").click()
        kept, fair = (shlex.split(one.inner_text()) for one in page.locator("pre").all())
        page.get_by_role("link", name="Images").click()
        page.get_by_label("weak", exact=True).fill("True")
        page.keyboard.press("Enter")
        expect(page.locator(".summary .count")).to_have_text(f"{rows.weak.sum()} images")
        page.locator("a.tile").first.click()
        expect(page.locator("dialog h2")).to_contain_text(MARKUP)
        expect(page.locator("img")).to_have_count(0)
    (by_command,) = ladder_ray.keep(run, ["c1"], out=tmp_path / "slices.yaml", progress=False)
    assert read_kept(Location.of(run.path) / "review/slices.yaml") == (by_command.model_copy(update={"name": MARKUP}),)
    assert ladder(*fair[1:], *kept[3:]).returncode == 0
    findings = ladder_ray.Run(run.path).findings
    assert ([one.name for one in findings.kept], findings.settings.repair.fair) == ([MARKUP], ("c1",))


def test_two_runs_show_where_they_differ_and_the_images_that_changed(browser, tmp_path):
    rows = drawn(1500, np.random.default_rng(0))
    a, b = (audit(with_logits(rows, mended=name == "a"), tmp_path / name) for name in "ab")
    worst = ladder_ray.compare(a, b, progress=False).regressions[0]
    before, after = a.predictions().set_index("id"), b.predictions().set_index("id")
    broke = after.index[(before.original == before.label) & (after.original != after.label)]
    with ladder_ray.view(a, b, port=0, progress=False) as server, tab(browser, server) as page:
        card = page.locator("article").first
        expect(card.locator("h2")).to_have_text(capital(worst.name))
        expect(card.locator(".rate").last).to_contain_text(f"{percent(worst.b, 1)} of {worst.size:,}")
        assert not Axe().run(page).violations_count
        card.get_by_role("link", name="Browse those that broke").click()
        expect(page.locator(".summary .count")).to_have_text(f"{worst.broken} images")
        page.get_by_role("combobox", name="In", exact=True).select_option("")
        expect(page.locator(".summary .count")).to_have_text(f"{len(broke)} images")
        assert set(ids(page)) <= set(broke)


def test_it_asks_for_the_token_and_says_when_the_server_has_gone(browser, audited, monkeypatch):
    monkeypatch.setenv("LADDER_SERVE_TOKEN", "secret")
    with ladder_ray.view(audited, port=0, progress=False) as server, tab(browser, server) as page:
        page.get_by_label("LADDER_SERVE_TOKEN").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#c1 img")).to_have_count(8)
        server.stop()
        page.get_by_role("link", name="Images", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("The viewer does not answer")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_screen_is_accessible_and_fits_a_small_laptop(browser, server, rows, scheme):
    screens = {"": ".tile img", "images": ".tile img", "confusions": ".matrix", "saved": "article"}
    for screen, ready in (screens | {f"images&image={rows.id[0]}": ".views img"}).items():
        with tab(
            browser, server, f"screen={screen}", color_scheme=scheme, viewport={"width": 1024, "height": 640}
        ) as page:
            expect(page.locator(ready).first).to_be_visible()
            found = Axe().run(page)
            assert not found.violations_count, found.generate_report()
            assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_a_run_of_many_classes_stays_short_and_back_keeps_the_place(browser, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(4000) % 40
    at_b = rng.random(4000) < 0.2
    logits = rng.normal(size=(4000, 40)) + np.eye(40)[labels] * np.where(at_b, 1.5, 3.5)[:, None]
    rows = pd.DataFrame({"label": labels, "site": np.where(at_b, "b", "a"), "feature_0": rng.normal(size=4000)})
    rows = rows.join(pd.DataFrame(logits).add_prefix("logit_"))
    run = audit(
        rows, tmp_path / "run", **{"model.classes": [f"c {at}" for at in range(40)], "data.attribute_columns": "site"}
    )
    with ladder_ray.view(run, port=0, progress=False) as server, tab(browser, server) as page:
        expect(page.locator("#verdict tr").nth(1)).to_contain_text('Images where site is "b"')
        top = "document.querySelector('main').scrollTop"
        page.keyboard.press("PageDown")
        page.wait_for_function(f"() => {top} > 0 && history.state?.top === {top}")
        page.locator(".left").first.get_by_role("link", name="Browse them").click()
        expect(page.locator(".summary .count")).to_have_text(f"{run.findings.unexplained[0].count} images")
        page.go_back()
        page.wait_for_function(f"() => {top} > 0")
        page.get_by_role("link", name="Confusions").click()
        expect(page.locator(".matrix tr")).to_have_count(1 + 24)


def test_a_cards_statistics_are_a_click_away_and_it_says_whether_the_classifier_uses_it(
    browser, audited_without_encoder, tmp_path
):
    review = tmp_path / "review"
    with (
        ladder_ray.view(audited_without_encoder, port=0, review=review, progress=False) as server,
        tab(browser, server) as page,
    ):
        card = page.locator("#c1")
        expect(card.locator(".advice")).to_contain_text("Edits show that the classifier uses it.")
        expect(card.locator(".account")).to_be_hidden()
        card.get_by_text("The statistics").click()
        expect(card.locator(".account")).to_contain_text("sham")
