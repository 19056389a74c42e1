"""Options that several commands take."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    """One decorator for several options, which the help lists in this order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _name_value_pairs(context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry:
            raise click.BadParameter(f"'{entry}' has no '='. Write NAME=VALUE.")
    return dict(entry.split("=", 1) for entry in entries)


def out(metavar: str, help: str) -> Decorator:
    return click.option("--out", required=True, metavar=metavar, help=help)


def settings(help: str) -> Decorator:
    return click.option("--set", "settings", multiple=True, callback=_name_value_pairs, metavar="NAME=VALUE", help=help)


device = click.option("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps. Default: the GPU when there is one.")
method = click.option("--method", metavar="MODULE:CLASS", help="The run's method, if it is your own and not installed.")
moved_root = click.option("--root", metavar="DIR", help="The target's folder, if it has moved.")
weights = click.option("--weights", metavar="FILE", help="A local weights file for the backbone.")
vocabulary = click.option(
    "--vocabulary", metavar="FILE", help="Names for the groups, one a line. Default: 3,500 nouns."
)
same_backbone = _together(
    click.option("--backbone", metavar="DIR", help="A folder with the run's backbone, if that cannot be downloaded."),
    weights,
)
with_weights = click.option("--with-weights", is_flag=True, help="Copy the backbone into the run, for use offline.")
teaching = _together(
    click.option("--unlabelled", is_flag=True, help="The target's subfolders or columns are not classes."),
    click.option("--add-source", multiple=True, metavar="DIR", help="More labelled images, such as a renamed group."),
    click.option(
        "--checked", multiple=True, metavar="FILE", help="Target images that you labelled. A later file overrules."
    ),
    click.option(
        "--min-precision", type=float, metavar="SHARE", help="Mark predictions as sure so that this share is right."
    ),
)
reading = _together(
    click.option("--root", metavar="DIR", help="Where a list file's paths start. Default: the list's folder."),
    click.option(
        "--label-column", metavar="NAME", help="A table's column of classes, or its one-hot columns as A,B,C."
    ),
    click.option(
        "--label-level", type=int, metavar="N", help="The folders that are classes: 1 is the first, and -1 the last."
    ),
    click.option("--strict", is_flag=True, help="Stop if an image cannot be read, instead of skipping it."),
    device,
)
backbone = _together(
    click.option(
        "--backbone",
        metavar="ID",
        help="auto, which is the most accurate; a timm, transformers or torchvision id; a local model; an end-to-end "
        "run; or several as A+B. Default: timm/resnet50.a1_in1k.",
    ),
    click.option("--refine", is_flag=True, help="For far domains, a second pass that discounts colour and polarity."),
    weights,
    click.option(
        "--preprocessing",
        type=click.Choice(["full", "backbone", "paper", "whole"], case_sensitive=False),
        help="All of the picture (the default), the backbone's own crop, MLNet's crop, or a plain 224×224.",
    ),
    click.option("--image-size", type=int, metavar="PIXELS", help="A smaller input is faster and less accurate."),
    click.option(
        "--precision",
        type=click.Choice(["fp32", "bf16", "fp16", "int8"], case_sensitive=False),
        help="Default: the fastest floating-point type that the device has.",
    ),
    click.option(
        "--fast", is_flag=True, help="On a CPU, extract faster and a little less accurately: --precision int8."
    ),
)
executor = _together(
    click.option("--executor", type=click.Choice(["local", "slurm"]), default="local", help="Where the work runs."),
    click.option("--jobs", type=int, default=4, show_default=True, help="The number of Slurm jobs to share it."),
    click.option(
        "--slurm",
        multiple=True,
        callback=_name_value_pairs,
        metavar="NAME=VALUE",
        help="An sbatch option, such as gres=gpu:1.",
    ),
)
mode = _together(
    click.option("--recipe", metavar="paper", help="Take the settings, weights and crop of the method's paper."),
    click.option("--end-to-end", is_flag=True, help="Train the backbone too. Slow without a GPU."),
)
report = click.option("--report/--no-report", default=True, help="Whether to write report.html.")
