"""`ladder watch`: unlabelled traffic against the audit."""

from typing import get_args

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, audited_backbone, finished_run, model_code, one_output, open_run
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.data.folders import list_images
from ladder_ray.run.command_results import Gated, Watch


def watch(
    run: Place | Run,
    images: Place,
    *,
    model: Gated = "original",
    labels: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Watch:
    """Say what has changed in the images under a folder, and what accuracy to expect on them.

    `labels` is a table of `id` and `label` for some of them, which must have been drawn at random.
    """
    folder, chosen = open_run(run, config, settings)
    (output, findings), shown = one_output(folder.read_findings(), chosen), progress_for(progress)
    if model not in get_args(Gated):
        raise InputError(f'The model to watch is "original" or "repaired", not "{model}".')
    files = list_images(Location.of(images), shown) if findings.models.classifier else None
    from ladder_ray.lifecycle.traffic import Monitor
    from ladder_ray.lifecycle.traffic_sample import Sampler
    from ladder_ray.run.bundle import read_bundle

    with finished_run(folder, chosen, shown, output, transient=True) as opened:
        bundle = read_bundle(folder.root, model_code(run, chosen))
        repaired = next(one.heads for one in bundle.tasks if one.classes == opened.classes)
        heads = {"original": opened.head, "repaired": repaired}
        sampler = Sampler(opened, chosen, None if labels is None else Location.of(labels), [*heads.values()])
        if files:
            backbone = bundle.backbone if model == "repaired" else audited_backbone(run, opened, bundle, chosen)
            assert backbone
            traffic = sampler.of_images(*files, backbone)
        else:
            assert bundle.precomputed
            traffic = sampler.of_table(Location.of(images), bundle.precomputed)
        with shown.stage("watch", "Comparing the traffic with the audit"):
            return Monitor(opened, heads[model], model, chosen).watch(traffic)
