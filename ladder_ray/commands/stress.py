"""`ladder stress`: each class's accuracy as each dial is turned."""

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, audited_backbone, finished_run, model_code, one_output, open_run
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.run.command_results import Stress
from ladder_ray.run.out_files import check_out, write_out

_PAGE = (".html",)


def stress(
    run: Place | Run,
    *,
    out: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Stress:
    """Turn the white balance, the exposure, the blur and seven more dials on val images, and measure the classifier.

    `out` is an .html page to write, with a plot for each dial.
    """
    folder, chosen = open_run(run, config, settings)
    (output, findings), shown = one_output(folder.read_findings(), chosen), progress_for(progress)
    if not findings.models.classifier:
        raise InputError(f"{folder.root} was audited from features, so it has no images to edit.")
    if out is not None:
        check_out(Location.of(out), (), _PAGE)
    from ladder_ray.lifecycle.stress import turn_dials
    from ladder_ray.report.stress import as_page
    from ladder_ray.run.bundle import read_bundle

    with finished_run(folder, chosen, shown, output) as opened, shown.stage("stress", "Turning the dials"):
        backbone = audited_backbone(run, opened, read_bundle(folder.root, model_code(run, chosen)), chosen)
        found, pictures = turn_dials(opened, backbone, chosen.stress.images)
    if out is not None:
        write_out(as_page(found, pictures).encode(), Location.of(out), (), _PAGE)
    return found
