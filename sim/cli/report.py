"""`sim report FILE|DIR --out PAGE.html`"""

import argparse
import gc
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sim.cli import options
from sim.errors import BadInput, RunFailed
from sim.experiments.explain.recording import explain_stored
from sim.recording.cassette import Cassette
from sim.report.output import check_page_output, write_output
from sim.runtime.replay import replay_runs
from sim.runtime.stored_runs import StoredRun, read_runs
from sim.text import escape_controls
lazy from sim.experiments.sweep import StoredSweep
lazy from sim.experiments.sweep.output_directory import MANIFEST
lazy from sim.report.html.page import MAX_EVENT_COUNT, ExplainedRun
lazy from sim.report.html.runs import render_runs_page
lazy from sim.report.html.sweep import render_sweep_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add(
        "file",
        type=options.resolve_cassette_path,
        metavar="FILE|DIR",
        help="a cassette, or a sweep's directory",
    )
    add("--out", type=Path, required=True, metavar="PAGE.html", help="where to write the page")
    add_run_filters(parser)
    add(
        "--reruns",
        type=options.parse_non_negative_int,
        metavar="N",
        help="the maximum reruns to confirm a run's findings, as in `sim explain`; 0 runs none of your code",
    )


def add_run_filters(parser: argparse.ArgumentParser) -> None:
    """Add `--variant` and `--seed` to `parser`."""
    add = parser.add_argument
    add("--variant", action="append", metavar="NAME", help="only this variant of a cassette (default: all)")
    add("--seed", action="append", type=int, metavar="N", help="only this seed of a cassette (default: all)")


def read_selected_runs(arguments: argparse.Namespace) -> list[StoredRun]:
    """Return the runs that `arguments` select. Raise `BadInput` if a variant or a seed has none."""
    runs = read_runs(arguments.file, arguments.variant or ())
    seeds = sorted({run.result.seed for run in runs})
    for seed in arguments.seed or ():
        if seed not in seeds:
            examples = ", ".join(map(str, seeds[:10]))
            raise BadInput(f"{arguments.file} has no matching run with seed {seed}. Try one of: {examples}.")
    return [run for run in runs if not arguments.seed or run.result.seed in arguments.seed]


def execute(arguments: argparse.Namespace) -> int:
    """Write the page that `arguments` specify, and return 0. Raise `BadInput` for an invalid file."""
    check_page_output(arguments.out, arguments.file)
    page = _render_sweep(arguments) if arguments.file.is_dir() else _render_cassette(arguments)
    write_output(arguments.out, page)
    print(
        escape_controls(
            f"Wrote {arguments.out} ({len(page) / 1000:,.0f} kB). It opens in any browser, offline."
        )
    )
    return 0


def _render_cassette(arguments: argparse.Namespace) -> bytes:
    runs = read_selected_runs(arguments)
    if (event_count := sum(len(run.result.events) for run in runs)) > MAX_EVENT_COUNT:
        raise BadInput(
            f"{arguments.file} has {event_count:,} events, and the limit for a page is {MAX_EVENT_COUNT:,}. "
            "Select fewer runs with --variant or --seed, or use `sim explain`."
        )
    if arguments.reruns != 0:
        options.pin_hash_seed(arguments, (run.result.scenario for run in runs))
    with options.redirect_user_output():
        if arguments.reruns != 0:
            runs = [_reproduce_error(run, arguments.file) for run in runs]
        explanations = list(explain_stored(runs, arguments.file, arguments.reruns))
    if arguments.owns_process:
        gc.disable()  # the page's data has no cycles, and lives until the process exits
    with Cassette.open(arguments.file) as cassette:
        pairs = zip(runs, explanations, strict=True)
        return render_runs_page(
            [
                ExplainedRun(run.result, explanation, partial(cassette.find_call, before=run.line_number))
                for run, explanation in pairs
            ]
        )


def _reproduce_error(run: StoredRun, cassette_path: Path) -> StoredRun:
    """Return `run` with its exception from a replay, since a cassette stores only the class name."""
    if run.result.error:
        with suppress(BadInput, RunFailed):  # its code is missing, or no longer loads
            [replayed] = replay_runs([run], cassette_path)
            if replayed.divergence is None:
                # Without a stored error name, `explain_stored` does not replay the run again.
                return run._replace(result=replayed.result, line=replace(run.line, error=None))
    return run


def _render_sweep(arguments: argparse.Namespace) -> bytes:
    if not (arguments.file / MANIFEST).exists() and (failures := sorted(arguments.file.glob("hunt-*.jsonl"))):
        raise BadInput(
            f"{arguments.file} holds a hunt's failures. Name one of them, such as {failures[0]}. For a page with "
            "all of them and the coverage grid, repeat the hunt with --html FILE."
        )
    if arguments.variant or arguments.seed:
        raise BadInput(f"{arguments.file} is a sweep. --variant and --seed select runs of a cassette.")
    stored = StoredSweep(arguments.file)
    if arguments.reruns != 0:
        options.pin_hash_seed(arguments, map(stored.manifest.get_scenario, range(len(stored.manifest.cells))))
    with options.redirect_user_output():
        return render_sweep_page(stored, arguments.reruns)
