"""Stage: list the data and check it. This runs before PyTorch is imported, so that a refusal is quick."""

from collections.abc import Sequence

from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import ModelSettings, Settings
from ladder_ray.data.reading import Data
from ladder_ray.models.paths import plain_classes, refuse_wrong_path
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.unpack import unzipped


def list_data(
    place: Location,
    attempts: Sequence[Settings],
    run: RunFolder,
    progress: Progress,
    *,
    images: bool,
    folder: str | None = None,
) -> Data:
    """`folder` is the model, if that may be a local folder. Its class names are then checked against the labels."""
    settings, may_train = attempts[0], any(attempt.repair.changes_backbone for attempt in attempts)
    inside = unzipped(place, run, settings.data.encoding, progress)
    with progress.stage("list", "Listing the data"):
        data = Data(place, settings.data, images=images, train=may_train, unzipped=inside)
        _ = data.audited_files
        if folder:
            refuse_wrong_path(folder, settings, data.class_names)
        if folder and settings.model == ModelSettings() and (classes := plain_classes(folder)):
            _ = data.is_multi_label(classes) or data.audited(classes)
    return data
