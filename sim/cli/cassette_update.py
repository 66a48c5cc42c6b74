"""`sim cassette update FILE`"""

import argparse
from collections.abc import Sequence
from functools import cache
from math import fsum

from sim.cli import options
from sim.codec import encode
from sim.errors import BadInput, RunFailed
from sim.exchange.source import SCRIPTED
from sim.experiments.update.forecast import Forecast, forecast_calls
from sim.experiments.update.recording import RunUpdate, UpdateSource, drop_superseded, update_run
from sim.recording.cassette import Cassette
from sim.recording.miss import CassetteMiss
from sim.recording.redaction import REDACTED, redact_message
from sim.report.text import format_source_label
from sim.runtime.current_program import apply_overrides, load_current_program
from sim.runtime.program import Program
from sim.runtime.sources import SourceOptions
from sim.runtime.stored_runs import StoredRun, read_runs
from sim.scenario.loading import Layer, parse_assignment
from sim.text import escape_controls, format_count, format_dollars, print_stderr


def execute(arguments: argparse.Namespace) -> int:
    """Update the cassette in `arguments`. Return 1 if a run could not be recorded again, and 0 otherwise."""
    path, stored_runs = arguments.file, read_runs(arguments.file)
    options.pin_hash_seed(arguments, (run.result.scenario for run in stored_runs))
    cassette = Cassette.open(path)
    model_options = SourceOptions(arguments.model, path, name=arguments.model_name, effects=arguments.effects)
    _validate_model(cassette, model_options)
    if arguments.scenario and len(names := {run.result.scenario.name for run in stored_runs}) > 1:
        raise BadInput(f"--scenario names one file, and {path} has runs of {', '.join(sorted(names))}.")
    layers = [parse_assignment(assignment) for assignment in arguments.set]
    budget = [layer for layer in layers if "budget" in layer.table]
    settings = [layer for layer in layers if "budget" not in layer.table]
    report = cache(print_stderr)  # each message once
    with options.redirect_user_output():
        runs = [
            (run, load_current_program(run, path, arguments.scenario, settings, report))
            for run in stored_runs
        ]
    if settings or arguments.scenario:
        _refuse_merged_runs(runs)

    is_live, is_scripted = model_options.is_live, cassette.source == SCRIPTED
    may_send = is_live or arguments.effects == "real"
    forecast = forecast_calls(path, runs, is_live, is_scripted or (is_live and arguments.effects != "real"))
    _print_line(f"Model: {format_source_label(cassette.label)}")
    _print_forecast(forecast, is_scripted, arguments.effects == "real")
    if is_live and (forecast.dependent_calls or not forecast.is_empty):
        _print_cap([program for _, program in runs], budget)
    if arguments.dry_run:
        return 0
    if not (is_scripted or is_live or forecast.is_empty):
        raise RunFailed(
            f"{path} was recorded from `{cassette.label}`, and lacks calls that only a real host can answer. "
            f"Nothing has changed. Add --live{_format_name_option(cassette)} to make them."
        )
    if may_send and not forecast.is_empty:
        _refuse_placeholders(runs)

    source = UpdateSource(path, cassette.source, model_options)
    updates = []
    with options.report_spend(source, path):
        for stored, program in runs:
            with options.redirect_user_output():
                updates.append(update_run(stored, program, source, budget, arguments.accept_failures))
            _print_update(updates[-1])
    if failed := [update for update in updates if update.outcome == "failed"]:
        can_accept = any(not isinstance(update.result.error, CassetteMiss) for update in failed)
        print_stderr(
            f"sim: {len(failed)} of {format_count(len(runs), 'run')} kept the old recording. Every call is kept, so "
            f"the same command resumes.{' --accept-failures records a run that fails.' * can_accept}"
        )
        return 1
    plan = drop_superseded(path)
    if plan.dropped_run_count:
        counts = (
            format_count(plan.dropped_run_count, "superseded run"),
            format_count(len(plan.dropped_keys), "call"),
        )
        _print_line(f"Dropped {' and '.join(counts)}.")
    if plan.protected_count:
        _print_line(
            f"Kept {format_count(plan.protected_count, 'superseded call')} that a sweep or hunt may need, or that "
            "sent an idempotency key. `sim cassette prune FILE --drop-unused --yes` deletes them."
        )
    return 0


