"""Combines a template, the styles, the scripts and the runs into one file."""

import os
from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from rich.text import Text

from sim.experiments.explain import Explanation
from sim.report.calls import FindCall
from sim.report.html.content import RunContent, collect_content
from sim.report.html.payload import pack_json, pack_run
from sim.report.html.section_table import SectionTable
from sim.report.redaction import OutputRedactor
from sim.report.runs import Row, build_outcome_legend, build_result_rows
from sim.report.text import format_source_label
from sim.runtime.result import RunResult
from sim.runtime.tracebacks import describe_error
from sim.text import escape_controls

MAX_EVENT_COUNT = 1_000_000  # per page, because a browser keeps all of them in memory
_DIRECTORY = Path(__file__).parent
_STYLES = ("page", "timeline", "tree", "details", "sweep", "hunt")
# In dependency order: they are concatenated into one module.
_SCRIPTS = """dom router sections run matching scale drawing lanes timeline tree event-list diff comparison inspector
    stepping viewer controls commands grid runs sweep hunt main""".split()  # noqa: SIM905


class ExplainedRun(NamedTuple):
    result: RunResult
    explanation: Explanation
    find_call: FindCall
    name: str = ""  # of its column, if that is not the variant


class _Column(NamedTuple):
    name: str
    block: int  # the index of its packed run
    explanation: Explanation
    error_text: str


class _View(NamedTuple):
    """Runs that are shown side by side."""

    title: str
    description: str
    columns: list[_Column]
    rows: list[Row]
    legend: list[str]
    initial_column: int  # it is shown even if only one column fits


class Page:
    """Collects views. Runs are packed in `render`, when the redactor has seen the content of all of them."""

    def __init__(self) -> None:
        self.views: list[_View] = []
        self.event_count = 0
        self.redactor = OutputRedactor()
        self._table = SectionTable(self.redactor)
        self._runs: list[tuple[RunResult, Explanation, RunContent]] = []

    @property
    def run_count(self) -> int:
        return len(self._runs)

    def add_view(
        self, title: str, runs: Sequence[ExplainedRun], description: str = "", initial_column: int = 0
    ) -> int:
        """Add a view of `runs` under `title` and `description`, and return its index.

        If not all of them fit, the run with the index `initial_column` is among those shown.
        """
        results = [run.result for run in runs]
        variants = [result.variant for result in results]
        columns = []
        for result, explanation, find_call, label in runs:
            self.redactor.scan_run(result)
            # A variant may have been recorded twice, with different settings.
            name = label or result.variant + f" ({result.digest[:6]})" * (variants.count(result.variant) > 1)
            columns.append(_Column(name, len(self._runs), explanation, self._format_error(result)))
            self._runs.append((result, explanation, collect_content(result, find_call, self._table)))
            self.event_count += len(result.events)
        rows, legend = build_result_rows(results), build_outcome_legend(results)
        self.views.append(_View(title, description, columns, rows, legend, initial_column))
        return len(self.views) - 1

    def sanitize(self, text: str) -> str:
        """Return `text` without credentials, and with control characters escaped."""
        return escape_controls(self.redactor.redact_text(text))

    def render(self, template: str, model: str, **context: object) -> bytes:
        """Return the page from `template` and its variables `context`, labelled with the source `model`."""
        sanitize = lru_cache(maxsize=4096)(self.sanitize)  # names and subjects repeat
        environment = Environment(
            loader=FileSystemLoader(_DIRECTORY / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: value if isinstance(value, Markup) else sanitize(str(value)),
        )
        environment.tests["warning"] = _is_warning
        script = _read_assets("scripts", _SCRIPTS, "js")
        page = environment.get_template(template).render(
            style=_read_assets("styles", _STYLES, "css"),
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            views=self.views,
            blocks=[pack_run(*run, self.redactor, sanitize) for run in self._runs],
            sections=pack_json(self._table.to_json()),
            # Each heading has the label, so that a screenshot includes it.
            label=" (scripted)" if model == "scripted" else "",
            source=format_source_label(model),
            **context,
        )
        return page.encode()

    def _format_error(self, result: RunResult) -> str:
        return self.redactor.redact_text(shorten_paths(describe_error(result.error))) if result.error else ""


def shorten_paths(text: str) -> str:
    """Return `text` without the working directory in the paths of its tracebacks, since pages are shared."""
    return text.replace(f'"{Path.cwd()}{os.sep}', '"')


def _is_warning(cell: object) -> bool:
    """Return True if the terminal shows the table cell `cell` in a warning colour."""
    styles = [cell.style, *(span.style for span in cell.spans)] if isinstance(cell, Text) else []
    return any(style not in ("", "dim") for style in styles)


def _read_assets(directory: str, names: Sequence[str], suffix: str) -> Markup:
    paths = (_DIRECTORY / directory / f"{name}.{suffix}" for name in names)
    return Markup("\n".join(path.read_text("utf-8") for path in paths))
