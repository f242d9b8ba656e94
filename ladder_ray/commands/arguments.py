"""The arguments that several commands take: places, data and the progress display."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.report.progress import TerminalProgress
from ladder_ray.run.folders import OwnFolder

if TYPE_CHECKING:
    import pandas as pd
    from torch.utils.data import Dataset

DataArgument: TypeAlias = "str | Path | pd.DataFrame | Dataset[Any] | Mapping[str, Any] | Sized"
Place = str | Path
Overrides = Mapping[str, object] | None


@contextmanager
def data_source(
    data: DataArgument, out: OwnFolder, settings: Settings, progress: Progress
) -> Iterator[tuple[Location, Settings]]:
    """Data from Python is written into `out` first. Its paths are relative to the working directory."""
    if isinstance(data, str | os.PathLike):
        if not (source := Location.of(os.fspath(data))).exists():
            raise InputError(f"The data {source} does not exist.")
        yield source, settings
        return
    from ladder_ray.data.objects import tables_of
    from ladder_ray.run.in_memory import stored_data

    rooted = settings.data.model_copy(update={"root": settings.data.root or str(Path.cwd())})
    with stored_data(tables_of(data), out, progress) as source:
        yield source, settings.model_copy(update={"data": rooted})


def locations(*arguments: object) -> tuple[Location, ...]:
    """The locations of those arguments that may name a file or a folder."""
    return tuple(Location.of(os.fspath(one)) for one in arguments if isinstance(one, str | os.PathLike))


def progress_for(shown: bool) -> Progress:
    return TerminalProgress() if shown else Progress()
