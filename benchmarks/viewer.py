"""How fast `ladder view` is on a large run, such as one of `benchmarks/scale.py`, in a real browser.

python benchmarks/viewer.py RUN [--browser /usr/bin/chromium]
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

SCROLL = """async (grid) => {
  const times = [];
  for (let frame = 0; frame < 240; frame += 1) {
    grid.scrollTop += 20;
    times.push(await new Promise(requestAnimationFrame));
  }
  return times;
}"""


def timed(page: Page, title: str, action: Callable[[], object], ready: str) -> None:
    """Until an element that was not there before the action matches `ready`."""
    page.evaluate("ready => document.querySelectorAll(ready).forEach(one => (one.dataset.old = 1))", ready)
    start = time.monotonic()
    action()
    page.wait_for_function("ready => document.querySelector(`${ready}:not([data-old])`)", arg=ready, timeout=600_000)
    print(f"| {title} | {time.monotonic() - start:.2f} s |", flush=True)


def browse(page: Page, url: str, rows: pd.DataFrame) -> None:
    def choose(name: str, **which: object) -> Callable[[], object]:
        return partial(page.locator(f"select[name={name}]").select_option, **which)

    tile = ".grid a.tile"
    timed(page, "The first screen", lambda: page.goto(url), "#verdict")
    timed(page, "The grid of all images", page.get_by_role("link", name="Images", exact=True).click, tile)
    frames = np.diff(page.locator(".grid").evaluate(SCROLL))
    print(f"| A frame of scrolling: median, 95% | {np.median(frames):.0f}, {np.quantile(frames, 0.95):.0f} ms |")
    timed(page, "Filter: val", choose("split", value="val"), tile)
    timed(page, "Filter: right", choose("outcome", value="right"), tile)
    timed(page, "Filter: outside a cause", choose("outside", index=1), tile)
    timed(page, "Filter: a class", choose("label", index=2), tile)
    page.get_by_role("link", name="Clear the filters").click()
    timed(page, "Filter: a cause", choose("within", index=1), tile)
    page.get_by_role("link", name="Clear the filters").click()
    page.wait_for_selector(tile)
    timed(page, "Sorting all by confidence", choose("order", value="surest"), tile)
    timed(page, "Sorting all by name", choose("order", value="listed"), tile)
    assert page.locator(".summary .count").inner_text() == f"{len(rows):,} images"
    last = f'a.tile[data-id="{rows.id.iloc[-1]}"]'
    timed(page, "Jumping to the last image", partial(page.locator(".grid").press, "End"), last)
    timed(page, "Opening it", partial(page.keyboard.press, "Enter"), ".facts")
    timed(page, "Its neighbours, the first time", lambda: None, ".neighbours a")
    page.keyboard.press("Escape")
    timed(page, "The confusion matrix", page.get_by_role("link", name="Confusions").click, ".matrix")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--browser", default=shutil.which("chromium"))
    arguments = parser.parse_args()
    rows = pd.read_parquet(arguments.run / "predictions.parquet", columns=["id"])
    command = [sys.executable, "-m", "ladder_ray", "view", arguments.run, "--port", "0"]
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser, start = playwright.chromium.launch(executable_path=arguments.browser, args=quiet), time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http://\S+", server.stdout.readline())[0]
                print(
                    f"| {len(rows):,} rows | |\n|---|---|\n| Starting the server | {time.monotonic() - start:.1f} s |"
                )
                browse(browser.new_page(viewport={"width": 1366, "height": 800}), url, rows)
                peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
                print(f"| The server's peak memory | {int(peak) * 1024 / 1e9:.2f} GB |")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
