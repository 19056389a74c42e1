"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence

from .tables import Table

_LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "†": r"\dag{}",
    "\n": " ",
}


def as_text(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        rows = [table.header, *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        blocks.append("\n".join([table.title, lines[0], "-" * len(lines[0]), *lines[1:], *table.notes, ""]))
    return "\n".join(blocks)


def as_markdown(tables: Sequence[Table]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(cell.split()))

    blocks = []
    for table in tables:
        header, *rows = ("| " + " | ".join(map(text, row)) + " |" for row in (table.header, *table.rows))
        rule = "|---|" + "--:|" * (len(table.header) - 1)
        blocks.append("\n".join([f"### {text(table.title)}", "", header, rule, *rows, "", *map(text, table.notes), ""]))
    return "\n".join(blocks)


def as_latex(tables: Sequence[Table]) -> str:
    def text(cell: str) -> str:
        return (r"\quad " if cell.startswith("  ") else "") + cell.strip().translate(str.maketrans(_LATEX))

    blocks = []
    for table in tables:
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in (table.header, *table.rows))
        opening = [r"\begin{table}", r"\centering", r"\begin{tabular}{l" + "r" * (len(table.header) - 1) + "}"]
        caption = r"\caption{" + text(" ".join([f"{table.title}.", *table.notes])) + "}"
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        blocks.append("\n".join([*opening, *body, r"\end{tabular}", caption, r"\end{table}", ""]))
    return "\n".join(blocks)
