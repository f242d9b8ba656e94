"""What the page is told when it opens: the verdict, the causes, and what there is to filter by."""

from collections.abc import Iterator

from ladder_ray.core.errors import InputError
from ladder_ray.report.account import account, kept_account
from ladder_ray.report.advice import advice
from ladder_ray.report.commands import placed
from ladder_ray.report.formatting import only_class, weak_images
from ladder_ray.report.verdict import Verdict, verdict
from ladder_ray.run.command_results import Compared, Comparison
from ladder_ray.run.findings import Cause, Change, Kept, Record, Skipped, Tally, Unexplained
from ladder_ray.viewer.catalogue import Column
from ladder_ray.viewer.workspace import OpenOutput, Workspace


class CauseCard(Record):
    cause: Cause
    advice: str
    account: str
    weak_name: str
    only_class: str | None


class KeptCard(Record):
    kept: Kept
    account: str


class Difference(Record):
    key: str  # of its set of images
    compared: Compared
    worse: bool  # not always `b < a`, since runs with other mixes of classes are compared within classes
    output: str | None


class Overview(Record):
    name: str
    stamp: str  # changes when the run does
    outputs: tuple[str, ...]
    output: str | None
    verdict: Verdict
    unexplained: tuple[Unexplained, ...]
    warnings: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    val: Tally
    test: Change | None
    repair: str
    causes: tuple[CauseCard, ...]
    kept: tuple[KeptCard, ...]
    classes: tuple[str, ...]
    columns: tuple[Column, ...]
    sets: dict[str, str]
    suspected: tuple[str, ...]  # the sets that are not confirmed
    no_pictures: str | None  # why, if there are none
    no_phrases: str | None
    takes_examples: bool
    comparison: Comparison | None
    differences: tuple[Difference, ...]  # of every output: the regressions, and then the gains


def overview(opened: OpenOutput) -> Overview:
    workspace, findings, catalogue = opened.workspace, opened.findings, opened.catalogue
    place = str(workspace.run.root)
    comparison = workspace.compared.comparison if workspace.compared else None
    return Overview(
        name=workspace.run.root.name,
        stamp=workspace.stamp,
        outputs=tuple(one.name for one in workspace.findings.outputs),
        output=opened.name,
        verdict=verdict(findings, place),
        unexplained=findings.unexplained,
        warnings=[placed(warning, place) for warning in findings.warnings],
        skipped=findings.skipped,
        val=findings.val,
        test=findings.repair.test.overall if findings.repair.test else None,
        repair=findings.repair.method,
        causes=tuple(
            CauseCard(
                cause=one,
                advice=placed(advice(one, findings), place),
                account=account(one, findings),
                weak_name=weak_images(one, findings),
                only_class=only_class(one, findings),
            )
            for one in findings.causes
        ),
        kept=tuple(KeptCard(kept=one, account=kept_account(one)) for one in findings.kept),
        classes=catalogue.classes,
        columns=catalogue.columns,
        sets=catalogue.sets,
        suspected=tuple(f"slice:{one.id}" for one in findings.with_status("suspected")),
        no_pictures=opened.why_no_pictures(),
        no_phrases=_why_no_phrases(opened),
        takes_examples=bool(findings.models.encoder and findings.models.classifier),
        comparison=comparison,
        differences=tuple(_differences(workspace)),
    )


def _differences(workspace: Workspace) -> Iterator[Difference]:
    if workspace.compared:
        comparison = workspace.compared.comparison
        owners = {key: output for output, own in workspace.compared.earlier.items() for key in own.sets}
        for at, one in enumerate((*comparison.regressions, *comparison.gains)):
            key, worse = f"differs:{at}", at < len(comparison.regressions)
            yield Difference(key=key, compared=one, worse=worse, output=owners[key])


def _why_no_phrases(opened: OpenOutput) -> str | None:
    try:
        opened.workspace.commands.checked_phrase("a photo")
    except InputError as error:
        return str(error)
    return None