def _format_name_option(cassette: Cassette) -> str:
    return "" if cassette.source in ("anthropic", "custom") else f" --model-name {cassette.source}"


def _validate_model(cassette: Cassette, model_options: SourceOptions) -> None:
    name = model_options.get_source_name()
    if not model_options.is_live or name == cassette.source:
        return
    advice = {
        SCRIPTED: "Leave out --live, or record a new file with `sim run --live`.",
        "anthropic": "Unset ANTHROPIC_BASE_URL, and leave out --model-name.",
        "custom": "Set ANTHROPIC_BASE_URL as in the recording, and leave out --model-name.",
    }.get(cassette.source, f"If the model is the same, pass{_format_name_option(cassette)}.")
    raise BadInput(
        f"{cassette.path} was recorded from `{cassette.source}`, so `{name}` may not add to it. {advice}"
    )


def _refuse_merged_runs(runs: Sequence[tuple[StoredRun, Program]]) -> None:
    """Runs that become equal are stored once, so the calls of the others would be dropped."""
    recorded = {(run.line.seed, run.line.draws, encode(run.result.scenario)) for run, _ in runs}
    updated = {(run.line.seed, run.line.draws, encode(program.scenario)) for run, program in runs}
    if len(updated) < len(recorded):
        raise BadInput(
            f"--set and --scenario apply to every run, and would merge {len(recorded)} different runs into "
            f"{len(updated)}. Nothing has changed. Record each run again with `sim run --record`, and then use "
            "`sim cassette prune`."
        )


def _refuse_placeholders(runs: Sequence[tuple[StoredRun, Program]]) -> None:
    for _, program in runs:
        if REDACTED.encode() in encode([program.scenario.settings, program.scenario.services]):
            raise BadInput(
                f"a credential in the settings or the command of {program.scenario.name} was not stored, so a real "
                f"host would get {REDACTED}. Nothing was sent. Pass it with --set KEY=VALUE."
            )


def _print_forecast(forecast: Forecast, is_scripted: bool, has_real_effects: bool) -> None:
    costs = forecast.model_calls.values()
    line = "Expecting " + format_count(
        len(costs), "scripted model call" if is_scripted else "live model call"
    )
    if costs and not is_scripted and None not in costs:
        line += f" (about {format_dollars(fsum(filter(None, costs)))})"
    if forecast.dependent_calls:
        line += f", and {len(forecast.dependent_calls):,} more if new replies change all later prompts"
    _print_line(line + ".")
    if forecast.misses:
        _print_line(
            f"In {format_count(len(forecast.misses), 'run')}, a new call replaces none that is recorded. "
            "That call and those after it come on top."
        )
    if forecast.reads:
        _print_line(f"Expecting {format_count(len(forecast.reads), 'new read')}.")
    if forecast.stand_ins:
        _print_line(f"A `stand_in` will answer {format_count(len(forecast.stand_ins), 'new effect')}.")
    if forecast.effects:
        outcome = (
            "for real" if has_real_effects else "which will miss: only --effects real sends an effect here"
        )
        _print_line(f"Expecting {format_count(len(forecast.effects), 'new effect')}, {outcome}.")


def _print_cap(programs: Sequence[Program], budget: Sequence[Layer]) -> None:
    caps = [apply_overrides(program.scenario, budget).budget for program in programs]
    tokens = max(cap.tokens or 0 for cap in caps)
    token_cap = f", and {tokens:,} tokens for unpriced models" if tokens else ""
    _print_line(f"The cap is {format_dollars(max(cap.max_dollars for cap in caps))}{token_cap}.")


def _print_update(update: RunUpdate) -> None:
    result = update.result
    _print_line(f"{result.scenario.name}, {result.variant}, seed {result.seed}: {update.outcome}")
    if update.failure:
        print_stderr(redact_message(update.failure))


def _print_line(text: str) -> None:
    print(escape_controls(text), flush=True)  # before any call is sent, even in a pipe
