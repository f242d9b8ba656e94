"""The `ladder` command. Exit status: 0 done, 1 a failure, 2 bad input, 3 a gate that was not passed.

Ctrl-C gives 130, and SIGTERM 143.
"""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, Literal

import typer

import ladder_ray
from ladder_ray.core.errors import InputError, LadderError, printable
from ladder_ray.engine.hardware import use_cores_in_job
from ladder_ray.engine.signals import exit_on_signals, until_signalled

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_BASELINES = (
    "erm, group-dro, cvar-dro, lff, jtt, lisa, dfr, mixup, irm, mmd, focal, cb-loss, ldam, crt or reweighted-crt"
)

Data = Annotated[str, typer.Argument(metavar="DATA", help="A table, or a folder of class folders or of shards.")]
Out = Annotated[str, typer.Option(metavar="RUN", help="A new folder for the run, or a run to carry on with.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The folder that an audit wrote.")]
BundleArgument = Annotated[str, typer.Argument(metavar="BUNDLE", help="A run, or its model folder.")]
OutFile = Annotated[str, typer.Option(metavar="FILE", help="A .csv or .parquet file to write.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Details = Annotated[bool, typer.Option("--details", help="Print the statistics too, and what was skipped.")]
Like = Annotated[bool, typer.Option("--like", help="The arguments are example images: files, or ids in the run.")]
OwnColumn = Annotated[str | None, typer.Option(metavar="TABLE:NAME", help="A measure of your own, by each image's id.")]
Host = Annotated[str, typer.Option(metavar="H", help="Beyond loopback, set $LADDER_SERVE_TOKEN.")]
Port = Annotated[int, typer.Option(metavar="P", help="0 takes any that is free.")]
NoAuth = Annotated[bool, typer.Option("--no-auth", help="Answer anyone, with no token.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="A YAML file of settings.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(version("ladder-ray"))
        raise typer.Exit


@app.callback()
def ladder(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find, name, prove and repair the slices where an image classifier fails."""


@app.command()
def demo(out: Out, details: Details = False, config: Config = None, assignments: Set = None) -> None:
    """Plant a shortcut in handwritten digits, and audit it."""
    _show(ladder_ray.demo(out=out, config=config, settings=_overrides(assignments)), details)


@app.command()
def audit(
    data: Data,
    out: Out,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="A timm or transformers folder or hub name, an ONNX file, torchvision:NAME, zero-shot:NAME or "
            "python:MODULE:NAME. None, if DATA holds features and logits.",
        ),
    ] = None,
    details: Details = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Find where a classifier fails, repair it, and write a report."""
    _show(ladder_ray.audit(data, model=model, out=out, config=config, settings=_overrides(assignments)), details)


@app.command()
def probe(
    run: RunArgument,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PHRASE | IMAGE...]", help='Such as "a photo taken at night" or, with --like, images.'),
    ] = None,
    like: Like = False,
    column: OwnColumn = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Test a hunch of your own on a finished run: a phrase, example images or a column."""
    from ladder_ray.report.terminal import print_probe

    if words and len(words) > 1 and not like:
        raise InputError("Put the phrase in quotes, or give --like before example images.")
    hunch: dict[str, Any] = {"like": words or []} if like else {"phrase": words[0] if words else None}
    found = ladder_ray.probe(run, **hunch, column=column, config=config, settings=_overrides(assignments))
    _print(found, print_probe, as_json)


@app.command()
def errors(
    run: RunArgument,
    out: OutFile,
    slices: Annotated[
        list[str] | None,
        typer.Option("--slice", metavar="ID", help="Only this slice or cause, such as s1 or c1. May be repeated."),
    ] = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """List each slice's errors for review."""
    listed = ladder_ray.errors(run, slices=slices or (), out=out, config=config, settings=_overrides(assignments))
    print(printable(f"Listed {listed.id.nunique():,} errors in {out}."))


@app.command()
def repair(
    run: RunArgument,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="auto, adjusted, class-balanced, edited-lora, ensemble, lora, paper-ensemble, refit, sequential, "
            f"slice, {_BASELINES}.",
        ),
    ] = None,
    phrase: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For the method slice: the slice, in words.")
    ] = None,
    details: Details = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Repair a run's classifier by another method."""
    _show(
        ladder_ray.repair(run, method=method, phrase=phrase, config=config, settings=_overrides(assignments)), details
    )


@app.command()
def evaluate(
    run: RunArgument,
    truth: Annotated[str, typer.Option(metavar="TABLE", help="A CSV file of each image's true attributes.")],
    attribute: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to group by, if not all. May be repeated.")
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Score a run against known groups."""
    from ladder_ray.report.terminal import print_evaluation

    settings = _overrides(assignments)
    scored = ladder_ray.evaluate(run, truth=truth, attributes=attribute or (), config=config, settings=settings)
    _print(scored, print_evaluation, as_json)


@app.command()
def check(
    run: RunArgument,
    min_slice_accuracy: Annotated[
        float, typer.Option(metavar="FRACTION", help="What every part must be shown to reach.")
    ],
    model: Annotated[Literal["original", "repaired"], typer.Option(help="Which model to gate.")] = "original",
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Gate a model on its classes, named columns, causes and kept slices."""
    from ladder_ray.report.terminal import print_check

    settings = _overrides(assignments)
    checked = ladder_ray.check(
        run, min_slice_accuracy=min_slice_accuracy, model=model, config=config, settings=settings
    )
    _print(checked, print_check, as_json)
    raise typer.Exit(0 if checked.passed else 3)


@app.command()
def keep(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="SLICES", help="A YAML file to write, or to add to.")],
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Causes or slices, such as c1.")] = None,
    phrase: Annotated[str | None, typer.Option(metavar="TEXT", help="A phrase to keep, as a probe takes it.")] = None,
    like: Like = False,
    column: OwnColumn = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Save causes, slices or a hunch, to hold later models to them."""
    from ladder_ray.report.monitoring import print_kept

    named: dict[str, Any] = {"like": ids or []} if like else {"ids": ids or []}
    settings = _overrides(assignments)
    kept = ladder_ray.keep(run, **named, out=out, phrase=phrase, column=column, config=config, settings=settings)
    print_kept(kept, out)


@app.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="RUN_A", help="The audit of the model that you have.")],
    b: Annotated[str, typer.Argument(metavar="RUN_B", help="The audit of the new one.")],
    out: Annotated[str | None, typer.Option(metavar="PAGE", help="An .html file to write, with pictures.")] = None,
    markdown: Annotated[str | None, typer.Option(metavar="FILE", help="An .md file, for a pull request.")] = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Say where a new model is worse than the last, and where it is better."""
    from ladder_ray.report.monitoring import print_comparison

    found = ladder_ray.compare(a, b, out=out, markdown=markdown, config=config, settings=_overrides(assignments))
    _print(found, print_comparison, as_json)
    raise typer.Exit(0 if found else 3)


@app.command()
def find(
    run: RunArgument,
    images: Annotated[str, typer.Argument(metavar="IMAGES", help="A folder of unlabelled images.")],
    out: OutFile,
    like: Annotated[str | None, typer.Option(metavar="ID", help="A cause, a slice or a kept slice.")] = None,
    phrase: Annotated[str | None, typer.Option(metavar="TEXT", help='Such as "a photo taken at night".')] = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Rank unlabelled images by a cause or a phrase, to label the best next."""
    settings = _overrides(assignments)
    ranked = ladder_ray.find(run, images, like=like, phrase=phrase, out=out, config=config, settings=settings)
    print(printable(f"Ranked {len(ranked):,} images in {out}."))


@app.command()
def watch(
    run: RunArgument,
    images: Annotated[str, typer.Argument(metavar="IMAGES", help="A folder of traffic, or a table of its features.")],
    model: Annotated[Literal["original", "repaired"], typer.Option(help="Which model is in use.")] = "original",
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The id and label of some images, drawn at random.")
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Say what has changed in unlabelled traffic, and what accuracy to expect."""
    from ladder_ray.report.monitoring import print_watch

    found = ladder_ray.watch(run, images, model=model, labels=labels, config=config, settings=_overrides(assignments))
    _print(found, print_watch, as_json)


@app.command()
def stress(
    run: RunArgument,
    out: Annotated[str | None, typer.Option(metavar="PAGE", help="An .html page to write, with plots.")] = None,
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Measure each class's accuracy as the light, the blur and other dials are turned."""
    from ladder_ray.report.stress import print_stress

    _print(ladder_ray.stress(run, out=out, config=config, settings=_overrides(assignments)), print_stress, as_json)


@app.command()
def labels(
    run: RunArgument,
    out: OutFile,
    train: Annotated[bool, typer.Option("--train", help="Check the train images' labels too.")] = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """List the labels for review, the most doubtful first."""
    listed = ladder_ray.labels(run, out=out, train=train, config=config, settings=_overrides(assignments))
    likely = f"For {(listed.score > 0.5).sum():,} of them, another class looks likelier."
    print(printable(f"Ranked {len(listed):,} labels in {out}. {likely}"))


@app.command()
def copies(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv or .parquet table, or an .html page of pictures.")],
    config: Config = None,
    assignments: Set = None,
) -> None:
    """List the images that are copies of each other, across and within the splits."""
    from ladder_ray.report.copies import summary

    listed = ladder_ray.copies(run, out=out, config=config, settings=_overrides(assignments))
    print(printable(f"{summary(listed)} Wrote {out}."))


@app.command()
def export(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="MODEL", help="A new folder, or a file: .onnx, .pt, .safetensors.")],
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Write the repaired model in the form that the classifier came in, or as ONNX."""
    done = ladder_ray.export(run, out=out, config=config, settings=_overrides(assignments))
    note = f" Keep your threshold of {done.threshold:g}: the bias allows for it." if done.threshold else ""
    print(printable(f"Wrote {done.path} ({done.form}).{note}"))


@app.command()
def predict(
    bundle: BundleArgument,
    images: Annotated[
        str, typer.Argument(metavar="IMAGES", help="An image, a folder of them, or a table of features.")
    ],
    out: OutFile,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Classify images with a repaired model."""
    answers = ladder_ray.predict(bundle, images, out=out, config=config, settings=_overrides(assignments))
    unread, count = int(answers.problem.notna().sum()), answers.id.nunique() if "output" in answers else len(answers)
    note = f' {unread:,} could not be read; the column "problem" says why.' if unread else ""
    print(printable(f"Classified {count - unread:,} of {count:,} images into {out}.{note}"))


@app.command()
def train(
    data: Data,
    model: Annotated[str, typer.Option("--model", metavar="BASE", help="The timm model to start from.")],
    out: Annotated[str, typer.Option(metavar="MODEL", help="A new folder, or a training to carry on with.")],
    method: Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {_BASELINES}.")] = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Fine-tune a classifier, to audit it or to use it as a surrogate."""
    from ladder_ray.report.terminal import print_trained

    settings = _overrides(assignments)
    print_trained(ladder_ray.train(data, model=model, out=out, method=method, config=config, settings=settings))


@app.command()
def train_encoder(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table of images and their reports.")],
    model: Annotated[
        str,
        typer.Option(
            "--model", metavar="BASE", help="The image-text encoder to adapt or, with a text tower, a timm model."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="ENCODER", help="A new folder, or a training to carry on with.")],
    as_json: AsJson = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Teach an image-text encoder your field, from images and their reports."""
    from ladder_ray.report.terminal import print_trained_encoder

    trained = ladder_ray.train_encoder(data, model=model, out=out, config=config, settings=_overrides(assignments))
    _print(trained, print_trained_encoder, as_json)
    raise typer.Exit(0 if trained else 3)


@app.command()
def serve(
    bundle: BundleArgument,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_auth: NoAuth = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Serve a repaired model over HTTP."""
    settings = _overrides(assignments)
    server = ladder_ray.serve(bundle, host=host, port=port, no_auth=no_auth, config=config, settings=settings)
    with server, until_signalled():
        print(f"Serving at {server.url}/predict, with docs at {server.url}/docs. Ctrl-C stops it.", flush=True)
        server.wait()


@app.command()
def view(
    run: RunArgument,
    other: Annotated[str | None, typer.Argument(metavar="[RUN_B]", help="A later run, to compare with RUN.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8600,
    no_auth: NoAuth = False,
    review: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="For what you save. By default, review/ in the run.")
    ] = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Explore a run in the browser."""
    place: dict[str, Any] = {"host": host, "port": port, "no_auth": no_auth, "review": review}
    server = ladder_ray.view(run, other, **place, config=config, settings=_overrides(assignments))
    with server, until_signalled():
        print("Ctrl-C stops the viewer.", flush=True)
        server.wait()


@app.command()
def submit(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Such as: audit DATA --model ...")],
    address: Annotated[str, typer.Option(metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265.")],
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Run a command on a Ray cluster, and follow its log."""
    raise typer.Exit(ladder_ray.submit(command, address=address, config=config, settings=_overrides(assignments)))


def main() -> None:
    # PyTorch's imports make very many lasting objects. Searching them for cycles takes seconds, and again at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name may be beyond the terminal's encoding
    try:
        with exit_on_signals():
            use_cores_in_job()
            app(prog_name="ladder")
    except (LadderError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _overrides(assignments: list[str] | None) -> dict[str, object]:
    from ladder_ray.core.config import parse_overrides

    return parse_overrides(assignments or ())


def _print(result: Any, in_words: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        in_words(result)


def _show(run: "ladder_ray.Run", details: bool) -> None:
    from ladder_ray.report.terminal import print_findings

    print_findings(run.findings, run.path, run.report, details=details)
