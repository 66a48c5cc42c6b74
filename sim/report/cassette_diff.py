"""A comparison of cassettes, as plain text that suits a pager or a review comment, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from sim.experiments.call_diff import CallComparison
from sim.experiments.cassette_diff import CassetteComparison, RunChanges, Totals
from sim.report.diff import format_change, format_title, iter_text_change_lines
from sim.report.text import format_source_label
from sim.text import escape_controls, format_count, format_dollars

_MAX_SETTING_COUNT = 24


def to_json(comparison: CassetteComparison) -> dict[str, Any]:
    """Return `comparison` as `sim cassette diff --json` prints it, with each changed text in full."""
    runs = [
        {
            "a": run.a and format_title(run.a),
            "b": run.b and format_title(run.b),
            "differs": run.differs,
            "inputs": [change._asdict() for change in run.difference.inputs] if run.difference else [],
            "outcomes": [change._asdict() for change in run.difference.outcomes] if run.difference else [],
            **asdict(run.calls),
            "totals": [totals._asdict() for totals in run.totals],
        }
        for run in comparison.runs
    ]
    return {"differs": comparison.differs, "models": comparison.models, "runs": runs}


def format_comparison(comparison: CassetteComparison) -> str:
    """Return `comparison` as lines of text. No recorded text can start a line or control the terminal."""
    labels = dict.fromkeys(format_source_label(model) for model in comparison.models if model)
    lines = [f"Model: {' -> '.join(labels)}"]
    changed_runs = [run for run in comparison.runs if run.differs]
    for run in changed_runs:
        lines += ["", _format_heading(run), *(f"  {line}" for line in _iter_run_lines(run))]
    if not changed_runs:
        lines.append("The runs and their calls are the same.")
    elif len(comparison.runs) > 1:
        same_count = sum(not run.differs for run in comparison.runs if run.difference)
        old, new = (_add_totals([run.totals[side] for run in comparison.runs]) for side in (0, 1))
        lines += ["", f"In all: {_format_totals(old, new)}"]
        lines += [f"Unchanged: {format_count(same_count, 'run')}"] * bool(same_count)
    return "\n".join(escape_controls(line).replace("\n", "\\n") for line in lines)


def _format_heading(run: RunChanges) -> str:
    if run.a and run.b:
        return " -> ".join(dict.fromkeys(map(format_title, (run.a, run.b))))
    if run.a:
        return f"Removed: {format_title(run.a)}"
    return f"Added: {format_title(run.b)}" if run.b else "Calls of no recorded run, such as those of a sweep"


def _iter_run_lines(run: RunChanges) -> Iterator[str]:
    difference = run.difference
    if difference:
        # A role's prompt is shown below, in words.
        inputs = [
            each
            for each in difference.inputs
            if not (each.name.endswith(".prompt") and run.calls.changed_count)
        ]
        yield from (f"setting {format_change(change)}" for change in inputs[:_MAX_SETTING_COUNT])
        if len(inputs) > _MAX_SETTING_COUNT:
            yield f"and {len(inputs) - _MAX_SETTING_COUNT:,} more settings: see --json"
    yield from iter_text_change_lines(run.calls.changes)
    if difference:
        yield from map(format_change, difference.outcomes)
        if not (run.calls.changed_count or difference.outcomes) and difference.divergence_index is not None:
            yield f"The journals differ from event {difference.divergence_index:,}: see `sim diff`."
    yield f"Calls: {_format_call_counts(run.calls)}"
    yield f"Total: {_format_totals(*run.totals)}"


def _format_call_counts(calls: CallComparison) -> str:
    counts = {
        "changed": calls.changed_count,
        "added": calls.added_count,
        "removed": calls.removed_count,
        "with only other ids, metadata or timing": calls.metadata_count,
        "the same": calls.equal_count,
    }
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _add_totals(items: Sequence[Totals]) -> Totals:
    costs = [item.cost for item in items]
    cost = None if None in costs else sum(filter(None, costs))
    return Totals(sum(item.model_calls for item in items), sum(item.tokens for item in items), cost)


def _format_totals(old: Totals, new: Totals) -> str:
    def format_pair(left: str, right: str) -> str:
        return left if left == right else f"{left} -> {right}"

    return (
        f"model calls {format_pair(f'{old.model_calls:,}', f'{new.model_calls:,}')}, "
        f"tokens {format_pair(f'{old.tokens:,}', f'{new.tokens:,}')}, "
        f"cost {format_pair(format_dollars(old.cost), format_dollars(new.cost))}"
    )
