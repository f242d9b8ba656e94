"""YAML whose aliases would expand without bound."""

import pytest

from ladder_ray.core.config import load_settings, parse_overrides
from ladder_ray.core.errors import InputError


def doubled(form, depth=40):
    text = "&n0 x"
    for level in range(depth):
        text = f"&n{level + 1} " + form.format(text, f"*n{level} ")
    return text


@pytest.mark.parametrize(
    "text",
    [
        "data: " + doubled("{{a: {}, b: {}}}"),
        "surrogates: " + doubled("[{}, {}]"),
        "surrogates: [&long " + "x" * 40_000 + ", *long" * 5000 + "]",
        "data: &itself {a: *itself}",
    ],
    ids=["mappings", "lists", "text", "cycle"],
)
def test_a_file_that_would_not_fit_in_memory_is_refused_by_name(tmp_path, text):
    (file := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=r"config\.yaml (repeats too much|is not valid YAML)"):
        load_settings(file)


def test_so_are_an_override_and_a_mapping_from_python():
    with pytest.raises(InputError, match="--set surrogates repeats too much"):
        parse_overrides([f"surrogates=[{doubled('[{}, {}]')}]"])
    tree = 1
    for _ in range(40):
        tree = {"a": tree, "b": tree}
    with pytest.raises(InputError, match="is not a setting"):
        load_settings(None, {"data": tree})


def test_an_ordinary_alias_works(tmp_path):
    (file := tmp_path / "config.yaml").write_text("llm: &both {max_tokens: 9}\nvlm: *both\n")
    assert load_settings(file).vlm.max_tokens == 9
