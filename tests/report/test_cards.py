"""A cause's card gives the same figures in the report and in the viewer, and accounts for all of its images."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from simulated import audit
from viewing import started, tab

from ladder_ray.report.formatting import weak_images
from ladder_ray.report.page import render

CLASSES = list("abcdefgh")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Blur hurts a little in every class but the last, which has no errors."""
    rng, count = np.random.default_rng(0), 1200
    labels, blurred = rng.integers(8, size=count), rng.random(count) < 0.15
    wrong = (labels < 7) & (rng.random(count) < np.where(blurred, 0.35, 0.05))
    logits = rng.normal(0, 0.3, (count, 8)) + 3 * np.eye(8)[np.where(wrong, (labels + 1) % 7, labels)]
    columns = {f"{kind}_{place}": values for kind in ("feature", "logit") for place, values in enumerate(logits.T)}
    rows = pd.DataFrame({"label": labels, "split": "val", "blurred": blurred, **columns})
    settings = {"model.classes": CLASSES, "data.attribute_columns": "blurred"}
    return audit(rows, tmp_path_factory.mktemp("cards") / "run", **settings)


@pytest.mark.slow
def test_class_by_class_adds_up_to_the_cause(browser, run):
    cause, page = run.findings.causes[0], browser.new_page()
    assert 2 < len(cause.classes) < len(CLASSES)
    page.goto(Path(run.report).as_uri())
    rows = page.locator("#c1 details", has_text="Class by class").locator("tr").all()[1:]
    cells = [row.locator("td").all_text_contents() for row in rows]
    sizes = [sum(int(row[column]) for row in cells) for column in (1, 3)]
    assert sizes == [cause.val.inside.size, cause.val.outside.size]


@pytest.mark.slow
def test_the_report_and_the_viewer_give_one_q_value(browser, run):
    findings = run.findings.model_copy(
        update={
            "slices": tuple(part.model_copy(update={"q_value": 0.005}) for part in run.findings.slices[:1])
            + run.findings.slices[1:]
        }
    )
    report = browser.new_page()
    report.set_content(render(findings))
    (figure,) = re.findall(r"\bq(?:-value| =)? (?:under )?0\.\d+", report.locator("#c1").text_content())
    with started(run) as server, tab(browser, server) as page:
        expect(page.locator("#c1 .statistics")).to_contain_text(figure)


@pytest.mark.slow
def test_the_report_names_the_checkpoint_and_sets_commands_as_code(browser, run):
    settings = run.findings.settings
    model = settings.model.model_copy(update={"checkpoint": "/weights/best.pt"})
    changes = {"settings": settings.model_copy(update={"model": model}), "warnings": ("Run `a <b>` now.",)}
    page = browser.new_page()
    page.set_content(render(run.findings.model_copy(update=changes)))
    expect(page.locator("header")).to_contain_text("with the weights of /weights/best.pt")
    assert page.locator("#verdict p").last.inner_html() == "Run <code>a &lt;b&gt;</code> now."


def test_weak_images_with_and_without_a_name_make_a_phrase(run):
    sides = [
        {"id": "s1", "class_name": "blond", "name": "an unnamed group of blond images", "name_verified": False},
        {"id": "s2", "class_name": "not blond", "name": "not blond images with make-up", "name_verified": True},
    ]
    slices = tuple(run.findings.slices[0].model_copy(update=side) for side in sides)
    cause = run.findings.causes[0].model_copy(update={"slices": ("s1", "s2")})
    phrase = weak_images(cause, run.findings.model_copy(update={"slices": slices}))
    assert phrase == "not blond images with make-up and an unnamed group of blond images"
