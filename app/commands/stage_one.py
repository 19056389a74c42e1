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
@options.reading
@options.executor
def extract(domain: str, out: str, **given: Any) -> None:
    """Run a frozen backbone over a DOMAIN's images, into a store."""
    click.echo(unida.extract_features(domain, out, **given).summary(check=False))


@click.command("import")
@click.argument("file")
@options.out("STORE", "The store to make.")
@click.option("--features-key", metavar="K", help="The array of features. Default: features.")
@click.option("--labels-key", metavar="K", help="The array of class names or numbers. Default: labels, if there.")
@click.option("--paths-key", metavar="K", help="The array of image paths. Default: paths, if there.")
def import_(file: str, out: str, features_key: str | None, labels_key: str | None, paths_key: str | None) -> None:
    """Make a store of features in a .npz, .npy, .safetensors or .mat FILE."""
    from ..extract.importing import import_file

    import_file(Path(file), Path(out), features_key, labels_key, paths_key)
    click.echo(unida.load(out).summary())


@click.command()
@click.argument("path", metavar="STORE_OR_RUN")
def info(path: str) -> None:
    """Show what a store, run or sweep holds, and check a store for damage."""
    click.echo(unida.load(path).summary())


COMMANDS = (extract, import_, info)
