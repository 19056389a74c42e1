"""The commands that use a finished run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..extract.errors import counted
from . import options

if TYPE_CHECKING:
    from ..api.run import Run


def _open(run: str) -> "Run":
    from ..api.run import Run

    return Run(Path(run))


@click.command()
@click.argument("run")
@click.argument("domain")
@options.out("FILE.csv", "The table to write, with the columns of predictions.csv.")
@click.option("--top", type=int, metavar="K", help="Add the K likeliest answers, each with its probability.")
@click.option("--attributes-out", metavar="FILE.csv", help="Also write the attributes, for a run that has them.")
@options.method
@options.same_backbone
@options.reading
def predict(
    run: str, domain: str, out: str, top: int | None, attributes_out: str | None, method: str | None, **arguments: Any
) -> None:
    """Predict for a DOMAIN of new images, or one image, with a finished RUN."""
    from ..backbones.options import ImageOptions
    from ..predicting.domain import predict_domain

    stored = _open(run).stored  # `Run.predict` would hold every row as a dictionary.
    predicted = predict_domain(stored, domain, out, attributes_out, method, ImageOptions(**arguments), top)
    unknown = int((predicted.predictions.prediction < 0).sum())
    click.echo(f"{counted(len(predicted.images), 'image')}, {unknown} of them unknown: {out}")


@click.command()
@click.argument("run")
@click.argument("images", required=False, metavar="[NEW_IMAGES]")
@options.out("RUN2", "The new run folder. RUN is not changed.")
@options.teaching
@click.option(
    "--rename", nargs=2, multiple=True, metavar="OLD NEW", help="Rename a class. Another class's name merges the two."
)
@options.with_weights
@options.report
@click.option("--overwrite", is_flag=True, help="Replace another run in RUN2.")
@options.method
@options.same_backbone
@options.reading
def update(run: str, images: str | None, out: str, rename: tuple[tuple[str, str], ...], **arguments: Any) -> None:
    """Carry a RUN on to new images, answers or classes. It keeps every answer so far."""
    updated = _open(run).update(images, out, rename=dict(rename), **arguments)
    click.echo(updated.summary())


@click.command()
@click.argument("run")
@options.out("RUN2", "The new run folder, which also keeps every step. Give it again to go on.")
@click.option("--port", type=int, metavar="P", help="Default: 8640, or any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@options.moved_root
@options.method
@options.same_backbone
@options.device
def label(run: str, out: str, no_browser: bool, **arguments: Any) -> None:
    """Answer questions about a RUN's target on a page that learns from each, and make a better run of them."""
    opened = _open(run)
    labelled = opened.label(out, browser=not no_browser, **arguments)
    if labelled is opened:
        click.echo(f"Nothing was answered, so {out} was not made.")
    else:
        click.echo(labelled.summary())


@click.command()
@click.argument("run")
@options.out("FILE", "The table FILE.csv, with a page beside it. Or the tasks FILE.json, with a labelling config.")
@click.option("--format", type=click.Choice(["csv", "label-studio"]), default="csv", help="Where you will label.")
@click.option("--count", type=int, metavar="N", help="The N images most worth checking. Default: 40.")
@click.option("--random", type=int, metavar="N", help="Instead, N images at random, to measure the accuracy.")
@click.option("--group", type=int, metavar="N", help="Instead, every image of this group, already given --label.")
@click.option("--label", metavar="NAME", help="The class of the --group, which may be a new one.")
@click.option(
    "--seed", type=int, help="Seeds --random. Without it, each new file gets images that no audit beside it has."
)
@options.moved_root
@options.method
def review(run: str, out: str, **arguments: Any) -> None:
    """List target images of a RUN to check, for --checked."""
    from ..reviews.label_studio import config_of
    from ..reviews.page import page_of

    opened = _open(run)
    rows = opened.review(out, **arguments)
    click.echo(f"{counted(len(rows), 'image')}: {out}")

    file = Path(out).expanduser()
    if arguments["format"] == "label-studio":
        folder = opened.stored.root(arguments["root"])
        click.echo(f"In Label Studio, use {config_of(file)} as the labelling config and import {out}.")
        click.echo(f"Serve local files from the document root {folder.parent}, and add {folder} as a local storage.")
    elif arguments["group"] is None:
        click.echo(f"Open {page_of(file)} in a browser, or fill in the column `label`.")
    elif page_of(file).exists():
        click.echo(f"{page_of(file)} lets you go through them.")
    click.echo(f"Then give the file with your labels to: unida update {run} --checked FILE --out RUN2")


