"""An audit's data, listed and checked before PyTorch is imported, so that a refusal is quick."""

from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.data.reading import Data


def open_data(place: Location, settings: Settings, *, images: bool) -> Data:
    data = Data(place, settings.data, images=images, train=settings.repair.changes_backbone)
    _ = data.audited_files
    return data
