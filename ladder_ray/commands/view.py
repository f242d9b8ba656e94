"""`ladder view`: explore a run, or two side by side, in the browser."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.compare import differences
from ladder_ray.commands.probe import Hunch, checked_phrase, probe_run, require_reading, trying
from ladder_ray.commands.run import Run, audited_backbone, finished_run, model_code, open_run
from ladder_ray.core.devices import keeping_to
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import Settings
from ladder_ray.data.cells import class_key
from ladder_ray.run.command_results import Probe
from ladder_ray.run.kept import KeptSlice
from ladder_ray.web.access import Access
from ladder_ray.web.server import Server, bind

if TYPE_CHECKING:
    from ladder_ray.engine.encoder import LazyEncoder
    from ladder_ray.lifecycle.comparison import Differences
    from ladder_ray.lifecycle.finished_run import FinishedRun
    from ladder_ray.models.running import ImageModel
    from ladder_ray.viewer.inspector import Commands
    from ladder_ray.viewer.workspace import Compared


def view(
    run: Place | Run,
    other: Place | Run | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8600,
    no_auth: bool = False,
    review: Place | None = None,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Server:
    """Serve a page for exploring a run, and return once it answers. With `other`, show that, compared with `run`.

    Open the server's `link`, which is printed unless `progress` is false. It holds a token that is new at each start.
    What is saved there goes into the folder `review`, which is by default `review/` in the run that is shown.
    """
    shown, told, access = run if other is None else other, progress_for(progress), Access.from_environment(no_auth)
    folder, chosen = open_run(shown, config, settings)
    from ladder_ray.run.review import ReviewFolder
    from ladder_ray.viewer.app import viewer
    from ladder_ray.viewer.workspace import Workspace
    from ladder_ray.web.listener import listening

    findings = folder.read_findings()
    saved = ReviewFolder(folder.root / "review" if review is None else Location.of(review), chosen, findings)
    with ExitStack() as running:
        bound = running.enter_context(bind(host, port, access))
        compared = None if other is None else _compared(differences(run, other, config, settings, told))
        with told.stage("view", "Opening the run"):
            workspace = Workspace(folder, findings, saved, _commands(shown, config, settings), compared)
            workspace.output(None)
            token = None if no_auth or access.token_hash else secrets.token_urlsafe(32)
            running.enter_context(listening(viewer(workspace, access.for_page(host, token)), bound))
        server = Server(bound, running.pop_all(), token)
    if progress:
        print(f"Open {server.link} in your browser.", flush=True)
    return server


def _commands(run: Place | Run, config: Place | None, settings: Overrides) -> Commands:
    from ladder_ray.viewer.inspector import Commands

    folder, chosen = open_run(run, config, settings)
    findings = folder.read_findings()

    def unchanged() -> None:
        if folder.read_findings() != findings:
            raise InputError(f"{folder.root} has been rewritten since the viewer opened it. Start the viewer again.")

    @cache
    def encoder() -> LazyEncoder | None:
        """One for every sort, probe and output, since each that loads takes most of a gigabyte."""
        from ladder_ray.lifecycle.finished_run import encoder_of

        return encoder_of(chosen, Progress())

    @contextmanager
    def working_on(output: str | None) -> Iterator[FinishedRun]:
        unchanged()
        folder.make_private()  # an earlier release left it open, and embeddings may now be written there
        with finished_run(folder, chosen, Progress(), output) as finished:
            yield replace(finished, encoder=encoder()) if finished.encoder else finished

    def opened(output: str | None) -> FinishedRun:
        with working_on(output) as finished:
            return finished

    def network(finished: FinishedRun) -> ImageModel:
        from ladder_ray.run.bundle import read_bundle

        with keeping_to(chosen.ray.gpus):
            bundle = read_bundle(folder.root, model_code(run, chosen))
            return audited_backbone(run, finished, bundle, chosen).build()

    def readable(phrase: str) -> str:
        require_reading(folder, findings, chosen)
        return checked_phrase(phrase)

    def for_output(output: str | None) -> Settings:
        unchanged()
        return (
            chosen.model_copy(update={"model": chosen.model.model_copy(update={"output": output})})
            if output
            else chosen
        )

    def probed(output: str | None, phrase: str) -> Probe:
        return probe_run(folder, for_output(output), Hunch(phrase), Progress(), encoder())

    def probed_like(output: str | None, ids: Sequence[str]) -> Probe:
        return probe_run(folder, for_output(output), Hunch(like=ids), Progress(), encoder())

    def kept_like(output: str | None, ids: Sequence[str]) -> KeptSlice:
        from ladder_ray.lifecycle.definitions import of_hunch

        with trying(folder, for_output(output), Hunch(like=ids), Progress(), encoder()) as (finished, tested):
            return of_hunch(finished, tested)[0]

    def kept(output: str | None, key: str) -> KeptSlice:
        from ladder_ray.lifecycle.definitions import defined

        with working_on(output) as finished:
            return defined(finished, key)

    return Commands(unchanged, opened, network, readable, probed, kept, probed_like, kept_like)


def _compared(found: Differences) -> Compared:
    from ladder_ray.viewer.catalogue import Earlier
    from ladder_ray.viewer.workspace import Compared

    records, by_output = (*found.comparison.regressions, *found.comparison.gains), {}
    for pairing in found.pairings:
        (first, second), (rows, own) = pairing.runs, pairing.rows
        answers, spelt = np.full(len(second.table), None), {class_key(name): name for name in second.classes}
        if pairing.paired:
            names = {name: spelt.get(class_key(name), name) for name in first.classes}
            answers[own] = first.predictions.original.map(names).to_numpy()[rows]
        sets = {
            f"differs:{at}": (record.name, (members := own[one.part.members])[members >= 0])
            for at, (record, one) in enumerate(zip(records, found.changed, strict=True))
            if one.pairing is pairing
        }
        by_output[second.task.name] = Earlier(answers, sets)
    return Compared(found.comparison, by_output)
