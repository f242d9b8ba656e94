"""Results as a notebook shows them. Each is a page in a frame, so that its styles stay out of the notebook's."""

import html
import re
from collections.abc import Callable, Sequence

from ladder_ray.report import probe as words
from ladder_ray.report.page import environment
from ladder_ray.report.pictures import Picture
from ladder_ray.run.command_results import Probe

_PICTURED_SIDES = 3


def framed(page: str, height: int = 800) -> str:
    """Without the base, a link to a place in the page would load the notebook's own address into the frame."""
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: {height}px; border: 0"></iframe>'


def cause_page(report: str, key: str) -> str:
    """A cause's card, cut from the report. Users' text is escaped there, so it cannot end the card."""
    card = re.search(rf'<article id="{re.escape(key)}">.*?</article>', report, re.DOTALL)
    head = report.partition("<body>")[0]
    return framed(f"{head}<body><main>{card[0]}</main></body></html>" if card else report, 650)


def probe_page(probe: Probe, pictures: Callable[[Sequence[str]], list[Picture]], matching: Sequence[str]) -> str:
    sides = [
        (words.about_a_side(side, probe), pictures(side.examples) if place < _PICTURED_SIDES else [])
        for place, side in enumerate(probe.slices)
    ]
    matches = (words.about_the_matches(probe), pictures(matching))
    template = environment().get_template("probe.html")
    return framed(template.render(conclusion=words.conclusion(probe), matches=matches, sides=sides), 650)
