"""Take the README's picture of a report: its verdict and its first slice. The run is the tutorial's."""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WIDTH, MARGIN, SCALE = 1000, 16, 1.5


def screenshot(report: Path, chromium: str) -> Image.Image:
    """The page's header is left out, because it shows the paths of the data and the model."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=SCALE, offline=True)
        page.goto(report.resolve().as_uri())
        top = page.locator("#verdict").bounding_box()["y"] - MARGIN
        first = page.locator("article").first.bounding_box()
        area = {"x": 0, "y": top, "width": WIDTH, "height": first["y"] + first["height"] + MARGIN - top}
        return Image.open(io.BytesIO(page.screenshot(clip=area, full_page=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run, of images that may be shown")
    parser.add_argument("out", type=Path, help="the PNG file to write")
    given = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        parser.error("chromium is not on the PATH.")
    picture = screenshot(given.run / "report.html", chromium)
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(given.out, optimize=True)


if __name__ == "__main__":
    main()
