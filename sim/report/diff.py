"""A comparison of runs, for the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from rich.console import RenderableType

from sim.codec import encode
from sim.experiments.call_diff import TextChange
from sim.experiments.diff import Change, Comparison, Difference
from sim.journal.formatting import format_event, format_time, truncate_line
from sim.report.terminal import make_console, make_paragraph, make_table, make_text
from sim.report.text import format_number, format_source_label
from sim.runtime.result import RunResult
from sim.text import format_count, format_dollars

_MAX_ROW_COUNT = 24
_CONTEXT_LENGTH = 30  # characters shown before the first difference of two long texts


def to_json(comparison: Comparison) -> dict[str, Any]:
    """Return `comparison` as `sim diff --json` prints it."""
    return {
        "differs": comparison.differs,
        "pairs": [_serialize_pair(pair) for pair in comparison.pairs],
        "only_in_a": [_serialize_run(run) for run in comparison.only_in_a],
        "only_in_b": [_serialize_run(run) for run in comparison.only_in_b],
    }


def _serialize_run(run: RunResult) -> dict[str, Any]:
    names = {"scenario": run.scenario.name, "variant": run.variant, "seed": run.seed}
    return names | {"model": run.model, "digest": run.digest}


def _serialize_pair(pair: Difference) -> dict[str, Any]:
    def to_rows(changes: Sequence[Change]) -> list[dict[str, Any]]:
        return [change._asdict() for change in changes]

    first_difference, index = None, pair.divergence_index
    if index is not None:
        first_difference = {
            "event": index,
            "a": _describe_event(pair.a, index),
            "b": _describe_event(pair.b, index),
        }
        first_difference["fields"] = to_rows(pair.fields)
        first_difference["texts"] = [asdict(change) for change in pair.texts]
    return {
        "a": _serialize_run(pair.a),
        "b": _serialize_run(pair.b),
        "first_difference": first_difference,
        "inputs": to_rows(pair.inputs),
        "outcomes": to_rows(pair.outcomes),
        "costs": to_rows(pair.costs),
    }


def print_comparison(comparison: Comparison) -> None:
    """Print `comparison` to the terminal."""
    console = make_console()
    runs = [run for pair in comparison.pairs for run in (pair.a, pair.b)]
    for model in dict.fromkeys(run.model for run in runs):
        console.print(make_text(f"Model: {format_source_label(model)}"))
    for pair in comparison.pairs:
        for part in _render_pair(pair):
            console.print(part)
    for side, unpaired_runs in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        for run in unpaired_runs:
            console.print(make_text(f"\nOnly in {side}: {format_title(run)}", "bold"))


def format_title(run: RunResult) -> str:
    """Return the scenario, variant and seed of `run`."""
    return f"{run.scenario.name}, {run.variant}, seed {run.seed}"


def _render_pair(pair: Difference) -> Iterator[RenderableType]:
    run_a, run_b, index = pair.a, pair.b, pair.divergence_index
    title_a, title_b = format_title(run_a), format_title(run_b)
    yield make_paragraph(
        ["", title_a] if title_a == title_b else ["", f"A: {title_a}", f"B: {title_b}"], "bold"
    )
    if index is None:
        yield make_text(f"  The same, event for event (digest {run_a.digest[:12]}).")
        return
    yield from _render_changes("inputs", pair.inputs)
    yield make_text(f"\nThey part at event {index:,}:", "bold")
    if index:
        yield make_text(f"  both  {_describe_event(run_a, index - 1)}", "dim")
    yield make_paragraph(
        [f"  A     {_describe_event(run_a, index)}", f"  B     {_describe_event(run_b, index)}"]
    )
    if pair.texts:
        yield make_paragraph(["", *iter_text_change_lines(pair.texts)])
    elif _describe_event(run_a, index) == _describe_event(run_b, index):
        yield from _render_changes("in that event", pair.fields)
    if not pair.outcomes:
        yield make_text("\nThe outcomes are the same.")
    yield from _render_changes("outcomes", pair.outcomes)
    yield from _render_changes("cost", pair.costs)


def iter_text_change_lines(changes: Sequence[TextChange]) -> Iterator[str]:
    """Yield a heading for each of `changes`, and below it the indented lines that show it."""
    for change in changes:
        repeats = f" (also in {format_count(change.call_count - 1, 'later call')})" * (change.call_count > 1)
        yield f"{change.location}: {change.label}{repeats}"
        yield from (f"  {line}" for line in change.lines)


def format_change(change: Change) -> str:
    """Return `change` as one line."""
    name, text_a, text_b, _ = _format_row(change)
    return f"{name}: {text_a} -> {text_b}"


def _describe_event(run: RunResult, index: int) -> str:
    if index == len(run.events):
        return "(the journal ends here)"
    event = run.events[index]
    subjects = f" [{truncate_line(', '.join(event.subjects))}]" if event.subjects else ""
    return f"{format_time(event.time_ns)}  {format_event(event)}{subjects}"


def _render_changes(heading: str, changes: Sequence[Change]) -> Iterator[RenderableType]:
    if changes:
        yield make_text("")
        yield make_table([heading, "A", "B", ""], map(_format_row, changes[:_MAX_ROW_COUNT]))
    if len(changes) > _MAX_ROW_COUNT:
        yield make_text(f"and {len(changes) - _MAX_ROW_COUNT:,} more: see --json", "dim")


def _format_row(change: Change) -> list[str]:
    name, value_a, value_b = change
    if type(value_a) in (int, float) and type(value_b) in (int, float):
        format_value = format_dollars if name == "cost" else format_number
        if format_value(value_a) == format_value(value_b) or name == "seed":
            return [name, str(value_a), str(value_b), ""]
        return [
            name,
            format_value(value_a),
            format_value(value_b),
            ("+" if value_b > value_a else "-") + format_value(abs(value_b - value_a)),
        ]
    text_a, text_b = _format_value(value_a), _format_value(value_b)
    common_length = sum(takewhile(bool, map(str.__eq__, text_a, text_b, strict=False)))
    skipped_count = max(0, common_length - _CONTEXT_LENGTH)
    prefix = "..." if skipped_count else ""
    return [
        name,
        prefix + truncate_line(text_a[skipped_count:]),
        prefix + truncate_line(text_b[skipped_count:]),
        "",
    ]


def _format_value(value: object) -> str:
    if isinstance(value, dict) and "kind" in value:
        return str(value["kind"])
    return "(none)" if value is None else value if isinstance(value, str) else encode(value).decode()
