"""Take the README's pictures: a report's verdict and first cause, and the viewer. The run is the tutorial's."""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

import ladder_ray

NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WIDTH, MARGIN, SCALE = 1000, 16, 1.5


def of_report(browser: Browser, run: Path) -> bytes:
    """The page's header and the run's place are left out, because they show paths."""
    page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=SCALE, offline=True)
    page.goto((run / "report.html").resolve().as_uri())
    hide = "(all, place) => all.forEach((code) => (code.textContent = code.textContent.replace(place, 'run')))"
    page.locator("code").evaluate_all(hide, str(run.resolve()))
    top = page.locator("#verdict").bounding_box()["y"] - MARGIN
    first = page.locator("article").first.bounding_box()
    area = {"x": 0, "y": top, "width": WIDTH, "height": first["y"] + first["height"] + MARGIN - top}
    return page.screenshot(clip=area, full_page=True)


def of_viewer(browser: Browser, run: Path) -> bytes:
    with ladder_ray.view(run, port=0, progress=False) as server:
        page = browser.new_page(viewport={"width": 1280, "height": 730})
        page.goto(f"{server.url}/?screen=images&within=weak:c1#token={server.token}", wait_until="networkidle")
        return page.screenshot()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run, of images that may be shown")
    parser.add_argument("out", type=Path, help="the folder for report.png and viewer.png")
    given = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        parser.error("chromium is not on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)
        for name, take in (("report", of_report), ("viewer", of_viewer)):
            picture = Image.open(io.BytesIO(take(browser, given.run))).convert("RGB")
            picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(given.out / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
