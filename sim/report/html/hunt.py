"""The page for a hunt: each shrunk failure beside its baseline, and each variant's coverage grid."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any, NamedTuple

from msgspec.structs import replace
from rich.text import Text

from sim.codec import encode
from sim.exchange.source import Source
from sim.experiments.explain.findings import explain_run
from sim.experiments.hunt import Counterexample
from sim.experiments.hunt.grid import Case, CoverageGrid
from sim.experiments.hunt.runner import execute_quietly
from sim.experiments.hunt.trial import get_changed_fields
from sim.journal.events import FaultInjected
from sim.report.html.coverage import OUTCOMES, CoverageRow, CoverageTable, build_coverage_table
from sim.report.html.page import ExplainedRun, Page, shorten_paths
from sim.report.html.payload import pack_json
from sim.report.hunt import (
    HuntReport,
    format_coverage,
    format_failure_details,
    format_failure_title,
    format_summary,
)
from sim.runtime.program import Program
from sim.runtime.result import RunResult

_MAX_EVENT_COUNT = 300_000  # later runs get no timeline
type Link = dict[str, int]  # parameters of the page's URL fragment


class HuntedVariant(NamedTuple):
    report: HuntReport
    program: Program
    grid: CoverageGrid | None  # None if the hunt ended before its baseline run did


class _Failure(NamedTuple):
    name: str  # of the check or the exception
    kinds: list[str]  # of its faults
    title: str
    details: str
    command: str
    link: Link | None


class _VariantSection(NamedTuple):
    name: str
    summary: str
    notes: str
    failures: list[_Failure]
    table: CoverageTable
    baseline_link: Link | None


def render_hunt_page(variants: Sequence[HuntedVariant], cassette: Path | None, draws: int | None) -> bytes:
    """Return the page of `variants`, which were hunted with `cassette`, if any, and `draws`.

    The baseline of each failure is run offline. Raise `BadInput` or `GaveOut` as `execute_run` does.
    """
    page = Page()
    with _open_offline_source(cassette) as source:
        sections = [_add_variant(page, variant, source, draws) for variant in variants]
    cells = [
        _describe_cell(page, section, row, kind)
        for section in sections
        for row in section.table.rows
        for kind in section.table.kinds
        if kind in row.cells
    ]
    links = [each.link for section in sections for each in section.failures if each.link]
    data = {
        "cells": cells,
        "viewTitles": [page.sanitize(view.title) for view in page.views],
        "initialView": links[0]["view"] if links else 0 if page.views else None,
    }
    return page.render(
        "hunt.html",
        variants[0].report.hunt.model,
        title=f"Hunt in {variants[0].program.scenario.name}",
        variants=sections,
        outcomes=OUTCOMES,
        data=pack_json(data),
    )


def _add_variant(page: Page, variant: HuntedVariant, source: Source, draws: int | None) -> _VariantSection:
    (hunt, reports), program, grid = variant
    failures = [
        _Failure(
            failure.check or failure.error or "",
            [fault.kind for fault in failure.result.scenario.faults.values()],
            format_failure_title(failure),
            _join_lines(format_failure_details(failure, shows_output=True)),
            command,
            _add_failure_view(page, failure, program, source),
        )
        for failure, _, command, _ in reports
    ]
    baseline_link = None
    if grid and page.event_count < _MAX_EVENT_COUNT:
        source.draws = draws
        run = _explain_with_calls(grid.baseline, "baseline", program, source)
        baseline_link = {
            "view": page.add_view(f"{hunt.variant}: the baseline run", [run]),
            "run": page.run_count - 1,
        }
    table = (
        build_coverage_table(grid.iter_cases(), grid.baseline.events)
        if grid
        else build_coverage_table((), ())
    )
    notes = _join_lines(format_coverage(hunt))
    return _VariantSection(hunt.variant, format_summary(hunt), notes, failures, table, baseline_link)


def _add_failure_view(page: Page, failure: Counterexample, program: Program, source: Source) -> Link | None:
    """Add `failure` beside the same seed and schedule without faults, and return the link to its first fault."""
    if page.event_count >= _MAX_EVENT_COUNT:
        return None
    source.draws, result = failure.draws, failure.result
    runs = [_explain_with_calls(result, "failure", program, source)]
    if result.scenario.faults:
        baseline = execute_quietly(program, replace(result.scenario, faults={}), failure.seed, source)
        runs.insert(0, runs[0]._replace(result=baseline, explanation=explain_run(baseline), name="baseline"))
    view = page.add_view(
        f"{failure.variant}: {format_failure_title(failure)}", runs, initial_column=len(runs) - 1
    )
    faults = (index for index, event in enumerate(result.events) if type(event) is FaultInjected)
    first_fault = next(faults, None)
    return {"view": view} | ({} if first_fault is None else {"run": page.run_count - 1, "event": first_fault})


def _explain_with_calls(result: RunResult, name: str, program: Program, source: Source) -> ExplainedRun:
    assert source.cassette
    if source.records:  # a hunt without a cassette keeps no calls
        execute_quietly(program, result.scenario, result.seed, source)
    return ExplainedRun(result, explain_run(result), source.cassette.find_call, name)


@contextmanager
def _open_offline_source(cassette: Path | None) -> Iterator[Source]:
    """Yield a source that only reads `cassette`, or without one, records the scripted model to a temporary file."""
    with TemporaryDirectory() as directory:
        record = None if cassette else Path(directory, "calls.jsonl")
        with Source(cassette=cassette, record=record, stand_ins=True) as source:
            yield source


def _describe_cell(page: Page, section: _VariantSection, row: CoverageRow, kind: str) -> list[Any]:
    """Return the title, the cases and the labelled links of the cell of `kind` in `row`."""
    cases = row.cells[kind].cases
    failed_names = {name for case in cases for name in case.failures}
    failures = [each for each in section.failures if each.link and each.name in failed_names]
    links = [
        (
            page.sanitize(f"Shrunk failure of {each.name}, with {' + '.join(each.kinds) or 'no fault'}"),
            each.link,
        )
        for each in [each for each in failures if kind in each.kinds] or failures
    ]
    if section.baseline_link and isinstance(row.site, int):
        links.append(("Show in the baseline", section.baseline_link | {"event": row.site}))
    return [page.sanitize(f"{kind} on: {row.label}"), [_describe_case(page, case) for case in cases], links]


def _describe_case(page: Page, case: Case) -> tuple[str, str, str]:
    fields = get_changed_fields(case.fault)
    settings = ", ".join(f"{key} = {encode(value).decode()}" for key, value in fields.items())
    label = " ".join(filter(None, (OUTCOMES[case.outcome][1], ", ".join(case.failures))))
    return page.sanitize(settings), case.outcome, page.sanitize(label)


def _join_lines(lines: Iterable[Text]) -> str:
    return shorten_paths(dedent("\n".join(line.plain for line in lines)))
