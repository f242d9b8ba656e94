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

_COMMANDS = (
    *("audit", "repair", "train", "train-encoder", "evaluate", "predict", "demo", "probe", "check", "errors", "export"),
)
_FLAGS = ("--json", "--help")  # every other option takes a value
_PLACES = ("", "--out", "--truth")  # the first is any argument that is no option
_ZERO_SHOT = re.compile("^zero-shot:(open_clip:)?")
_MAY_BE_PLACES = (
    "corpus.file",
    "data.root",
    "model.checkpoint",
    "encoder.model",
    "llm.model",
    "vlm.model",
    "surrogates",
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
    if not arguments or arguments[0] not in _COMMANDS:
        raise InputError(f"Give the command to run after --, starting with one of {', '.join(_COMMANDS)}.")
    command, merged, assignments = [arguments[0]], read_config(config) if config else {}, []
    for option, value in _options(arguments[1:]):
        if value is None:
            command.append(option)
        elif option == "--config":
            merged |= read_config(value)
        elif option == "--set":
            assignments.append(value)
        else:
            is_phrase = command[0] == "probe" and not option and any(one[:2] != "--" for one in command[1:])
            place = _model(value) if option == "--model" and command[0] != "check" else value
            place = _absolute(value) if option in _PLACES and not is_phrase else place
            command.append(f"{option}={place}" if option else place)
    merged |= check_keys(settings) | check_keys(parse_overrides(assignments))
    return [*command, *(f"--set={key}={_written(value, key in _MAY_BE_PLACES)}" for key, value in merged.items())]


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    rest = iter(arguments)
    for argument in rest:
        option, equals, value = argument.partition("=")
        if not argument.startswith("--"):
            yield "", argument
        else:
            yield option, value if equals else None if option in _FLAGS else next(rest, None)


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
