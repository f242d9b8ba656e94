"""`ladder submit`: a command line, rewritten so that it means on the cluster what it means here."""

import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.core.config import check_keys, parse_overrides, read_config
from ladder_ray.core.errors import InputError, printable

COMMANDS = (
    *("audit", "check", "compare", "copies", "demo", "errors", "evaluate", "export", "find", "keep", "labels"),
    *("predict", "probe", "repair", "stress", "train", "train-encoder", "watch"),
)
FLAGS = ("--details", "--help", "--json", "--like", "--train")  # any other option takes a value, as does find's --like
_PLACES = ("--labels", "--markdown", "--out", "--truth")
_TAKE_A_MODEL = ("audit", "train", "train-encoder")  # for the others, --model says "original" or "repaired"
_ZERO_SHOT = re.compile("^zero-shot:(open_clip:)?")
_MAY_BE_PLACES = (
    *("corpus.file", "data.corrections", "data.root", "model.checkpoint", "slices.file"),
    *("edits.segmenter", "encoder.model", "llm.model", "surrogates", "train_encoder.text_model", "vlm.model"),
)


def submit(
    command: Sequence[Place],
    *,
    address: str,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> int:
    """Run a command such as `["audit", data, ...]` as a Ray job, print its log, and return its exit status."""
    words = portable(list(map(str, command)), settings or {}, config)
    from ladder_ray.engine.jobs import Jobs  # it imports Ray, which a mistake in the command need not wait for

    jobs = Jobs(address)
    # On a cluster of this machine, or one that shares its disk, Ray may have been started without `ladder` on its PATH.
    job_id = jobs.submit(f'PATH="$PATH":{shlex.quote(sysconfig.get_path("scripts"))} ladder {shlex.join(words)}')
    progress_for(progress).say(f"Submitted. To stop it: ray job stop --address {shlex.quote(jobs.address)} {job_id}")
    return jobs.follow(job_id, lambda line: print(printable(line), flush=True))


def portable(arguments: Sequence[str], settings: Mapping[str, object], config: str | Path | None = None) -> list[str]:
    """Paths are made absolute, and config files, which the cluster cannot see, become `--set` options.

    `settings` and `config` are those given to `submit`. Each gives way to the command's own, and a file to any setting.
    """
    if not arguments or arguments[0] not in COMMANDS:
        raise InputError(f"Give the command to run after --, starting with one of {', '.join(COMMANDS)}.")
    name, merged, assignments = arguments[0], read_config(config) if config else {}, []
    options, positional = [], []
    for option, value in _options(name, arguments[1:]):
        if value is None:
            options.append(option)
        elif option == "--config":
            merged |= read_config(value)
        elif option == "--set":
            assignments.append(value)
        elif option:
            options.append(f"{option}={_value(name, option, value)}")
        else:
            positional.append(value)
    merged |= check_keys(settings) | check_keys(parse_overrides(assignments))
    options += [f"--set={key}={_written(value, key in _MAY_BE_PLACES)}" for key, value in merged.items()]
    return [name, *options, "--", *_arguments(name, positional, are_examples="--like" in options)]


def _options(command: str, arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each option with its value. A flag has None, and an argument that is no option has an empty name."""
    rest = iter(arguments)
    for argument in rest:
        option, equals, value = argument.partition("=")
        if argument == "--":
            yield from (("", later) for later in rest)
        elif not argument.startswith("--"):
            yield "", argument
        elif equals:
            yield option, value
        else:
            yield option, None if option in FLAGS and (command, option) != ("find", "--like") else next(rest, None)


def _arguments(command: str, arguments: Sequence[str], *, are_examples: bool) -> list[str]:
    """After their run, `probe` and `keep` take words or ids, or with --like images, which may be files."""
    if command not in ("probe", "keep"):
        return list(map(_absolute, arguments))
    return [*map(_absolute, arguments[:1]), *(map(_if_here, arguments[1:]) if are_examples else arguments[1:])]


def _value(command: str, option: str, value: str) -> str:
    if option == "--model" and command in _TAKE_A_MODEL:
        return _model(value)
    if option == "--column" and ":" in value:
        table, _, name = value.rpartition(":")
        return f"{_if_here(table)}:{name}"
    return _absolute(value) if option in _PLACES else value


def _absolute(place: str) -> str:
    return place if "://" in place else str(Path(place).expanduser().absolute())


def _model(name: str) -> str:
    place = _ZERO_SHOT.sub("", name)
    return name.removesuffix(place) + _if_here(place)


def _if_here(name: str) -> str:
    """Otherwise it is a name on the hub, or a place that only the cluster has."""
    return _absolute(name) if name and Path(name).expanduser().exists() else name


def _written(value: object, may_be_place: bool) -> str:
    """As `parse_overrides` reads it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(_written(one, may_be_place) for one in value)}]"
    text = _if_here(str(value)) if may_be_place else str(value)
    return "null" if value is None else yaml.dump(text, default_style='"', width=sys.maxsize).strip()
