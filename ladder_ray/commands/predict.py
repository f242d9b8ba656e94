"""`ladder predict`: classify new images with a repaired model."""

import pandas as pd

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, model_code, run_folder
from ladder_ray.core.config import load_settings
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings, Settings
from ladder_ray.run.runs import FINDINGS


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
    folder, audited = run_folder(bundle), DataSettings()
    if (folder.root / FINDINGS).is_file():  # a run knows how the user's tables are written, and a bare bundle does not
        audited = folder.last_findings().settings.data
    data = load_settings(config, settings, Settings(data=audited)).data
    from ladder_ray.data.later_tables import Conventions
    from ladder_ray.lifecycle.batch_prediction import predict_all
    from ladder_ray.run.bundle import read_bundle

    opened = read_bundle(folder.root, model_code(bundle, chosen))
    conventions, shown = Conventions(data, audited), progress_for(progress)
    return predict_all(opened, Location.of(images), file, conventions, chosen.ray, shown)
