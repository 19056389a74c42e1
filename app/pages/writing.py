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

# Names are never read as mathematics, the browser draws the text, and equal figures give equal bytes.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "unida",
}
_STYLE |= {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "figure.constrained_layout.use": True}
_STYLE["pdf.fonttype"] = 42  # Publishers refuse the default, Type 3.
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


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
    files = [stem.with_name(f"{stem.name}.{kind}") for kind in ("pdf", "png")]
    for file in files:
        write_whole(file, rendered(figure, file.suffix[1:]))
    return files


def embedded(figure: Figure) -> str:
    return data_uri("svg+xml", rendered(figure, "svg"))


def short(name: str, most: int = 24) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(printable) <= most else printable[: most - 1] + "…"


def ending(path: str, most: int) -> str:
    """As `short`, but keeps the end, where a file's name is."""
    return short(path[::-1], most)[::-1]


def _with_code(text: str) -> Markup:
    """Whatever is between backticks is set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def page_text(template: Path, **values: Any) -> str:
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters |= {"short": short, "ending": ending, "with_code": _with_code}
    pages.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    return pages.get_template(template.name).render(**values)


def write_page(path: Path, template: Path, **values: Any) -> Path:
    write_whole(path, page_text(template, **values).encode(errors="replace"))
    return path
