"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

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
    "‡": r"\ddag{}",
    "◇": r"$^\diamond$",
    "³": r"$^3$",
    "×": r"$\times$",
    "\n": " ",
}
_COLUMN = 70  # Characters. A wider table would be shrunk too far in one column of two, so it spans the page.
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
    blocks = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    labels = Counter[str]()
    for table in tables:
        label = re.sub(r"[^a-z0-9]+", "-", table.title.lower()).strip("-")
        labels[label] += 1
        label += f"-{labels[label]}" if labels[label] > 1 else ""
        caption = r"\caption{" + _latex(" ".join([f"{table.title}.", *table.notes])) + "}"
        shrunk = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        kind = "table*" if _characters_across(table) > _COLUMN else "table"
        opening = [rf"\begin{{{kind}}}", r"\centering", caption, rf"\label{{tab:{label}}}", r"\smallskip", shrunk]
        opening.append(r"\begin{tabular}{l" + "r" * (len(table.header) - 1) + "}")
        body = [r"\toprule", *_latex_header(table), r"\midrule", *_latex_rows(table), r"\bottomrule"]
        blocks.append("\n".join([*opening, *body, r"\end{tabular}}", rf"\end{{{kind}}}", ""]))
    return "\n".join(blocks)


def _characters_across(table: Table) -> int:
    return max((len("  ".join(line.texts)) for line in table.rows), default=0)


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<!\S)'", "`", escaped)  # An opening quote.


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_header(table: Table) -> list[str]:
    if not any(table.groups):
        return [_latex_row(map(_latex, table.header))]
    above = [""]
    rules = []
    first = 2
    for group, columns in itertools.groupby(table.groups):
        width = len(list(columns))
        above.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(group)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    below = [heading.removeprefix(group) for heading, group in zip(table.header, ["", *table.groups], strict=True)]
    return [_latex_row(above), " ".join(rules), _latex_row(map(_latex, below))]


def _latex_rows(table: Table) -> Iterator[str]:
    """With each column's best in bold. Only a variant's `latex_name` is not escaped."""
    best = table.best()
    for place, line in enumerate(table.rows):
        latex, rest = (r"\quad ", line.name) if line.aside else table.latex_names.get(line.name, ("", line.name))
        texts = [_latex(str(cell)) for cell in line.cells]
        cells = [rf"\textbf{{{text}}}" if (place, column) in best else text for column, text in enumerate(texts)]
        if line.starts_a_block and place:
            yield r"\midrule"
        yield _latex_row([latex + _latex(rest), *cells])
