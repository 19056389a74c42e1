"""Filling the templates, and embedding pictures in them."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from ..extract.files.writing import write_whole
from .thumbnails import data_uri

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A class's name may have dollar signs.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser draws the text.
    "svg.hashsalt": "unida",  # Equal figures give equal bytes.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # A date would make equal figures differ.


@contextmanager
def figure_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata=_NO_DATE.get(kind))
    return buffer.getvalue()


def save_for_print(figure: Figure, stem: Path) -> list[Path]:
    """Write the figure as a PDF and as a PNG, and give those files."""
    files = []
    for kind in ("pdf", "png"):
        file = stem.with_name(f"{stem.name}.{kind}")
        write_whole(file, rendered(figure, kind))
        files.append(file)
    return files


def embedded(figure: Figure) -> str:
    """Give the figure as the data URI of an SVG."""
    return data_uri("svg+xml", rendered(figure, "svg"))


def short(name: str, most: int = 24) -> str:
    """Cut a name to at `most` so many characters, all of them printable."""
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(printable) <= most else printable[: most - 1] + "…"


def ending(path: str, most: int) -> str:
    """Cut a path as `short` does, but keep its end, where a file's name is."""
    return short(path[::-1], most)[::-1]


def _with_code(text: str) -> Markup:
    """Escape a text, and set whatever is between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def page_text(template: Path, **values: Any) -> str:
    """Fill a template, which may include or extend the files beside it and those of this folder."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters |= {"short": short, "ending": ending, "with_code": _with_code}
    pages.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    return pages.get_template(template.name).render(**values)


def write_page(path: Path, template: Path, **values: Any) -> Path:
    write_whole(path, page_text(template, **values).encode(errors="replace"))
    return path
