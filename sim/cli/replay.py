"""`sim replay FILE`"""

import argparse

from sim.cli import options
from sim.runtime.replay import describe_truncation, replay_runs
from sim.runtime.result import RunResult
from sim.runtime.stored_runs import read_runs
from sim.text import print_stderr
lazy from sim.report.runs import print_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of this command to `parser`."""
    parser.add_argument("file", type=options.resolve_cassette_path, metavar="FILE", help="a cassette")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Replay the cassette in `arguments`, and return 0 only if it is complete and every run matches."""
    runs = read_runs(arguments.file)
    options.pin_hash_seed(arguments, (run.result.scenario for run in runs))
    terminal = options.create_terminal(arguments, reads_stdin=False)
    with options.redirect_user_output():
        replays = list(replay_runs(runs, arguments.file, terminal))
    for name in dict.fromkeys(name for replayed in replays for name in replayed.changed_files):
        print_stderr(f"{name} has changed since the recording.")
    for result, divergence, _ in replays:
        if divergence:
            print_stderr(
                f"sim: {result.variant}, seed {result.seed} does not match its recording:\n{divergence}"
            )
    if any(replayed.divergence and replayed.changed_files for replayed in replays):
        print_stderr(
            "If the change is intended, record the run again: the new recording supersedes the old one. "
            "`sim cassette prune FILE --drop-run N` removes a run that no longer applies."
        )
    if truncation := describe_truncation(arguments.file):
        print_stderr(f"sim: {truncation}")
    matched = [replayed.result for replayed in replays if not replayed.divergence]
    if arguments.json:
        options.print_json({"runs": [replayed.result.to_json() for replayed in replays]})
    else:
        _print_results(matched)
        print(f"{len(matched)} of {len(replays)} runs match the recording, bit for bit.")
    return 0 if len(matched) == len(replays) and not truncation else 1


def _print_results(results: list[RunResult]) -> None:
    tables: dict[tuple[str, int], list[RunResult]] = {}
    for result in results:
        tables.setdefault((result.scenario.name, result.seed), []).append(result)
    for table in tables.values():
        print_runs(table)
        print()
