"""`ladder compare`: where a second model is worse, or better, than a first."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, chosen_outputs, named_slices, open_run
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.data.cells import class_key
from ladder_ray.run.command_results import Comparison
from ladder_ray.run.findings import Skipped
from ladder_ray.run.out_files import check_out, write_out

if TYPE_CHECKING:
    from ladder_ray.lifecycle.comparison import Differences

_PAGE, _MARKDOWN = (".html",), (".md",)
_LIGHT_IMAGES, _FULL_IMAGES = 3_000, 60_000  # that the encoder is run on: three times an audit's sample


def compare(
    a: Place | Run,
    b: Place | Run,
    *,
    out: Place | None = None,
    markdown: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Comparison:
    """Compare the classifiers of two runs. The result is true if all was compared and `b` is nowhere worse.

    `out` is an .html page to write, with pictures, and `markdown` an .md file for a pull request.
    """
    files = {kind: Location.of(file) for kind, file in ((_PAGE, out), (_MARKDOWN, markdown)) if file is not None}
    for kind, file in files.items():
        check_out(file, (), kind)
    found = differences(a, b, config, settings, progress_for(progress))
    from ladder_ray.report.comparison import as_markdown, as_page
    from ladder_ray.report.notebook import framed

    def page() -> str:
        return as_page(found.comparison, found.pictures())

    for kind, file in files.items():
        text = page() if kind == _PAGE else as_markdown(found.comparison)
        write_out(text.encode(), file, (), kind)
    return found.comparison.shown_as(lambda: framed(page()))


def differences(
    a: Place | Run, b: Place | Run, config: Place | None, settings: Overrides, shown: Progress
) -> "Differences":
    (first, earlier), (second, chosen) = open_run(a, config, settings), open_run(b, config, settings)
    before, after = chosen_outputs(first.read_findings(), earlier), chosen_outputs(second.read_findings(), chosen)
    spelt = {name and class_key(name): name for name in before}
    if not (outputs := {name: spelt[key] for name in after if (key := name and class_key(name)) in spelt}):
        names = [some([name or "a single one" for name in own]) for own in (before, after)]
        raise InputError(f"The runs have no output in common. {first.root} has {names[0]}, and the other {names[1]}.")
    more = named_slices(config, settings) or ()
    with shown.stage("start", "Loading libraries"):
        from ladder_ray.engine.runtime import Runtime
        from ladder_ray.lifecycle import comparison
        from ladder_ray.lifecycle.comparison.pairing import Pairing
        from ladder_ray.lifecycle.finished_run import FinishedRun, encoder_of

    seeing = chosen if chosen.encoder.model else earlier
    runtime, encoder = Runtime.beside(second, chosen, shown), encoder_of(seeing, shown)
    earlier_runtime = Runtime.beside(first, chosen, shown, runtime.cluster)
    with runtime.cluster:
        pairings = [
            Pairing.of(
                FinishedRun.open(first, old_name, before[old_name], earlier_runtime, encoder),
                FinishedRun.open(second, name, after[name], runtime, encoder),
            )
            for name, old_name in outputs.items()
        ]
        listed = [*more, *(one for run in reversed(pairings[0].runs) for one in run.state.kept)]
        kept = [one for at, one in enumerate(listed) if not any(map(one.is_same, listed[:at]))]
        most = 3 * seeing.encoder.sample if seeing.encoder.sample else None
        most = most or (_LIGHT_IMAGES if seeing.effort == "light" else _FULL_IMAGES)
        found = comparison.compare(pairings, kept, most, chosen.confirm.false_discovery_rate)
    lone = [
        *(name for name in before if name not in outputs.values()),
        *(name for name in after if name not in outputs),
    ]
    gaps = [Skipped(what=f"The output {name}", why="Only one of the runs has it.") for name in lone]
    lists = {"skipped": (*gaps, *found.comparison.skipped), "undecided": (*gaps, *found.comparison.undecided)}
    return replace(found, comparison=found.comparison.model_copy(update=lists))
