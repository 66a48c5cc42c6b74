"""The results table of one seed, with a column for each variant."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from sim.journal.events import Measured, Settled, Verdict
from sim.report.costs import TOOL_COST_METRIC, compute_total_cost
from sim.report.terminal import make_console, make_paragraph, make_table, make_text
from sim.report.text import format_number, format_source_label
from sim.runtime.result import CheckResult, RunResult
from sim.text import format_dollars

_MAX_LINE_COUNT = 8
_MAX_COLUMN_COUNT = 4
_OUTCOME_STYLES = {"lost": "bold red", "processed_twice": "yellow", "not_hit": "dim"}
_OUTCOME_DESCRIPTIONS = {
    "recovered": "a correct copy was processed",
    "absorbed": "the result was correct without a correct copy",
    "injected": "it was injected, and the checks show the effect",
    "not_hit": "it matched nothing",
}
type Row = list[object]


def print_runs(results: Sequence[RunResult], next_step: str = "") -> None:
    """Print the table and the failures of `results`, then the suggested commands in `next_step`."""
    console, first_result = make_console(), results[0]
    console.print(make_text(f"{first_result.scenario.name}, seed {first_result.seed}", "bold"))
    if first_result.scenario.description:
        console.print(make_paragraph(first_result.scenario.description.strip().split("\n")))
    if any(result.model_calls for result in results):
        console.print(make_text(f"Model: {format_source_label(first_result.model)}"))
    width = max(len(result.variant) for result in results)
    for result in results:
        if result.scenario.summary:
            console.print(
                make_text(f"  {result.variant:<{width}}  ", "bold") + make_text(result.scenario.summary)
            )
    for start in range(0, len(results), _MAX_COLUMN_COUNT):
        columns = results[start : start + _MAX_COLUMN_COUNT]
        console.print()
        console.print(make_table(["", *(result.variant for result in columns)], build_result_rows(columns)))
    if legend := build_outcome_legend(results):
        console.print(make_text(f"({'; '.join(legend)})", "dim"))
    for result in results:
        if lines := list(_iter_failure_lines(result)):
            overflow = [f"and {len(lines) - _MAX_LINE_COUNT} more"] if len(lines) > _MAX_LINE_COUNT else []
            console.print(make_text(f"\nWhat went wrong under {result.variant}:", "bold"))
            console.print(make_paragraph(f"  {line}" for line in lines[:_MAX_LINE_COUNT] + overflow))
    if next_step:
        commands = make_paragraph(next_step.replace("\n", "\n      ").split("\n"))
        console.print(make_text("\nNext: ", "bold") + commands, soft_wrap=True)


def build_result_rows(results: Sequence[RunResult]) -> list[Row]:
    """Return the table rows: each has a label, then one cell for each of `results`."""
    return [
        *_iter_metric_rows(results),
        *_iter_fault_rows(results),
        *_iter_check_rows(results),
        *_iter_cost_rows(results),
    ]


def build_outcome_legend(results: Sequence[RunResult]) -> list[str]:
    """Return a definition of each non-obvious fault outcome that occurs in `results`."""
    outcomes = {fault.outcome for result in results for fault in result.faults}
    return [
        f"{outcome.replace('_', ' ')}: {description}"
        for outcome, description in _OUTCOME_DESCRIPTIONS.items()
        if outcome in outcomes
    ]


def _iter_metric_rows(results: Sequence[RunResult]) -> Iterator[Row]:
    columns = [{event.name: event for event in result.of(Measured)} for result in results]
    for name in dict.fromkeys(name for column in columns for name in column):
        label = get_metric_label(results[0], name)
        yield [label, *(format_metric_value(column[name]) if name in column else "" for column in columns)]


def get_metric_label(result: RunResult, name: str) -> str:
    """Return the label that the scenario of `result` gives the metric `name`."""
    return result.scenario.labels.get(name, name.replace("_", " "))


def format_total_cost(result: RunResult) -> str:
    """Return the estimated cost of the model calls and tools in `result`."""
    return format_dollars(compute_total_cost(result.cost, result.metrics))


def format_metric_value(event: Measured) -> str:
    """Return the value of the metric in `event`, with its maximum if it has one."""
    return format_number(event.value) + ("" if event.out_of is None else f" of {event.out_of:,}")


def _iter_fault_rows(results: Sequence[RunResult]) -> Iterator[Row]:
    for name in dict.fromkeys(fault.name for result in results for fault in result.faults):
        columns = [[fault for fault in result.faults if fault.name == name] for result in results]
        targets = list(dict.fromkeys(fault.target for column in columns for fault in column if fault.target))
        target_label = f"{len(targets)} targets" if len(targets) > 1 else "".join(targets)
        cells = [_format_outcomes([fault.outcome for fault in column]) for column in columns]
        yield [f"{name}: {target_label}" if target_label else name, *cells]


def _format_outcomes(outcomes: Sequence[str]) -> Text:
    labels = [
        make_text(
            (f"{outcomes.count(outcome)} " if len(outcomes) > 1 else "") + outcome.replace("_", " "),
            _OUTCOME_STYLES.get(outcome, ""),
        )
        for outcome in dict.fromkeys(outcomes)
    ]
    return Text(", ").join(labels)


def _iter_check_rows(results: Sequence[RunResult]) -> Iterator[Row]:
    for name in dict.fromkeys(name for result in results for name in result.checks):
        yield [f"check {name}", *(_format_check(result.checks.get(name)) for result in results)]


def _format_check(check: CheckResult | None) -> Text:
    if check is None or check.ok:
        return make_text("holds" if check else "")
    return (
        make_text("fails (expected)", "yellow") if check.expected_to_fail else make_text("FAILS", "bold red")
    )


def _iter_cost_rows(results: Sequence[RunResult]) -> Iterator[Row]:
    if any(result.model_calls for result in results):
        yield ["model calls", *(format_number(result.model_calls) for result in results)]
        if not all(result.tokens in result.metrics.values() for result in results):
            yield ["tokens", *(format_number(result.tokens) for result in results)]
    if any(TOOL_COST_METRIC in result.metrics for result in results):
        yield ["model cost", *(format_dollars(result.cost) for result in results)]
    if any(result.model_calls or TOOL_COST_METRIC in result.metrics for result in results):
        yield ["estimated cost", *map(format_total_cost, results)]
    yield ["virtual time", *(f"{result.virtual_seconds:,.1f} s" for result in results)]
    yield ["digest", *(result.digest[:12] for result in results)]


def _iter_failure_lines(result: RunResult) -> Iterator[str]:
    if result.error:
        yield str(result.error_line)
    for verdict in result.of(Verdict):
        if not verdict.ok:
            yield f"{verdict.subjects[0]} {verdict.outcome}" + (
                f": {verdict.detail}" if verdict.detail else ""
            )
    for check in result.checks.values():
        is_covered_by_verdicts = check.expected_to_fail and result.of(Verdict)
        if not check.ok and not is_covered_by_verdicts:
            yield f"check {check.name} failed" + (f": {check.detail}" if check.detail else "")
    if pending_count := sum(event.state == "pending" for event in result.of(Settled)):
        yield f"messages still pending at the end: {pending_count} (`await run.quiet()` waits for those in transit)"
