"""`ladder export`: the repaired model, in the classifier's own form or as ONNX."""

from ladder_ray.commands.arguments import Overrides, Place
from ladder_ray.commands.run import Run, model_code, open_run
from ladder_ray.core.location import Location
from ladder_ray.run.command_results import Exported


def export(run: Place | Run, *, out: Place, config: Place | None = None, settings: Overrides = None) -> Exported:
    """Write the repaired model in the form that the classifier came in."""
    folder, chosen = open_run(run, config, settings)
    from ladder_ray.run.export import write_export

    return write_export(folder, Location.of(out), chosen, model_code(run, chosen))
