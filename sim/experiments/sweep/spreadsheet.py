"""`runs.csv`: the rows in a format for spreadsheets."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from sim.experiments.sweep.assignments import format_value
from sim.experiments.sweep.manifest import Cell, Manifest
from sim.experiments.sweep.rows import Row
from sim.recording.call import get_draw

# Text that a spreadsheet parses as a formula, a number, a date or a boolean.
_CONVERTIBLE_TEXT = re.compile(
    r"(?i)[\t\r\n']|\s*(?:[-=+@\uff0b\uff0d\uff1d\uff20]|(?:\d[-\d\s.,:/e%]*|true|false)$)"
)


def escape_text(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would convert it."""
    return f"'{text}" if _CONVERTIBLE_TEXT.match(text) else text


def write_csv(file: TextIO, manifest: Manifest, measures: Sequence[str], rows: Iterable[Row]) -> None:
    """Write the `rows` of `manifest` to `file`, with a column for each of `measures`. Missing values are empty."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    axes = [f"axes.{key}" for key in manifest.cells[0].axes]
    fixed_columns = [
        "scenario",
        "model",
        "variant",
        "faults",
        *axes,
        "seed",
        "draw",
        "status",
        "digest",
        "error",
    ]
    writer.writerow(
        map(
            escape_text,
            [*fixed_columns, *(f"metrics.{name}" if name in fixed_columns else name for name in measures)],
        )
    )
    sweep = [escape_text(manifest.get_scenario(0).name), escape_text(manifest.model)]
    cells = [[*sweep, *_format_cell(cell)] for cell in manifest.cells]
    for row in rows:
        run = [row.seed, get_draw(row.seed, manifest.draws), row.status, row.digest]
        error = row.error and escape_text(row.error)
        writer.writerow([*cells[row.cell], *run, error, *map(row.get_measures().get, measures)])


def _format_cell(cell: Cell) -> list[object]:
    axes = (
        value if type(value) in (int, float) else escape_text(format_value(value))
        for value in cell.axes.values()
    )
    return [escape_text(cell.variant), escape_text(" + ".join(cell.faults)), *axes]
