"""The manual names only what exists. `make docs` checks the links between its pages."""

import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest
import typer.main

from ladder_ray.cli import app
from ladder_ray.core.config import check_keys
from ladder_ray.core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = {file: file.read_text(encoding="utf-8") for file in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TEXT = "\n".join(PAGES.values())


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "scripts/reference.py"))


def test_the_generated_reference_is_up_to_date(reference):
    stale = [file.name for file, page in PAGES.items() if reference["filled"](page) != page]
    assert not stale, "Run `make reference`."


def test_the_reference_lists_every_setting_and_option():
    listed = re.findall(r"^- `([a-z_.]+)=", PAGES[ROOT / "docs/settings.md"], re.MULTILINE)
    listed += [key.replace("llm.", "vlm.") for key in listed if key.startswith("llm.")]
    assert sorted(listed) == sorted(check_keys(Settings().model_dump()))
    usages = dict(re.findall(r"^ladder ([\w-]+) (.+)", PAGES[ROOT / "docs/commands.md"], re.MULTILINE))
    for name, command in typer.main.get_command(app).commands.items():
        options = {one.opts[0] for one in command.params if one.param_type_name == "option"} - {"--config", "--set"}
        assert set(re.findall(r"--\w[\w-]*", usages[name])) == options


def exists(dotted):
    try:
        pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_dotted_name_can_be_imported():
    names = set(re.findall(r"\bladder_ray(?:\.\w+)+", TEXT))
    assert "ladder_ray.audit" in names
    assert sorted(name for name in names if not exists(name)) == []


def test_every_setting_that_is_mentioned_exists():
    sections = "|".join(name for name, field in Settings.model_fields.items() if inspect.isclass(field.annotation))
    keys = set(re.findall(rf"(?:`|--set '?)((?:{sections})\.[a-z_]+)[`=]", TEXT))
    keys -= {"model.onnx", "model.safetensors", "ray.init", "ray.log", "slices.yaml", "train.csv"}  # not settings
    keys -= {f"repair.{field}" for field in ("abstention", "flags", "offer", "test", "withheld")}  # of findings.json
    assert "data.group_column" in keys
    assert keys - set(check_keys(Settings().model_dump())) == set()


def test_links_from_outside_the_manual_lead_to_its_pages():
    """Those of the README, and the pages that messages, comments and config files send a reader to."""
    files = [ROOT / "README.md", ROOT / "cluster.yaml", *ROOT.glob("jobs/*.yaml"), *ROOT.glob("ladder_ray/**/*.py")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    links = set(re.findall(r"\b(docs/[\w/-]+\.(?:md|png))(?:#([\w-]+))?", text))
    assert ("docs/tutorial.md", "") in links
    for path, anchor in links:
        assert (ROOT / path).is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", PAGES[ROOT / path], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path