@click.command()
@click.argument("run")
@options.vocabulary
@click.option("--backbone", metavar="ID", help="A SigLIP or CLIP model. Default: google/siglip-base-patch16-224.")
@options.moved_root
@options.device
def name(run: str, **arguments: Any) -> None:
    """Name the groups of unknowns of a RUN that was made with any backbone."""
    from ..runs.groups import group_line

    opened = _open(run)
    opened.name(**arguments)
    for note in opened.groups:
        click.echo(group_line(note) + ("" if note["words"] else " (no name)"))
    if not opened.groups:
        click.echo(f"{run} has no groups of unknowns.")


@click.command()
@click.argument("run")
@click.option("--out", metavar="DIR", help="A new or empty folder for the target's images.")
@click.option("--copy", is_flag=True, help="Copy the images instead of linking to them.")
@options.moved_root
@click.option("--onnx", metavar="FILE.onnx", help="Write the whole model as one file for onnxruntime.")
@options.method
@options.same_backbone
def export(run: str, out: str | None, copy: bool, root: str | None, onnx: str | None, **arguments: Any) -> None:
    """Lay a RUN's target out as one folder per class and per group, or write its model as an ONNX file."""
    if not (out or onnx):
        raise click.UsageError("Give --out for the images, or --onnx for the model.")
    if out:
        counts = _open(run).export(out, copy=copy, root=root)
        for folder, count in counts.items():
            click.echo(f"{count:>7}  {Path(out, folder)}")
    if onnx:
        click.echo(_open(run).to_onnx(onnx, root=root, **arguments))


@click.command()
@click.argument("run")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="0.0.0.0 lets other machines in.")
@click.option("--port", type=int, default=8000, show_default=True, metavar="P", help="0 takes any that is free.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name to answer to, such as a proxy's.")
@click.option("--keep", metavar="DIR", help="Save the unknown and unsure images here, to update with later.")
@options.method
@options.same_backbone
@options.device
def serve(run: str, **arguments: Any) -> None:
    """Answer with a RUN over HTTP: on a page that takes photos, and at POST /predict."""
    try:
        _open(run).serve(**arguments)
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)


@click.command()
@click.argument("path", metavar="RUN_OR_SWEEP")
@click.option("--root", metavar="DIR", help="A run's target folder, if it has moved.")
def report(path: str, root: str | None) -> None:
    """Write a run's or a sweep's report.html."""
    from ..sweeps.folder import Sweep, is_sweep

    if is_sweep(Path(path)):
        click.echo(Sweep(Path(path)).report())
    else:
        click.echo(_open(path).report(root=root))


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@options.out("DIR", "The folder for the PDF and PNG files.")
def figures(runs: tuple[str, ...], out: str) -> None:
    """Save a RUN's charts for print, or lay the curves of several over each other."""
    first, *others = map(_open, runs)
    for file in first.figures(out, *others):
        click.echo(file)


@click.command()
@click.argument("run")
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@options.out("FILE.png", "The picture to write.")
@options.method
@options.same_backbone
@options.device
def explain(run: str, images: tuple[str, ...], out: str, **arguments: Any) -> None:
    """Show what a RUN says of each IMAGE and why: the nearest source images, and Grad-CAM where it can."""
    click.echo(_open(run).explain(images, out, **arguments))


COMMANDS = (label, predict, review, update, name, export, serve, report, figures, explain)
