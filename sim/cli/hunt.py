"""`sim hunt SCENARIO`"""

import argparse
import json
from pathlib import Path

from sim.cli import options
from sim.cli.stdin import capture_stdin
from sim.errors import BadInput, Inconclusive, SimError
from sim.experiments.hunt import Counterexample
from sim.experiments.hunt.fault_generator import FATAL_KINDS, KINDS
from sim.experiments.hunt.junit import write_junit
from sim.experiments.hunt.options import (
    DEFAULT_MAX_FAULTS,
    DEFAULT_RUNS,
    STRATEGIES,
    HuntOptions,
    parse_time_budget,
)
from sim.experiments.hunt.plan_file import write_plan
from sim.experiments.hunt.saved import load_saved_trials, save_failure
from sim.experiments.hunt.search import Search
from sim.experiments.sweep.assignments import format_value
from sim.recording.miss import CassetteMiss
from sim.report.hunt import FailureReport, HuntReport, print_hunts, to_json
from sim.report.progress import show_progress
from sim.runtime.command_line import build_run_arguments, format_command
from sim.runtime.program import Program
from sim.runtime.sources import SourceOptions
from sim.text import print_stderr
lazy from sim.report.html.hunt import HuntedVariant, render_hunt_page
lazy from sim.report.output import check_page_output, write_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sim hunt` to `parser`."""
    add = parser.add_argument
    options.add_scenario_options(parser)
    add(
        "--runs",
        type=options.parse_positive_int,
        default=DEFAULT_RUNS,
        metavar="N",
        help="the maximum number of runs in each variant; shrinking takes more (default: %(default)s)",
    )
    add(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the first seed, which also seeds the search (default: 0)",
    )
    add("--check", action="append", default=[], metavar="NAME", help="hunt only for a failure of this check")
    add(
        "--kinds",
        type=lambda text: text.lower().replace(",", " ").split(),
        default=(),
        metavar="A,B",
        help=f"use only faults of these kinds: {', '.join(KINDS)} "
        f"(default: all, but {', '.join(FATAL_KINDS)} only if the scenario's plan has one)",
    )
    add(
        "--max-faults",
        type=options.parse_non_negative_int,
        default=DEFAULT_MAX_FAULTS,
        metavar="N",
        help="the maximum number of faults in a plan; 0 searches only seeds and schedules (default: %(default)s)",
    )
    add("--keep-going", action="store_true", help="use all the runs, and report each way to fail a check")
    add(
        "--strategy",
        choices=STRATEGIES,
        default="systematic",
        help="systematic (default): enumerate single faults, then search compound ones; random: only random faults",
    )
    add(
        "--time-budget",
        metavar="DURATION",
        help="stop searching a variant after this much real time, such as 2m",
    )
    options.add_worker_options(parser)
    add(
        "--out",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="where failures are saved, for the next hunt to try first (default: here)",
    )
    add("--junit", "--junit-xml", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add("--html", type=Path, metavar="FILE", help="also write a page with the coverage grid and each failure")
    options.add_source_options(parser)
    add(
        "--strict-cassette",
        action="store_true",
        help="after a fault, end a run at a prompt or an effect that --cassette lacks",
    )
    add("--json", action="store_true", help="print the results as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Hunt as `arguments` say. Return 1 for a failure, 4 for an inconclusive hunt, and 0 otherwise.

    If an exception ends the hunt, the failures found so far are reported before it propagates.
    """
    for path in (arguments.out, *arguments.out.parents):
        if path.exists() and not path.is_dir():
            raise BadInput(f"--out {path} is a file. Name a directory for the plans.")
    if arguments.html:
        check_page_output(arguments.html, arguments.record or arguments.cassette, "--html")
    capture_stdin(arguments)
    programs, source_options = options.load_programs(arguments), options.get_source_options(arguments)
    hunt_options = HuntOptions(
        arguments.runs,
        arguments.seed,
        arguments.check,
        arguments.kinds,
        arguments.max_faults,
        arguments.keep_going,
        arguments.strategy,
        parse_time_budget(arguments.time_budget),
        arguments.jobs,
        arguments.cluster,
        arguments.strict_cassette,
    )
    searches: list[Search] = []
    is_rejected = False
    try:
        with options.open_source(source_options, programs[0].scenario) as source:
            for program in programs:
                saved = load_saved_trials(program.scenario, arguments.out)
                searches.append(Search(program, source, hunt_options, saved))
                with show_progress(arguments.runs) as update:
                    searches[-1].run(update)
    except BadInput, CassetteMiss:  # their own message is the whole result, unless a failure was found
        is_rejected = True
        raise
    finally:
        hunts = [search.get_result() for search in searches]
        has_failures = any(hunt.failures for hunt in hunts)
        if has_failures or (hunts and not is_rejected):
            reports = [
                HuntReport(
                    hunt, [_save_failure(each, program, arguments, source_options) for each in hunt.failures]
                )
                for hunt, program in zip(hunts, programs, strict=False)
            ]
            if arguments.json:
                options.print_json(to_json(reports))
            else:
                print_hunts(programs[0].scenario.name, reports, suggests_page=not arguments.html)
            if arguments.junit:
                commands = {
                    each.counterexample.result.digest: each.command
                    for report in reports
                    for each in report.failures
                }
                write_junit(arguments.junit, programs[0].scenario.name, hunts, commands)
            if arguments.html:
                variants = map(
                    HuntedVariant, reports, programs, (each.grid for each in searches), strict=False
                )
                _write_page(arguments.html, list(variants), source_options)
    if has_failures:
        return 1
    return Inconclusive.exit_code if any(hunt.inconclusive for hunt in hunts) else 0


def _write_page(path: Path, variants: list[HuntedVariant], source_options: SourceOptions) -> None:
    cassette_path = source_options.get_cassette_path(variants[0].program.scenario)
    write_output(path, render_hunt_page(variants, cassette_path, source_options.draws))
    print_stderr(f"Wrote {path}. It opens in any browser, offline.")


def _save_failure(
    failure: Counterexample, program: Program, arguments: argparse.Namespace, source_options: SourceOptions
) -> FailureReport:
    # The plan replaces the scenario's, so a `--set` of the scenario's faults no longer applies.
    assignments = [
        each for each in arguments.set if each.partition("=")[0].partition(".")[0].strip() != "faults"
    ]
    assignments += [f"{key}={format_value(value)}" for key, value in failure.overrides.items()]
    try:
        plan = write_plan(failure, arguments.out) if failure.faults else None
    except OSError as error:
        print_stderr(f"sim: could not write a plan, so its faults are in the command: {error}")
        inline_table = json.dumps(failure.faults, separators=(", ", " = "), ensure_ascii=False)
        plan, assignments = None, [*assignments, f"faults={inline_table}"]
    cassette_path = source_options.get_cassette_path(failure.result.scenario)
    run_arguments = build_run_arguments(
        arguments.scenario,
        failure.seed,
        variants=[failure.variant],
        faults=plan or "none",
        assignments=assignments,
        cassette=cassette_path,
        draws=failure.draws,
        extra=["--effects", "real"] if source_options.effects == "real" else [],
    )
    command = format_command(*run_arguments)
    try:
        recording = save_failure(failure, program, cassette_path, arguments.out, command)
    except (OSError, SimError) as error:
        print_stderr(f"sim: could not save a failure in {arguments.out}: {error}")
        recording = None
    return FailureReport(failure, plan, command, recording)
