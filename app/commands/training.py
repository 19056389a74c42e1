"""The commands that train heads."""

import dataclasses
import os
import shlex
from pathlib import Path
from typing import Any

import click

import unida

from . import options


def _next_step(run: str) -> str:
    out = run.rstrip("/\\") + "-labelled"
    command = shlex.join(["unida", "label", run, "--out", out])
    return f"Next, answer about 40 questions to make it more accurate: {command}"


@click.command()
@click.argument("source")
@click.argument("target")
@options.out("RUN", "The run folder to write.")
@click.option(
    "--method",
    metavar="NAME",
    help="auto, mlnet, ovanet, source-only, recovery, dance, uniot, glc, lead, zero-shot, distill, or MODULE:CLASS. "
    "Default: auto, or mlnet with --recipe paper or --end-to-end.",
)
@click.option("--reject", metavar="never|auto|SHARE", help="Which images are unknown, if you know. Default: auto.")
@click.option(
    "--expect-unknown",
    metavar="SHARE|LOW-HIGH",
    help="The share of unknowns that you expect, such as 0.05 or 0.02-0.2.",
)
@click.option("--split", metavar="PRESET", help="A benchmark's classes, such as office31-opda.")
@click.option("--source-classes", metavar="A,B", help="Keep only these classes of the source.")
@click.option("--target-classes", metavar="A,C", help="Keep only these classes of a labelled target.")
@options.teaching
@click.option("--attributes", metavar="FILE", help="A table of class by attribute, AwA's folder, or a list of words.")
@options.vocabulary
@options.settings("See `unida settings`.")
@click.option("--seed", type=int, help="Seeds every random draw. Default: 0.")
@options.mode
@click.option("--tensorboard", is_flag=True, help="Log the losses to RUN/tensorboard.")
@click.option("--oracle-every", type=int, metavar="STEPS", help="Also score training against the target's labels.")
@options.with_weights
@options.report
@click.option("--overwrite", is_flag=True, help="Replace another run in RUN.")
@options.backbone
@click.option("--views", type=int, help="Views to extract of each image. Default: what the method wants.")
@options.reading
def adapt(source: str, target: str, out: str, **arguments: Any) -> None:
    """Give each TARGET image a class of the labelled SOURCE, or "unknown"."""
    run = unida.adapt(source, target, out, **arguments)
    if arguments["end_to_end"] and os.environ.get("RANK", "0") != "0":  # Under torchrun, only one process prints.
        return
    click.echo(run.summary())
    has_pictures = bool(run.stored.record.target.root)
    if has_pictures and not run.stored.record.checked:
        click.echo(_next_step(out), err=True)


@click.command()
@click.option("--out", default="runs/demo", show_default=True, metavar="RUN", help="The run folder to write.")
@click.option("--draw", metavar="DIR", help="Only draw the two folders of images, into a new DIR.")
def demo(out: str, draw: str | None) -> None:
    """Draw two small domains and adapt one to the other."""
    from ..system.places import cache_folder
    from .demo_images import SOURCE_CLASSES, TARGET_CLASSES, draw_domains, draw_new_domains

    if draw:
        source, target = draw_new_domains(Path(draw).expanduser())
        click.echo(f"Source: {source}\nTarget: {target}")
        return
    source, target = draw_domains(cache_folder() / "demo")
    run = unida.adapt(source, target, out)
    click.echo(f"Source: icons of {', '.join(SOURCE_CLASSES)}, in {source}")
    click.echo(f"Target: drawings of {', '.join(TARGET_CLASSES)}, in {target}")
    click.echo(run.summary())
    click.echo(_next_step(out), err=True)


@click.command()
@click.argument("plan", metavar="PLAN.toml")
@options.out("DIR", "The sweep's folder. Runs that it already holds are not repeated.")
@click.option("--data", metavar="DIR", help="Where the plan's paths start. Default: the plan's folder.")
@options.settings("A setting for every variant that has it, in place of the plan's.")
@options.mode
@click.option(
    "--keep",
    type=click.Choice(["scores", "predictions", "runs"], case_sensitive=False),
    help="What to keep of each run. Default: its scores, and end to end its predictions too.",
)
@click.option("--dry-run", is_flag=True, help="Only list the runs, with their time and disk from a few timed steps.")
@options.report
@options.device
@options.executor
def sweep(plan: str, out: str, **arguments: Any) -> None:
    """Run every task, variant, seed and grid point of a plan, and print the tables."""
    from ..sweeps.folder import Sweep

    done = unida.sweep(plan, out, **arguments)
    click.echo(done.summary())
    if isinstance(done, Sweep) and done.failures:
        raise click.ClickException(
            f"{len(done.failures)} of the runs failed. Running the sweep again tries them again."
        )


@click.command()
@click.argument("method", default="auto")
@click.option("--method", "named", metavar="METHOD", help="The same as the argument.")
def settings(method: str, named: str | None) -> None:
    """List a METHOD's settings, for --set and sweep plans."""
    from ..methods.finding import find_method

    _, head = find_method(named or method)
    for field in dataclasses.fields(head.Settings):
        default = f"{field.name}={str(field.default).lower()}"
        line = f"{default:<32}{field.metadata['help']}"
        if choices := field.metadata["choices"]:
            line += f" One of {', '.join(choices)}."
        click.echo(line)


COMMANDS = (adapt, demo, sweep, settings)
