"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from .cells import Table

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
    "◇": r"$\diamond$",
    "³": r"$^3$",
    "×": r"$\times$",
    "\n": " ",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon"
_GREEK += " phi chi psi omega"
_LATEX |= {chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(_GREEK.split())} | {"ο": "o"}


def as_text(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        rows = [table.header, *(line.texts for line in table.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        blocks.append("\n".join([table.title, lines[0], "-" * len(lines[0]), *lines[1:], *table.notes, ""]))
    return "\n".join(blocks)


def as_markdown(tables: Sequence[Table]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(cell.split()))

    blocks = []
    for table in tables:
        cells = [table.header, *(line.texts for line in table.rows)]
        header, *rows = ("| " + " | ".join(map(text, row)) + " |" for row in cells)
        rule = "|---|" + "--:|" * (len(table.header) - 1)
        blocks.append("\n".join([f"### {text(table.title)}", "", header, rule, *rows, "", *map(text, table.notes), ""]))
    return "\n".join(blocks)


def as_latex(tables: Sequence[Table]) -> str:
    blocks, labels = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."], Counter[str]()
    for table in tables:
        label = re.sub(r"[^a-z0-9]+", "-", table.title.lower()).strip("-")
        labels[label] += 1
        label += f"-{labels[label]}" if labels[label] > 1 else ""
        header, *rows = (" & ".join(row) + r" \\" for row in (map(_latex, table.header), *_latex_rows(table)))
        caption = r"\caption{" + _latex(" ".join([f"{table.title}.", *table.notes])) + "}"
        shrunk = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        opening = [r"\begin{table}", r"\centering", caption, rf"\label{{tab:{label}}}", shrunk]
        opening.append(r"\begin{tabular}{l" + "r" * (len(table.header) - 1) + "}")
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        blocks.append("\n".join([*opening, *body, r"\end{tabular}}", r"\end{table}", ""]))
    return "\n".join(blocks)


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _latex_rows(table: Table) -> Iterator[list[str]]:
    """With each column's best in bold. Only a variant's `latex_name` is not escaped."""
    best = table.best()
    for place, line in enumerate(table.rows):
        latex, rest = (r"\quad ", line.name) if line.aside else table.latex_names.get(line.name, ("", line.name))
        cells = enumerate(_latex(str(cell)) for cell in line.cells)
        yield [latex + _latex(rest), *(rf"\textbf{{{text}}}" if (place, at) in best else text for at, text in cells)]
