"""The page for a sweep: a heat map, cost against outcome, the predictions, and each cell's worst run."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.experiments.explain.recording import explain_by_rerun
from sim.experiments.sweep import CellSummary, Comparison, Estimate, StoredSweep, Summary, read_sweep
from sim.experiments.sweep.seeds import format_seeds
from sim.report.html.chart import build_chart
from sim.report.html.page import ExplainedRun, Page
from sim.report.html.payload import pack_json
from sim.report.sweep import format_compact, format_comparison_row, format_point_label
from sim.runtime.result import RunResult
from sim.text import print_stderr

_MAX_TIMELINE_COUNT = 500
_MAX_TIMELINE_EVENT_COUNT = 300_000


class _HeatMapCell(NamedTuple):
    """One measure in one cell."""

    mean: str
    interval: str
    shade: float  # from 0 to 1


class _WorstRun(NamedTuple):
    """The worst run of a cell."""

    view: int | None
    note: str  # the reason that the view is missing or shows another run
    command: str


def render_sweep_page(stored: StoredSweep, reruns: int | None) -> bytes:
    """Return the page of the sweep `stored`. Raise `BadInput` if the sweep is unfinished.

    Unless `reruns` is 0, user code is run again to obtain prompts, tracebacks and findings.
    """
    summary, page = read_sweep(stored.path), Page()
    cells = tuple(replace(cell, axes=page.redactor.redact_fields(cell.axes)) for cell in summary.cells)
    summary = replace(summary, cells=cells)
    heat_maps = {measure: _build_heat_map(summary, measure) for measure in summary.measures}
    headline = heat_maps.get(summary.headline) or _build_heat_map(summary, summary.headline)
    # The page opens on the first of these, and if the timelines do not all fit, the last are omitted.
    worst_first = sorted(summary.cells, key=lambda c: (-c.errors, -headline[c.index].shade, -len(c.faults)))
    worst = _add_worst_runs(stored, worst_first, page, reruns)
    points = summary.points
    max_fault_point = max(reversed(points), key=lambda point: len(point[0].faults))
    pairs = (
        c for c in summary.comparisons if (c.point, c.measure) == (max_fault_point[0].point, summary.headline)
    )
    return page.render(
        "sweep.html",
        summary.model,
        title=f"{summary.scenario}, a sweep of {summary.runs:,} runs",
        summary=summary,
        seeds=format_seeds(summary.seeds),
        draws=max(cell.draws for cell in summary.cells),
        labels={
            measure: _format_measure_label(summary, measure)
            for measure in (*summary.measures, summary.headline)
        },
        grid=[(format_point_label(point), point) for point in points],
        heat_map=headline,
        warnings=[_format_warnings(cell) for cell in summary.cells],
        chart=build_chart(summary),
        compared_at=format_point_label(max_fault_point),
        comparisons=list(map(_format_comparison, pairs)),
        score_counts=Counter(prediction.score for prediction in summary.predictions),
        data=pack_json(
            {"heatMaps": list(heat_maps.values()), "worstRuns": worst, "initialCell": worst_first[0].index}
        ),
    )


def _format_measure_label(summary: Summary, measure: str) -> str:
    limits = {cell.estimates[measure].out_of for cell in summary.cells if measure in cell.estimates}
    out_of = f" of {format_compact(limit)}" if len(limits) == 1 and (limit := limits.pop()) else ""
    return summary.measures.get(measure, measure) + out_of


def _build_heat_map(summary: Summary, measure: str) -> list[_HeatMapCell]:
    """A darker shade is worse if the direction of `measure` is known, and otherwise higher."""
    estimates = [cell.estimates.get(measure) for cell in summary.cells]
    means = [estimate.mean for estimate in estimates if estimate]
    low, high = min(means, default=0), max(means, default=0)
    if measure == summary.headline and summary.better == "higher":
        low, high = high, low

    def build_cell(estimate: Estimate | None) -> _HeatMapCell:
        if estimate is None:
            return _HeatMapCell("no value", "", 0)
        interval = _format_interval(estimate.interval)
        shade = abs((estimate.mean - low) / ((high - low) or 1))
        return _HeatMapCell(format_compact(estimate.mean), interval, round(shade, 3))

    return list(map(build_cell, estimates))


def _format_interval(interval: tuple[float, float] | None) -> str:
    return "95% CI {} to {}".format(*map(format_compact, interval)) if interval else ""


def _format_comparison(pair: Comparison) -> list[object]:
    variants, _, *tests = format_comparison_row(pair)
    return [variants, format_compact(pair.difference), _format_interval(pair.interval), *tests]


def _format_warnings(cell: CellSummary) -> list[str]:
    """Return the counts that qualify the mean of `cell`."""
    counts = {"not covered": cell.not_covered, "raised": cell.errors}
    counts |= {f"{fault} not hit": outcomes.get("not_hit", 0) for fault, outcomes in cell.outcomes.items()}
    return [f"{label}: {count:,}" for label, count in counts.items() if count]


def _add_worst_runs(
    stored_sweep: StoredSweep, worst_first: list[CellSummary], page: Page, reruns: int | None
) -> list[_WorstRun]:
    with _open_source(stored_sweep) as source:
        runs = {cell.index: _add_worst_run(stored_sweep, cell, source, page, reruns) for cell in worst_first}
    worst = {
        index: _WorstRun(view, page.sanitize(note), page.sanitize(command))
        for index, (view, note, command) in runs.items()
    }
    if omitted_runs := [run for run in worst.values() if run.command and run.view is None]:
        print_stderr(f"Cells with no timeline: {len(omitted_runs):,}. {omitted_runs[0].note}")
    return [worst[index] for index in sorted(worst)]


def _add_worst_run(
    stored_sweep: StoredSweep, cell: CellSummary, source: Source, page: Page, reruns: int | None
) -> _WorstRun:
    """Add the first run of `cell` that raised, or if none can be reproduced, the worst run that finished."""
    seeds = [seed for seed in (cell.first_error_seed, cell.worst_seed) if seed is not None]
    if not seeds:
        return _WorstRun(None, "The cassette lacks calls that this cell's runs need.", "")
    error_note = f"Seed {cell.first_error_seed} raised {cell.first_error}. " if cell.errors else ""
    if len(page.views) >= _MAX_TIMELINE_COUNT or page.event_count >= _MAX_TIMELINE_EVENT_COUNT:
        note = "The page is at its size limit: run this cell with --record FILE, and report on that."
        return _WorstRun(None, error_note + note, _format_command(page, stored_sweep, cell, seeds[0]))
    for seed in seeds:
        try:
            result = _load_run(stored_sweep, cell, seed, source, reruns != 0)
        except (BadInput, RunFailed) as error:
            note = f"It could not be repeated: {error}"
        else:
            find_call = source.cassette.find_call if source.cassette else lambda key: None
            explanation = explain_by_rerun(
                result, partial(stored_sweep.load_program, cell.index), source, reruns
            )
            view = page.add_view(f"seed {seed}", [ExplainedRun(result, explanation, find_call)])
            fallback_note = (
                "" if seed == seeds[0] else f"{error_note}{note} This is the worst run that finished."
            )
            return _WorstRun(view, fallback_note, _format_command(page, stored_sweep, cell, seed))
    return _WorstRun(None, error_note + note, _format_command(page, stored_sweep, cell, seeds[0]))


def _load_run(
    stored_sweep: StoredSweep, cell: CellSummary, seed: int, source: Source, may_run_code: bool
) -> RunResult:
    manifest = stored_sweep.manifest
    if manifest.has_user_code and not may_run_code and seed != cell.worst_seed:  # only its journal is stored
        raise BadInput("--reruns 0 runs none of your code.")
    if manifest.has_user_code and may_run_code and not manifest.cassette:
        with suppress(BadInput, RunFailed):  # fall back to the stored journal, which has no prompts
            return stored_sweep.rerun(cell, seed, source, force_execution=True)
    return stored_sweep.rerun(cell, seed, source)


def _format_command(page: Page, stored_sweep: StoredSweep, cell: CellSummary, seed: int) -> str:
    arguments = ["python", "-m", "sim"]
    for argument in stored_sweep.manifest.get_run_arguments(cell, seed):
        name, separator, value = argument.partition("=")
        [value] = page.redactor.redact_fields({name: value}).values()
        arguments.append(page.redactor.redact_text(name + separator + value))
    return shlex.join(arguments)


@contextmanager
def _open_source(stored_sweep: StoredSweep) -> Iterator[Source]:
    """Yield the source of the reruns: the sweep's cassette, or else a temporary scripted recording."""
    manifest = stored_sweep.manifest
    if manifest.cassette and Path(manifest.cassette).is_file():
        with stored_sweep.open_source(manifest.cassette) as source:
            yield source
    else:
        with (
            TemporaryDirectory() as directory,
            Source(
                record=Path(directory, "calls.jsonl"),
                draws=manifest.draws,
                stand_ins=True,
                format_version=manifest.version,
            ) as source,
        ):
            yield source
