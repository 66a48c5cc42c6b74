"""`sim SCENARIO`"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sim.cli import options
from sim.cli.stdin import format_stdin_assignments
from sim.errors import RunFailed
from sim.report.unmatched_faults import describe_unmatched_faults
from sim.runtime.command_line import build_run_arguments, format_command
from sim.runtime.result import RunResult
from sim.runtime.runner import FileOptions, execute_run
from sim.runtime.sources import SourceOptions
from sim.runtime.tracebacks import describe_error
from sim.text import print_stderr
lazy from sim.experiments.verify import verify_results
lazy from sim.report.runs import print_runs
lazy from sim.runtime.stored_runs import store_run

_MAX_LISTED_FILE_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of this command to `parser`."""
    options.add_scenario_options(parser)
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="determines all random values (default: 0)"
    )
    options.add_source_options(parser)
    parser.add_argument(
        "--verify", action="store_true", help="run twice more in fresh processes, and show what differs"
    )
    parser.add_argument(
        "--save-files",
        type=Path,
        metavar="DIR",
        help="save the files that the run writes (default: discard them)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Run each variant that `arguments` select, print the results, and return the exit code."""
    programs, source_options = options.load_programs(arguments), options.get_source_options(arguments)
    results, terminal = [], options.create_terminal(arguments, reads_stdin=True)
    with options.open_source(source_options, programs[0].scenario, is_single_run=True) as source:
        for program in programs:
            directory = arguments.save_files
            if directory and len(programs) > 1:
                directory /= program.scenario.variant
            result = execute_run(program, arguments.seed, source, terminal, FileOptions(directory))
            _report_written_files(result, directory)
            if source.records:
                store_run(source, result, program)
            results.append(result)
            if result.error:
                break
    if arguments.json:
        options.print_json({"runs": [result.to_json() for result in results]})
    if result.error:
        raise RunFailed(f"{result.variant}, seed {result.seed}: {describe_error(result.error)}")
    if not arguments.json:
        print_runs(results, _format_next_step(arguments, source_options, results, bool(terminal.stdin)))
    for message in describe_unmatched_faults(results):
        print_stderr(message)
    if arguments.verify:
        verify_results(results, source_options)
        print_stderr("Verified: two fresh processes gave the same journal.")
    return 0 if all(result.ok for result in results) else 1


def _report_written_files(result: RunResult, directory: Path | None) -> None:
    if names := list(result.written_files):
        listed = ", ".join(names[:_MAX_LISTED_FILE_COUNT]) + ", ..." * (len(names) > _MAX_LISTED_FILE_COUNT)
        outcome = (
            f"Saved in {directory}." if directory else "They were discarded: --save-files DIR saves them."
        )
        print_stderr(f"The run wrote files on its private layer: {listed}. {outcome}")


def _format_next_step(
    arguments: argparse.Namespace,
    source_options: SourceOptions,
    results: Sequence[RunResult],
    has_read_stdin: bool,
) -> str:
    if source_options.records:
        has_nothing_to_explain = results[0].scenario.services and all(result.ok for result in results)
        command = "replay" if has_nothing_to_explain else "explain"
        return format_command(command, source_options.get_cassette_path(results[0].scenario))
    if source_options.cassette:
        return format_command("cassette", "list", source_options.cassette)
    run_arguments = build_run_arguments(
        arguments.scenario,
        arguments.seed,
        variants=arguments.variant or (),
        faults=arguments.faults,
        assignments=arguments.set + (format_stdin_assignments(results[0].scenario) if has_read_stdin else []),
        draws=arguments.draws,
        extra=["--record", "run.jsonl"],
    )
    return f"{format_command(*run_arguments)}\n{format_command('explain', 'run.jsonl')}"
