"""Where settings come from: defaults, then a YAML file, then `key=value` overrides."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.marks import stamped
from ladder_ray.core.settings import Settings
from ladder_ray.core.system import require_supported_system

MAX_CONFIG_BYTES = 100_000
_MOST_FROM_ALIASES = 100_000  # characters that YAML's aliases may add to a text


def load_settings(
    file: str | Path | None = None, overrides: Mapping[str, object] | None = None, base: Settings | None = None
) -> Settings:
    """Lay a YAML file and then dotted overrides, such as `{"repair.n": 50}`, over `base` or the defaults."""
    require_supported_system()  # every command starts here
    changes = {**(read_config(file) if file else {}), **check_keys(overrides or {})}
    base = base or Settings()
    for section, earlier in (("llm", base.llm), ("vlm", base.vlm)):
        if changes.get(f"{section}.model", earlier.model) != earlier.model:  # the replies were another model's
            changes.setdefault(f"{section}.replies", None)
    try:
        return Settings.model_validate(_laid_over(base, changes))
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from error


def stored_settings(stored: object) -> object:
    """The settings that a run recorded. One that this release does not know, or would refuse, takes its default.

    The run may be someone else's, so it gives leave for nothing.
    """
    if not isinstance(stored, Mapping):
        return stored
    defaults = dict(_flatten(Settings().model_dump(mode="json")))
    chosen = {key: value for key, value in _flatten(stored) if key in defaults and value != defaults[key]}
    while problems := _problems(chosen):
        place = ".".join(map(str, problems[0]["loc"][:2]))
        suspects = [key for key in chosen if f"{place}.".startswith(f"{key}.") or key.startswith(place)]
        # A rule that spans several settings names only their section, so each is tried in turn.
        culprits = (key for key in suspects if len(_problems(_without(chosen, [key]))) < len(problems))
        chosen = _without(chosen, list(islice(culprits, 1)) or suspects)
    return Settings.model_validate(_laid_over(Settings(), chosen)).distrustful()


def _problems(changes: Mapping[str, object]) -> list[ErrorDetails]:
    try:
        Settings.model_validate(_laid_over(Settings(), changes))
    except ValidationError as error:
        return error.errors()
    return []


def _without(changes: Mapping[str, object], keys: Sequence[str]) -> dict[str, object]:
    return {key: value for key, value in changes.items() if key not in keys}


def _laid_over(base: Settings, changes: Mapping[str, object]) -> dict[str, Any]:
    tree = base.model_dump()
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        (tree[section] if section else tree)[name] = value
    return tree


def check_keys(supplied: Mapping[str, object], origin: str = "") -> dict[str, object]:
    """Nested or dotted settings -> dotted ones, all of which exist. Their values are not yet checked."""
    tree = Settings().model_dump()
    known = [key for key, _ in _flatten(tree)]
    flat = {}
    for key, value in _flatten(supplied):
        if isinstance(tree.get(key), dict) and value is None:  # a heading may have every line under it commented out
            continue
        flat[key] = value
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1, cutoff=0.5)
            advice = f'Did you mean "{close[0]}"?' if close else "docs/settings.md lists them all."
            raise InputError(f'{origin}"{key}" is not a setting. {advice}')
    return flat


def parse_overrides(assignments: Sequence[str]) -> dict[str, object]:
    """Read `--set key=value`. A value stays text, for its setting to convert, unless it is `null`, a `[list]` or
    in double quotes.
    """
    overrides: dict[str, object] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f'--set {assignment}: write it as key=value, such as "repair.method=ensemble".')
        structured = value in _NULLS or (len(value) > 1 and value[0] + value[-1] in ("[]", '""'))
        overrides[key] = parse_yaml(value, f"--set {key}") if structured else value
    return overrides


_NULLS = ("", "null", "~")


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text, since YAML would read a column called `no` as False and `010` as 8."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in _NULLS else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    """About how many characters it takes with every alias written out. `sizes` keeps those of the nodes seen."""
    if id(node) not in sizes:
        if isinstance(node, yaml.ScalarNode):
            sizes[id(node)] = max(1, len(node.value))
        else:
            parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[id(node)] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(node)]


def parse_yaml(source: str | bytes, origin: str) -> object:
    try:
        loader = _TextLoader(source)
        if (root := loader.get_single_node()) is None:
            return None
        if _expanded_size(root, {}) > len(source) + _MOST_FROM_ALIASES:
            raise InputError(f"{origin} repeats too much through its aliases. Write the values out.")
        return loader.construct_document(root)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def read_config(path: str | Path) -> dict[str, object]:
    file = Location.of(path)
    if not file.is_file():
        raise InputError(f"The config file {file} does not exist.")
    if file.info().size > MAX_CONFIG_BYTES:
        raise InputError(f"{file} is over {MAX_CONFIG_BYTES:,} bytes, too large for a config file.")
    content = file.read()
    tree = parse_yaml(content, str(file)) or {}
    if not isinstance(tree, dict):
        raise InputError(f'{file} must hold settings as "key: value" lines.')
    return stamped(check_keys(tree, f"{file}: "), content)


def _flatten(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"Setting{' ' * bool(key)}{key}: {problem['msg'].removeprefix('Value error, ')}."
    if problem["type"] == "string_pattern_mismatch" and key.endswith(".endpoint"):
        return f"Setting {key}: give an http:// or https:// address, with no user name or password in it."
    supplied = f'"{problem["input"]}"' if isinstance(problem["input"], str | int | float) else "that"
    return f"Setting {key} cannot be {supplied}. {problem['msg']}."
