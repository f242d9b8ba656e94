"""Models on the Hugging Face hub, or in a folder of its layout: which commit a name stands for, and its files.

A name is a folder on a disk or in a store, `owner/name`, or `owner/name@revision`.
"""

import filecmp
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.models.stored import folder_of

CONFIG = "config.json"
_COMMIT = re.compile("[0-9a-f]{40}")
_SECONDS_TO_ANSWER = 10


def quiet_transformers() -> Any:
    """Imported late because it takes seconds, and without its progress bars over ours."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_pretrained(kind: Any, model: str, **options: object) -> Any:
    """Load with one of transformers' classes, at the model's commit. A repository's own code is never run."""
    place, commit = resolved(model)
    return kind.from_pretrained(place, revision=commit, trust_remote_code=False, **options)


def pinned(model: str, config: str = CONFIG) -> str:
    """`owner/name@commit`, which means the same weights on every node. A folder stays as it is."""
    return model if folder_of(model) else f"{model.partition('@')[0]}@{_commit(model, config)[0]}"


def hub_name(model: str) -> str | None:
    """`owner/name` with any revision, if a model's name is one on the hub, with or without timm's prefix."""
    name = model.removeprefix("hf-hub:").removeprefix("hf_hub:")
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+(@.+)?", name) and not Path(name).exists() else None


def at_commit(model: str, config: str = CONFIG) -> str:
    """A hub name with its commit, so that a later command loads the same weights. Any other name stays as it is."""
    name = hub_name(model)
    return model.removesuffix(name) + pinned(name, config) if name else model


def repository_of(model: str) -> str | None:
    """`owner/name`, if the name is one that `pinned` gave for the hub."""
    repository, _, commit = model.partition("@")
    return repository if _COMMIT.fullmatch(commit) and not Path(model).exists() else None


def resolved(model: str, config: str = CONFIG) -> tuple[str, str | None]:
    """The repository and commit to give a library. Without a connection, it is given the cached folder instead."""
    if folder := folder_of(model):
        return str(folder), None
    commit, cached = _commit(model, config)
    return (str(cached), None) if cached else (model.partition("@")[0], commit)


def model_file(model: str, name: str, config: str = CONFIG) -> Path:
    place, commit = resolved(model, config)
    return Path(huggingface_hub.hf_hub_download(place, name, revision=commit)) if commit else Path(place, name)


def has_file(model: str, name: str) -> bool:
    try:
        return model_file(model, name, name).is_file()
    except errors.EntryNotFoundError:
        return False
    except errors.HfHubHTTPError as error:  # a mirror may not say what it did not find
        if error.response.status_code != 404 or isinstance(error, errors.RepositoryNotFoundError):
            raise
        return False


def optional_file(model: str, name: str) -> Location | None:
    """A file beside a model's weights, if it has one. A name of any other kind, such as an architecture, has none."""
    if repository := hub_name(model):
        with load_errors(f"The {name} of {model} cannot be fetched"):
            return Location.of(model_file(repository, name, name)) if has_file(repository, name) else None
    return file if (file := Location.of(model) / name).is_file() else None


def revision(model: str, config: str = CONFIG) -> tuple[object, ...]:
    """Changes when the weights do, and is known without loading them. A folder's copy has the same one."""
    if folder := folder_of(model):
        files = (file for file in _files(str(folder)) if not file.name.startswith(".") and file.suffix != ".md")
        return tuple((file.name, content_hash(file)) for file in files)
    return tuple(pinned(model, config).split("@"))


def revision_by_times(folder: str) -> tuple[object, ...]:
    """By which releases up to 0.3.0 knew a folder. Their runs hold it, but it must key no cache."""
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in _files(folder))


def content_hash(file: Path) -> str:
    """A process reads a file once while it is unchanged. Unlike the time of modification, ctime cannot be set."""
    status = file.stat()
    return _hashed(file.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _hashed(file: Path, _status: tuple[int, ...]) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _files(folder: str) -> list[Path]:
    return sorted(file for file in Path(folder).iterdir() if file.is_file())


@contextmanager
def load_errors(summary: str) -> Iterator[None]:
    """Turn a failure to load a model into an `InputError` that gives `summary` and then the reason."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library, torch, safetensors and the hub raise their own kinds
        raise InputError(f"{summary}: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    """Why a model did not load. The hub's own first line is only a status, and libraries wrap it in their own."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, errors.GatedRepoError):
            return "it is gated. Accept its terms on its hub page, then run `hf auth login` or set HF_TOKEN."
        if isinstance(cause, errors.RepositoryNotFoundError):
            return "the hub has no model of that name. Check its spelling or, if it is private, set HF_TOKEN."
        if isinstance(cause, errors.RevisionNotFoundError):
            return "the hub has the model, but no such branch, tag or commit."
        if isinstance(cause, errors.HfHubHTTPError):
            return f"the hub answered {cause.response.status_code}: {cause.server_message or first_line(cause)}"
        if isinstance(cause, errors.OfflineModeIsEnabled):
            return "it is not in this machine's cache, and HF_HUB_OFFLINE forbids a download."
        cause = cause.__cause__ or cause.__context__
    if "trust_remote_code" in str(error):
        return "it needs code from its repository, which Ladder does not run."
    return first_line(error)


def _commit(model: str, config: str) -> tuple[str, Path | None]:
    """The commit and, if the hub cannot be reached, its folder in the cache."""
    repository, _, wanted = model.partition("@")
    storage = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    commit, reachable = _ask_hub(repository, wanted or "main", storage, constants.HF_HUB_OFFLINE)
    if commit:
        return commit, None
    if not reachable and (cached := _cached_snapshot(storage, wanted or "main")):
        return cached.name, cached
    # Some mirrors serve files alone. For any other failure, this raises the hub's reason.
    return Path(huggingface_hub.hf_hub_download(repository, config, revision=wanted or None)).parent.name, None


@cache
def _ask_hub(repository: str, wanted: str, storage: Path, offline: bool) -> tuple[str | None, bool]:
    """The commit, if the hub gives it, and whether the hub answered. It is asked once, so a push changes no audit."""
    if offline:
        return None, False
    try:
        commit = huggingface_hub.model_info(repository, revision=wanted, timeout=_SECONDS_TO_ANSWER).sha
    except errors.HfHubHTTPError as error:
        return None, error.response.status_code < 500 and error.response.status_code != 429
    except Exception:  # the hub's HTTP client has changed between its releases, and its errors with it
        return None, False
    if _COMMIT.fullmatch(wanted):
        return wanted, True
    with suppress(OSError):  # a download by commit leaves no record of the branch, which an offline run needs
        Location.of(storage / "refs" / wanted).write(str(commit).encode())
    return commit, True


def _cached_snapshot(storage: Path, wanted: str) -> Path | None:
    """The fullest snapshot that holds every file of the wanted one, unchanged.

    A mirror may give two commits for one branch, which leaves the branch pointing at a snapshot of a single file.
    """
    ref, is_commit = storage / "refs" / wanted, _COMMIT.fullmatch(wanted)
    if not (ref.is_file() or is_commit):
        return None
    named = storage / "snapshots" / (wanted if is_commit else ref.read_text().strip())
    files = {one: {file.name for file in one.iterdir() if file.is_file()} for one in storage.glob("snapshots/*/")}
    if is_commit:
        return named if named in files else None
    own = files.get(named, set())
    fuller = [one for one in files if own < files[one] and all(filecmp.cmp(named / name, one / name) for name in own)]
    alike = [one for one in files if one == named or one in fuller]
    return max(alike, key=lambda one: (len(files[one]), one.stat().st_mtime), default=None)
