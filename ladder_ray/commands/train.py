"""`ladder train`: fine-tune a classifier, to audit it or to use it as a surrogate."""

from ladder_ray.commands.arguments import DataArgument, Overrides, Place, data_source, locations, progress_for
from ladder_ray.core.config import load_settings
from ladder_ray.core.location import Location
from ladder_ray.run.command_results import Trained


def train(
    data: DataArgument,
    *,
    model: Place,
    out: Place,
    method: str | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Trained:
    """Fine-tune the timm model `model` on the train rows of `data`, into a folder that `audit` reads."""
    named = {} if method is None else {"train.method": method}
    chosen, shown = load_settings(config, {**(settings or {}), **named}), progress_for(progress)
    with shown.stage("start", "Loading libraries"):
        from ladder_ray.engine.fine_tune import fine_tune
        from ladder_ray.run.models import ModelFolder
        from ladder_ray.run.unpack import copies_removed
    folder = ModelFolder(Location.of(out), locations(data, model))
    folder.check()
    with copies_removed(folder, shown), data_source(data, folder, chosen, shown) as (source, chosen):
        return fine_tune(source, str(model), folder, chosen, shown)
