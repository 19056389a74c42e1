"""The commands that use a finished run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..extract.errors import counted
from . import options

if TYPE_CHECKING:
    from ..runs.run import Run


def _open(run: str) -> "Run":
    from ..runs.run import Run

    return Run(Path(run))


@click.command()
@click.argument("run")
@click.argument("domain")
@options.out("FILE.csv", "The table to write, with the columns of predictions.csv.")
@click.option("--attributes-out", metavar="FILE.csv", help="Also write the attributes, for a run that has them.")
@options.method
@options.weights
@options.reading
def predict(run: str, domain: str, out: str, **given: Any) -> None:
    """Predict for a DOMAIN of new images, or one image, with a finished RUN."""
    rows = _open(run).predict(domain, out, **given)
    click.echo(f"{counted(len(rows), 'image')}, {sum(row['group'] is not None for row in rows)} of them unknown: {out}")


@click.command()
@click.argument("run")
@options.out("FILE.csv", "The table to fill in. A page for doing that, FILE.html, is written beside it.")
@click.option("--count", type=int, metavar="N", help="The N images most worth checking. Default: 40.")
@click.option("--random", type=int, metavar="N", help="Instead, N images at random, to measure the accuracy.")
@click.option("--group", type=int, metavar="N", help="Instead, every image of this group, already given --label.")
@click.option("--label", metavar="NAME", help="The class of the --group, which may be a new one.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds --random.")
@click.option("--root", metavar="DIR", help="The target's folder, if it has moved.")
@options.method
def review(run: str, out: str, **given: Any) -> None:
    """List target images of a RUN to check, for `unida adapt --checked`."""
    from ..runs.actions.review import page_of

    rows, page = _open(run).review(out, **given), page_of(Path(out).expanduser())
    click.echo(f"{counted(len(rows), 'image')}: {out}")
    if given["group"] is None:
        click.echo(f"Open {page} in a browser, or fill in the column `label`.")
    elif page.exists():
        click.echo(f"{page} lets you go through them.")
    click.echo("Then repeat your `unida adapt` with another --out, and give it this and any earlier file as --checked.")


@click.command()
@click.argument("run")
@options.vocabulary
@click.option("--backbone", metavar="ID", help="A SigLIP or CLIP model. Default: google/siglip-base-patch16-224.")
@click.option("--root", metavar="DIR", help="The target's folder, if it has moved.")
@options.device
def name(run: str, **given: Any) -> None:
    """Name the groups of unknowns of a RUN that was made with any backbone."""
    from ..runs.contents.group_notes import group_line

    opened = _open(run)
    opened.name(**given)
    for note in opened.groups:
        click.echo(group_line(note) + ("" if note["words"] else " (no name)"))
    if not opened.groups:
        click.echo(f"{run} has no groups of unknowns.")


@click.command()
@click.argument("run")
@options.out("DIR", "A new or empty folder.")
@click.option("--copy", is_flag=True, help="Copy the images instead of linking to them.")
@click.option("--root", metavar="DIR", help="The target's folder, if it has moved.")
def export(run: str, out: str, **given: Any) -> None:
    """Lay the target out as one folder per class and per group of unknowns."""
    for folder, count in _open(run).export(out, **given).items():
        click.echo(f"{count:>7}  {Path(out, folder)}")


@click.command()
@click.argument("path", metavar="RUN_OR_SWEEP")
def report(path: str) -> None:
    """Write a run's or a sweep's report.html."""
    from ..sweeps.folder import Sweep, is_sweep

    click.echo((Sweep(Path(path)) if is_sweep(Path(path)) else _open(path)).report())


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
@options.device
def explain(run: str, images: tuple[str, ...], out: str, **given: Any) -> None:
    """Show with Grad-CAM where the closed-set and open-set decisions look."""
    click.echo(_open(run).explain(images, out, **given))


COMMANDS = (predict, review, name, export, report, figures, explain)
