"""Builds terminal output. No text is interpreted as markup."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sim.text import escape_controls


def make_console() -> Console:
    """Return a console for stdout, 120 columns wide if stdout is not a terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    return console


def make_text(content: object, style: str = "") -> Text:
    """Return `content` as one line in `style`. Only leading newlines are kept, so data cannot forge a line."""
    if isinstance(content, Text):
        return content
    escaped_text = escape_controls(str(content))
    line = escaped_text.lstrip("\n")
    return Text(escaped_text.removesuffix(line) + line.replace("\n", "\\n"), style)


def make_paragraph(lines: Iterable[object], style: str = "") -> Text:
    """Return `lines` in `style`, joined by newlines."""
    return Text("\n").join(make_text(line, style) for line in lines)


def make_table(headings: Iterable[object], rows: Iterable[Iterable[object]] = ()) -> Table:
    """Return a table of `rows`, with one column for each of `headings`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(make_text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(make_text, row))
    return table
