"""Write docs/reference.md from the commands' and the settings' own help. A test fails if the page is out of date."""

import dataclasses
from collections import defaultdict
from pathlib import Path

import click

from unida.commands import main as commands
from unida.heads.methods import METHODS

PAGE = Path(__file__).parent.parent / "docs/reference.md"
OPENING = """# Commands and settings

This page is generated from the code. `unida COMMAND --help` and `unida settings METHOD` print the same text.
"""
ABOUT_SETTINGS = """Change a setting with `--set NAME=VALUE`. Each table is headed by the methods that have its
settings, and shows the defaults of the first of them. A † marks a default that differs by method.
"""


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    """The lines of a Markdown table, and an empty one."""
    rule = "|" + "---|" * len(header)
    return [table_line(header), rule, *map(table_line, rows), ""]


def table_line(cells: list[str]) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


def command_lines() -> list[str]:
    rows = []
    for name, command in commands.commands.items():
        arguments = [part.human_readable_name for part in command.params if isinstance(part, click.Argument)]
        usage = " ".join(["unida", name, *arguments])
        rows.append([f"`{usage}`", command.get_short_help_str(200)])
    return ["## Commands", "", *table(["Command", "Use"], rows)]


def option_lines() -> list[str]:
    """Commands share an option's row if they give it the same help text."""
    commands_with = defaultdict(list)
    for name, command in commands.commands.items():
        for option in command.params:
            if isinstance(option, click.Option):
                flag, help_text = option.get_help_record(click.Context(command)) or ("", "")
                without_notes = help_text.split("  [")[0]  # click appends notes such as [required].
                commands_with[flag, without_notes].append(name)
    rows = [[f"`{flag}`", ", ".join(names), use] for (flag, use), names in sorted(commands_with.items())]
    return ["## Options", "", *table(["Option", "Commands", "Use"], rows)]


def setting_lines() -> list[str]:
    """Each setting is listed once, under the methods that share it, with the default that it has in the first."""
    default_by_method = defaultdict(dict)
    for method, head in METHODS.items():
        for field in dataclasses.fields(head.Settings):
            default_by_method[field.name, field.metadata["help"]][method] = str(field.default).lower()

    rows_by_methods = defaultdict(list)
    for (name, use), defaults in default_by_method.items():
        methods = tuple(defaults)
        dagger = "†" if len(set(defaults.values())) > 1 else ""
        rows_by_methods[methods].append([f"`{name}={defaults[methods[0]]}`{dagger}", use])

    lines = ["## Settings", "", ABOUT_SETTINGS]
    for methods, rows in rows_by_methods.items():
        heading = "Every method" if len(methods) == len(METHODS) else ", ".join(methods)
        lines += table([heading, "Use"], rows)
    return lines


def reference() -> str:
    return "\n".join([OPENING, *command_lines(), *option_lines(), *setting_lines()])


if __name__ == "__main__":
    PAGE.write_text(reference())
