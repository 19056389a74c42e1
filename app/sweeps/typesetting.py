"""Tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from .cells import Table, TableRow

# LaTeX's names for the small Greek letters, in Unicode's order. It has none for omicron, which looks like an o.
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(_GREEK_NAMES.split())},
    "\N{GREEK SMALL LETTER OMICRON}": "o",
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
}
_SHRINK_IF_TOO_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_MOST_CHARACTERS_IN_A_COLUMN = 70  # A wider table would be shrunk too far in one column of two, so it spans the page.


def as_text(tables: Sequence[Table]) -> str:
    return "\n".join(map(_text_table, tables))


def _text_table(table: Table) -> str:
    rows = [table.header, *(row.texts for row in table.rows)]
    name_width, *cell_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(texts: Sequence[str]) -> str:
        name, *cells = texts
        padded = [cell.rjust(width) for cell, width in zip(cells, cell_widths, strict=True)]
        return "  ".join([name.ljust(name_width), *padded])

    header, *body = map(aligned, rows)
    rule = "-" * len(header)
    return "\n".join([table.title, header, rule, *body, *table.notes, ""])


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def _markdown_table(table: Table) -> str:
    title = f"### {_markdown(table.title)}"
    rule = "|---|" + "--:|" * (len(table.header) - 1)
    body = [_markdown_row(row.texts) for row in table.rows]
    notes = [_markdown(note) for note in table.notes]
    return "\n".join([title, "", _markdown_row(table.header), rule, *body, "", *notes, ""])


def _markdown_row(texts: Sequence[str]) -> str:
    return "| " + " | ".join(map(_markdown, texts)) + " |"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _on_one_line(text))


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def as_latex(tables: Sequence[Table]) -> str:
    blocks = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    uses = Counter[str]()
    for table in tables:
        label = re.sub(r"[^a-z0-9]+", "-", table.title.lower()).strip("-")
        uses[label] += 1
        if uses[label] > 1:
            label = f"{label}-{uses[label]}"
        blocks.append(_latex_table(table, label))
    return "\n".join(blocks)


def _latex_table(table: Table, label: str) -> str:
    environment = "table*" if _characters_across(table) > _MOST_CHARACTERS_IN_A_COLUMN else "table"
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    alignment = "l" + "r" * (len(table.header) - 1)
    lines = [
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip",
        _SHRINK_IF_TOO_WIDE,
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_latex_header(table),
        r"\midrule",
        *_latex_body(table),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
        "",
    ]
    return "\n".join(lines)


def _characters_across(table: Table) -> int:
    return max((len("  ".join(row.texts)) for row in table.rows), default=0)


def _latex(text: str) -> str:
    escaped = _on_one_line(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"(?<!\S)'", "`", escaped)  # LaTeX opens a quotation with a backtick.


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_header(table: Table) -> list[str]:
    """One row, or two if the columns have groups: the groups, each with a rule under it, and then the rest."""
    if not any(table.groups):
        return [_latex_row(map(_latex, table.header))]

    upper_row = [""]
    rules = []
    first_column = 2  # LaTeX counts from 1, and the first column holds the rows' names.
    for group, columns in itertools.groupby(table.groups):
        width = len(list(columns))
        upper_row.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(group)}}}")
        rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + width - 1}}}")
        first_column += width
    lower_row = [heading.removeprefix(group) for heading, group in zip(table.header, ["", *table.groups], strict=True)]
    return [_latex_row(upper_row), " ".join(rules), _latex_row(map(_latex, lower_row))]


def _latex_body(table: Table) -> Iterator[str]:
    """The table's rows, with each column's best in bold."""
    best = table.best()
    for place, row in enumerate(table.rows):
        if row.starts_a_block and place > 0:
            yield r"\midrule"
        cells = []
        for column, cell in enumerate(row.cells):
            text = _latex(str(cell))
            cells.append(rf"\textbf{{{text}}}" if (place, column) in best else text)
        yield _latex_row([_latex_name(row, table), *cells])


def _latex_name(row: TableRow, table: Table) -> str:
    """If the row's name begins with a variant that has a `latex_name`, that takes its place and is not escaped."""
    if row.aside:
        return r"\quad " + _latex(row.name)
    variants = [name for name in table.latex_names if row.name == name or row.name.startswith(f"{name}, ")]
    variant = max(variants, key=len, default="")  # A variant's name may itself have a comma.
    latex_name = table.latex_names[variant] if variants else None
    if not latex_name:
        return _latex(row.name)
    return latex_name + _latex(row.name.removeprefix(variant))
