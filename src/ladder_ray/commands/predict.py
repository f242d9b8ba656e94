"""`ladder predict`: classify new images with a repaired model."""

import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, model_code, run_folder
from ladder_ray.core.config import load_settings
from ladder_ray.core.location import Location


def predict(
    bundle: Place | Run,
    images: Place,
    *,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Classify an image, or all those under a folder. `out` is a .csv or .parquet file to write as well."""
    chosen, file = load_settings(config, settings), None if out is None else Location.of(out)
    from ladder_ray.engine.batch_prediction import predict_all
    from ladder_ray.store.bundle import read_bundle

    opened = read_bundle(run_folder(bundle).root, model_code(bundle, chosen))
    return predict_all(opened, Location.of(images), file, chosen, progress_for(progress))
