"""Write docs/reference.md from the commands' own help. A test fails if the page is out of date."""

from collections import defaultdict
from pathlib import Path

import click

from unida.commands import main as commands

PAGE = Path(__file__).parent.parent / "docs/reference.md"
OPENING = """# Reference

This page is generated from `unida COMMAND --help`. For the settings that `--set` takes, run `unida settings METHOD`.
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


def reference() -> str:
    return "\n".join([OPENING, *command_lines(), *option_lines()])


if __name__ == "__main__":
    PAGE.write_text(reference())
