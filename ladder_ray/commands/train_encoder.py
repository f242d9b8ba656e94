"""`ladder train-encoder`: teach an image-text encoder the user's own field, from images and their reports."""

from ladder_ray.commands.arguments import DataArgument, Overrides, Place, data_source, locations, progress_for
from ladder_ray.core.config import load_settings
from ladder_ray.core.location import Location
from ladder_ray.data.reading import Data
from ladder_ray.run.command_results import TrainedEncoder
from ladder_ray.run.encoders import EncoderFolder
from ladder_ray.run.unpack import copies_removed, unzipped


def train_encoder(
    data: DataArgument,
    *,
    model: Place,
    out: Place,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> TrainedEncoder:
    """Train the encoder `model` on the train rows of `data` and their reports. The result is true if it is better."""
    chosen, shown = load_settings(config, settings), progress_for(progress)
    folder = EncoderFolder(Location.of(out), locations(data, model))
    folder.check()
    with copies_removed(folder, shown), data_source(data, folder, chosen, shown) as (source, chosen):
        inside = unzipped(source, folder, chosen.data.encoding, shown)
        with shown.stage("list", "Reading the reports"):
            listed = Data(source, chosen.data, train=True, unzipped=inside, repeats=True)
            paired = listed.paired(chosen.corpus.column, chosen.corpus.reports)
        with shown.stage("start", "Loading libraries"):
            from ladder_ray.engine import encoder_training
        return encoder_training.train_encoder(listed, paired, str(model), folder, chosen, shown)
