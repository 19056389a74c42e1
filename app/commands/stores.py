"""The commands that make and show feature stores."""

from pathlib import Path
from typing import Any

import click

import unida

from . import options


@click.command()
@click.argument("domain")
@options.out("STORE", "The store to make, resume or bring up to date.")
@options.backbone
@click.option("--views", type=int, default=1, show_default=True, help="The plain view and N - 1 augmented ones.")
@click.option("--shard", metavar="I/N", help="Do only part I of N, so that N processes fill one store.")
@click.option("--overwrite", is_flag=True, help="Replace a store of other images or features in STORE.")
@options.reading
@click.option("--unlabelled", is_flag=True, help="Keep no labels in the store.")
@options.executor
def extract(domain: str, out: str, **arguments: Any) -> None:
    """Run a frozen backbone over a DOMAIN's images, into a store."""
    store = unida.extract_features(domain, out, **arguments)
    click.echo(store.summary(check=False))


@click.command("import")
@click.argument("file")
@options.out("STORE", "The store to make.")
@click.option("--labels", metavar="FILE", help="A second file, with one label for each row.")
@click.option("--features-key", metavar="K", help="The array of features. Default: features, or a table's columns.")
@click.option("--labels-key", metavar="K", help="The labels' array or column; -1 is the last column. Default: labels.")
@click.option("--paths-key", metavar="K", help="The array or column of image paths. Default: paths, if there.")
@click.option("--overwrite", is_flag=True, help="Replace a store of other features in STORE.")
def import_(file: str, out: str, labels: str | None, **arguments: Any) -> None:
    """Make a store of the features in a NumPy, PyTorch, safetensors, MATLAB, HDF5, Parquet or CSV FILE."""
    from ..extract.inputs.importing import import_file

    labels_file = Path(labels) if labels else None
    import_file(Path(file), Path(out), labels_file=labels_file, **arguments)
    click.echo(unida.load(out).summary())


@click.command()
@click.argument("path", metavar="STORE_OR_RUN")
def info(path: str) -> None:
    """Show what a store, run or sweep holds, and check a store for damage."""
    click.echo(unida.load(path).summary())


COMMANDS = (extract, import_, info)
