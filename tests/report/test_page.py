"""The report, in a real browser."""

from pathlib import Path

import numpy as np
import pytest

from ladder_ray.report.formatting import capital, headline, percent
from ladder_ray.report.page import Gallery, Pictures, render
from ladder_ray.report.pictures import Picture
from ladder_ray.report.sharing import shareable
from ladder_ray.report.verdict import verdict
from ladder_ray.run.findings import Explanation, Suggestion


def opened(browser, file, width=1200):
    page, noise = browser.new_page(viewport={"width": width, "height": 900}, offline=True), []
    page.on("request", lambda request: noise.append(request.url))
    page.on("console", lambda message: noise.append(message.text))
    page.goto(Path(file).as_uri())
    assert [one for one in noise if not one.startswith("data:")] == [Path(file).as_uri()]
    return page


def as_shown(verdict):
    return [sentence.replace("`", "") for sentence in verdict]


def test_the_report_tells_the_audit_in_order_with_its_pictures(browser, audited):
    page, first = opened(browser, audited.report), audited.findings.slices[0]
    assert [section.get_attribute("id") for section in page.locator("section").all()] == [
        *("verdict", "causes", *["unexplained"] * bool(audited.findings.unexplained), "repair", "errors", "skipped")
    ]
    told = verdict(audited.findings, audited.path)
    assert page.locator("#verdict p").all_inner_texts() == as_shown(
        (*told.opening, told.legend, *told.advice, *told.closing)
    )
    assert page.locator("#verdict tr").nth(1).locator("td").all_inner_texts()[2:] == list(told.rows[0][2:])
    assert page.locator("article h3").first.inner_text() == capital(audited.findings.causes[0].name)
    card = page.locator("#c1 #s1")
    assert card.locator("summary").inner_text() == headline(first)
    assert f"{first.right} of {first.size} right (95% interval" in card.inner_text()
    members = audited.members().query("slice == 's1'").id.tolist()
    for row, inside in ((".inside", True), (".outside", False)):
        shown = card.locator(f"{row} img").evaluate_all("all => all.map(one => [one.alt, one.naturalWidth > 0])")
        assert [(name in members, loaded) for name, loaded in shown] == [(inside, True)] * 8


def test_each_edit_is_pictured_beside_its_sham_under_the_answer(browser, audited_without_encoder):
    card = opened(browser, audited_without_encoder.report).locator("#c1")
    assert card.locator(".use").inner_text() == "Does the classifier use it? Yes."
    captions = card.locator(".pair figcaption").all_inner_texts()
    assert [caption.partition(":")[0] for caption in captions] == ["before", "after", "sham"] * 6


def test_the_chart_draws_each_figure_where_it_belongs(browser, audited):
    row, overall = (
        opened(browser, audited.report).locator(".row", has_text="All test images"),
        audited.findings.repair.test.overall,
    )
    left, width = row.locator("svg").evaluate("one => [one.getBoundingClientRect().x, one.clientWidth]")
    for kind, tally in (("before", overall.original), ("after", overall.repaired)):
        dot = row.locator(f".{kind} circle").bounding_box()
        assert (dot["x"] + dot["width"] / 2 - left) / width == pytest.approx(tally.accuracy, abs=0.005)


def test_after_lora_it_shows_each_layer_and_each_subgroup(browser, adapted):
    page, findings = opened(browser, adapted.report), adapted.findings
    widths = np.array([bar.bounding_box()["width"] for bar in page.locator(".layers rect").all()])
    importance = np.array([layer.importance for layer in findings.repair.layers])
    np.testing.assert_allclose(widths / widths.max(), importance / importance.max(), atol=0.01)
    page.locator("#subgroups summary").click()
    subgroups = sorted((one for one in findings.slices if one.subgroup), key=lambda one: (one.class_name, one.subgroup))
    assert [row.locator("td").all_inner_texts()[-2:] for row in page.locator("#subgroups tr").all()[1:]] == [
        [percent(one.test.original.accuracy), percent(one.test.repaired.accuracy)] for one in subgroups
    ]


def test_it_fits_a_phone(browser, adapted):
    assert opened(browser, adapted.report, 380).evaluate("document.documentElement.scrollWidth") <= 380


def test_in_a_notebook_a_run_shows_as_its_report(browser, audited, tmp_path):
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{audited._repr_html_()}", encoding="utf-8")
    frame = opened(browser, tmp_path / "cell.html").frame_locator("iframe")
    assert frame.locator("#verdict p").first.inner_text() == as_shown(audited.findings.verdict)[0]


def test_the_shareable_report_has_the_findings_and_no_picture_or_path(browser, audited, case):
    page, source = opened(browser, audited.shareable_report), Path(audited.shareable_report).read_text(encoding="utf-8")
    assert page.locator("#verdict p").last.inner_text() == as_shown(audited.findings.verdict)[-1]
    assert page.locator("#s1 summary").inner_text() == headline(audited.findings.slices[0])
    assert not [one for one in ("<img", "base64", ".png", str(case.parent)) if one in source]


def test_the_shareable_report_has_no_words_from_a_corpus_or_a_language_model(audited):
    secret, findings = "Mrs Example has a secret", audited.findings
    told = {"name": secret, "hypothesis": secret, "sentences": (secret,), "source": "corpus"}
    beside = {
        "retrieved": (secret,),
        "also": (secret,),
        "explanation": Explanation(common=secret, difference=secret, verified=True),
    }
    findings = findings.model_copy(
        update={
            "slices": tuple(
                one.model_copy(update=beside | (told if at % 2 == 0 else {})) for at, one in enumerate(findings.slices)
            ),
            "causes": (findings.causes[0].model_copy(update={"name": secret, "auroc": None}),),
            "suggestions": (Suggestion(class_name=None, phrase=secret, sentences=(secret,)),),
            "repair": findings.repair.model_copy(update={"attributes": (secret,)}),
            "verdict": (secret,),
            "columns": findings.columns | {"image": f"/{secret}/{{patient}}.dcm"},
            "models": findings.models.model_copy(update={"llm": f"/{secret}"}),
        }
    )
    assert "has a secret" in render(findings)
    assert "has a secret" not in render(shareable(findings), shared=True)


def test_users_text_stays_text(browser, audited, tmp_path):
    text = "<b id='planted'>{{ 7 * 7 }}</b>"
    findings = type(audited.findings).model_validate_json(audited.findings.model_dump_json().replace("digit", text))
    picture = Picture(b"", '"><b id="planted">', "label", text)
    (tmp_path / "report.html").write_text(
        render(findings, [Pictures({"s1": Gallery((picture,), ())}, [picture])]), encoding="utf-8"
    )
    page = opened(browser, tmp_path / "report.html")
    assert page.locator("#planted").count() == 0
    assert text in page.locator("#verdict").inner_text()


def test_in_a_notebooks_frame_a_causes_link_leads_to_its_card(browser, audited, tmp_path):
    (notebook := tmp_path / "notebook.html").write_text(audited._repr_html_(), encoding="utf-8")
    frame = opened(browser, notebook).frames[1]
    frame.locator("#verdict a").first.click()
    frame.locator("#c1:target").wait_for(timeout=5000)
    assert 0 <= frame.locator("#c1").bounding_box()["y"] < 400
