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


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return [lines[0], "|" + "---|" * len(header), *lines[1:], ""]


def command_lines() -> list[str]:
    usages = []
    users = defaultdict(list)
    for name, command in commands.commands.items():
        arguments = [part.human_readable_name for part in command.params if isinstance(part, click.Argument)]
        usages.append([f"`{' '.join(['unida', name, *arguments])}`", command.get_short_help_str(200)])
        for option in command.params:
            if isinstance(option, click.Option):
                flag, words = option.get_help_record(click.Context(command)) or ("", "")
                users[flag, words.split("  [")[0]].append(name)
    options = [[f"`{flag}`", ", ".join(names), words] for (flag, words), names in sorted(users.items())]
    return ["## Commands", "", *table(["Command", "Use"], usages), *table(["Option", "Commands", "Use"], options)]


def setting_lines() -> list[str]:
    """Each setting is listed once, under the methods that share it, with the default that it has in the first."""
    users = defaultdict(list)
    defaults = defaultdict(dict)
    for method, head in METHODS.items():
        for field in dataclasses.fields(head.Settings):
            users[field.name, field.metadata["help"]].append(method)
            defaults[field.name, field.metadata["help"]].setdefault(str(field.default).lower(), method)
    sections = defaultdict(list)
    for key, methods in users.items():
        (first, _), *others = defaults[key].items()
        sections[tuple(methods)].append([f"`{key[0]}={first}`{'†' if others else ''}", key[1]])
    lines = ["## Settings", "", "Change one with `--set NAME=VALUE`. A † marks a default that differs by method.", ""]
    for methods, rows in sections.items():
        lines += table(["Every method" if len(methods) == len(METHODS) else ", ".join(methods), "Use"], rows)
    return lines


def reference() -> str:
    return "\n".join([OPENING, *command_lines(), *setting_lines()])


if __name__ == "__main__":
    PAGE.write_text(reference())
