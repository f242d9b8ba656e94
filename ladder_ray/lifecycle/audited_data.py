"""The data of a finished run, listed again, for the commands that look beyond the images that the run holds."""

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.engine.train_split import with_files
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.run.unpack import unzipped


def audited_data(run: FinishedRun, settings: Settings) -> tuple[Data, Table]:
    """With every image of it. A run may be someone else's and name any place, so that must hold the run's images."""
    place, runtime = Location.of(run.folder.resolve(run.findings.data)), run.runtime
    if not run.has_images:
        raise InputError(f"{run.folder.root} was audited from features alone, so it has no images.")
    if not place.exists():
        raise InputError(f"The data that was audited, {place}, is no longer there. Audit it again from its new place.")
    inside = unzipped(place, runtime.out, settings.data.encoding, runtime.progress)
    with runtime.progress.stage("list", "Listing the data"):
        data = Data(place, settings.data, train=True, unzipped=inside)
        table = data.every_image()
    table = with_files(runtime, table, run.table.decoding)
    if run.table.fingerprints.isin(table.fingerprints[:]).mean() < 1 / 2:
        raise InputError(f"{place} no longer holds the images that were audited. Audit it again.")
    return data, table
