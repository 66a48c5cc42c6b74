"""What a hunt found, for the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from sim.codec import encode
from sim.experiments.hunt import Counterexample, Hunt
from sim.journal.events import FaultInjected
from sim.journal.formatting import format_event, format_time
from sim.recording.redaction import REDACTED, redact_secrets
from sim.report.terminal import make_console, make_paragraph, make_text
from sim.report.text import format_source_label
from sim.runtime.command_line import format_command
from sim.text import format_count

_MAX_INJECTION_COUNT = 4
_MAX_OUTPUT_LINE_COUNT = 6
_MAX_OUTPUT_WIDTH = 160


class FailureReport(NamedTuple):
    counterexample: Counterexample
    plan: Path | None  # None if it needs no fault, or if the file could not be written
    command: str
    recording: Path | None  # None if it could not be written


class HuntReport(NamedTuple):
    hunt: Hunt
    failures: list[FailureReport]


def to_json(reports: Sequence[HuntReport]) -> dict[str, Any]:
    """Return `reports` as `sim hunt --json` prints them."""
    return {
        "failures": [_serialize_failure(failure) for report in reports for failure in report.failures],
        "hunts": [
            {key: value for key, value in vars(hunt).items() if key != "failures"}
            | {"inconclusive": hunt.inconclusive}
            for hunt, _ in reports
        ],
    }


def _serialize_failure(report: FailureReport) -> dict[str, Any]:
    failure, plan, command, recording = report
    return failure.to_json() | {
        "plan": plan and str(plan),
        "recording": recording and str(recording),
        "command": command,
    }


def print_hunts(scenario: str, reports: Sequence[HuntReport], suggests_page: bool = False) -> None:
    """Print `reports`, one for each variant of the scenario named `scenario`, and if `suggests_page`, a hint."""
    lines = [
        make_text(f"Hunt in {scenario}", "bold"),
        make_text(f"Model: {format_source_label(reports[0].hunt.model)}"),
    ]
    for hunt, failures in reports:
        lines.append(make_text(f"\n{hunt.variant}: {format_summary(hunt)}", "bold"))
        lines += format_coverage(hunt)
        for index, failure in enumerate(failures):
            lines += _format_failure(failure, shows_output=not index)
    if recordings := [each.recording for report in reports for each in report.failures if each.recording]:
        command = format_command("report", recordings[0], "--out", "failure.html")
        lines.append(
            make_text(f"\nTo explain a failure, give its recording to `sim explain`, or run: {command}")
        )
    if recordings and suggests_page:
        lines.append(
            make_text("For a page with the coverage grid and each failure's baseline, add --html FILE.")
        )
    make_console().print(make_paragraph(lines), soft_wrap=True)


def format_summary(hunt: Hunt) -> str:
    """Return the numbers of failures and runs in `hunt`."""
    if not hunt.failures:
        return f"{'inconclusive, with ' * hunt.inconclusive}no failure in {hunt.runs:,} runs"
    failures = format_count(len(hunt.failures), "failure")
    return f"{failures} in {hunt.runs:,} runs, and {hunt.shrink_runs:,} more to shrink"


def format_coverage(hunt: Hunt) -> Iterator[Text]:
    """Yield what `hunt` tried and what it could not judge, since finding no failure is not a proof."""
    if held_checks := list(dict.fromkeys([*hunt.held, *hunt.builtin_held])):
        yield make_text(f"  Never broken: {', '.join(held_checks)}")
    phases = [
        f"{name.replace('_', ' ')} "
        + (f"{each.completed:,} of {each.planned:,}" if each.planned else f"{each.runs:,} runs")
        for name, each in hunt.coverage.items()
        if each.planned or each.runs
    ]
    calls = format_count(hunt.calls, "external call")
    yield make_text(f"  Covered, for a baseline with {calls}: {', '.join(phases) or 'nothing'}")
    if not hunt.failures:
        if remaining_count := sum(each.planned - each.completed for each in hunt.coverage.values()):
            yield make_text(f"  Not covered: {remaining_count:,} of those cases.", "yellow")
        yield from (make_text(f"  Not tried: {each}", "yellow") for each in hunt.omitted)
        if names := ", ".join(hunt.untimed_endpoints):
            advice = "To fail on a reply that never comes, add --check terminates."
            yield make_text(f"  No timeout within 11 minutes: {names}. {advice}", "yellow")
        if count := hunt.continued_by_script:
            yield make_text(f"  Continued by the scripted model, past the cassette: {count:,} runs", "yellow")
        if hunt.loud_failures:
            yield make_text(
                f"  Failed loudly when a call never succeeded, which is correct: {hunt.loud_failures:,} runs"
            )
    if not hunt.failures:
        counts = ", ".join(f"{kind} {runs:,}" for kind, runs in hunt.strikes.items())
        yield make_text(f"  Runs in which each kind was injected: {counts or 'none'}", "dim")
    for gap in hunt.describe_gaps():
        yield make_text(f"  {gap.partition('\n')[0]}", "yellow")
        yield from (make_text(f"    {line}", "dim") for line in gap.split("\n")[1:])


def _format_failure(report: FailureReport, shows_output: bool) -> Iterator[Text]:
    failure, plan, command, recording = report
    yield make_text(f"\n  {format_failure_title(failure)}", "bold red")
    yield from format_failure_details(failure, shows_output)
    paths = [str(path) for path in (plan, recording) if path]
    plan_note = f"Wrote {' and '.join(paths)}. " if paths else ""
    yield make_text(
        f"    Found in run {failure.found_in_run:,}. {plan_note}"
        f"To repeat it (digest {failure.result.digest[:12]}):"
    )
    yield make_text(f"    {command}", "bold")
    if REDACTED in command:
        yield make_text(f"    Replace {REDACTED} with the credential that you passed.")


def format_failure_title(failure: Counterexample) -> str:
    """Return what fails in `failure`, and with how many faults."""
    scenario = failure.result.scenario
    faults = scenario.faults
    outcome = f"The check {failure.check} breaks" if failure.check else f"The run stops with {failure.error}"
    cause = format_count(len(faults), "fault") if faults else "no fault"
    schedule = ", under a random schedule" if scenario.schedule == "random" else ""
    expected = " (the variant expects it to)" if failure.check in scenario.expect_fail else ""
    return f"{outcome}{expected} with {cause}{schedule}"


def format_failure_details(failure: Counterexample, shows_output: bool) -> Iterator[Text]:
    """Yield the detail, faults and caveats of `failure`, and if `shows_output`, the end of its program's output."""
    faults = failure.result.scenario.faults
    if failure.detail:
        yield make_paragraph(f"    {line}" for line in failure.detail.split("\n"))
    for name in faults:
        settings = ", ".join(
            f"{key} = {encode(value).decode()}" for key, value in failure.faults[name].items()
        )
        yield make_text(f"    [{name}] {settings}".rstrip())
    injections = failure.result.of(FaultInjected)
    for event in injections[:_MAX_INJECTION_COUNT]:
        yield make_text(f"{format_time(event.time_ns):>14}  {redact_secrets(format_event(event))}", "dim")
    if len(injections) > _MAX_INJECTION_COUNT:
        yield make_text(f"{'':14}  and {len(injections) - _MAX_INJECTION_COUNT:,} more injections", "dim")
    for fault in failure.result.faults:
        if fault.outcome == "not_hit":
            yield make_text(
                f"{'':14}  {fault.name} matched no message or call, and still changed the run", "dim"
            )
    if not failure.minimal:
        yield make_text("    It may not need them all: not every smaller plan could be run.", "yellow")
    elif len(faults) > 1:
        yield make_text("    Without any one of them it does not happen.")
    if failure.continued_by_script:
        yield make_text(
            "    After the fault, the scripted model answered prompts that the cassette lacks.", "yellow"
        )
    for endpoint in failure.assumed_endpoints:
        yield make_text(
            f"    The reply of {endpoint} is assumed: it was recorded for other content.", "yellow"
        )
    if shows_output and (output_lines := failure.output.splitlines()):
        shown_lines = output_lines[-_MAX_OUTPUT_LINE_COUNT:]
        extent = f" (the last {len(shown_lines)} of {len(output_lines):,} lines)"
        yield make_text(f"    The program's output{extent * (shown_lines != output_lines)}:")
        yield from (make_text(f"    | {line[:_MAX_OUTPUT_WIDTH]}", "dim") for line in shown_lines)
