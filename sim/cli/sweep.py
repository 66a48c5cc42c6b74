"""`sim sweep SCENARIO --seeds 1-10 --out DIR`"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.cli import options
from sim.cli.stdin import capture_stdin
from sim.config.files import format_suggestion
from sim.errors import BadInput
from sim.exchange.source import Source, Spend
from sim.experiments.sweep import Summary
from sim.experiments.sweep.driver import WorkerOptions, run_sweep
from sim.experiments.sweep.matrix import Matrix
from sim.experiments.sweep.planning import SweepPlan, SweepRequest, plan_sweep
from sim.experiments.sweep.seeds import parse_seeds
from sim.report.progress import ProgressUpdate, show_progress
from sim.report.sweep import print_forecast, print_sweep
from sim.runtime.command_line import format_command
from sim.runtime.sources import SourceOptions
from sim.text import format_dollars, print_stderr
lazy from sim.experiments.sweep.dry_run import compute_forecast


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sim sweep` to `parser`."""
    options.add_scenario_options(parser)
    add = parser.add_argument
    add("--seeds", "--seed", default="1-10", metavar="SEEDS", help="such as 3 or 1,4,7-9 (default: 1-10)")
    add("--matrix", metavar="FILE", help="the faults to combine and the settings to vary")
    add("--out", type=Path, metavar="DIR", help="the output directory; the same command resumes there")
    options.add_source_options(parser)
    add("--dry-run", action="store_true", help="count the calls that are not recorded yet, and their cost")
    options.add_worker_options(parser)
    add("--predictions", metavar="FILE", help="store these before the first run, and score them")
    add("--fail-on-miss", action="store_true", help="exit 1 if a prediction misses or cannot be scored")
    add("--measure", metavar="NAME", help="show this in the grid (default: the scenario's headline)")
    add("--json", action="store_true", help="print the summary as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Run the sweep that `arguments` specify, print its summary, and return the exit code."""
    source_options = options.get_source_options(arguments)
    worker_options = WorkerOptions(arguments.jobs, arguments.cluster)
    worker_options.validate(SourceOptions() if arguments.dry_run else source_options)
    capture_stdin(arguments)
    request = SweepRequest(
        arguments.scenario,
        parse_seeds(arguments.seeds),
        Matrix.open(arguments.matrix) if arguments.matrix else Matrix({}, "the sweep"),
        arguments.variant or (),
        arguments.faults,
        arguments.set,
        source_options,
        arguments.predictions,
    )
    if arguments.out is None and not arguments.dry_run:
        raise BadInput("a sweep needs --out DIR, the directory for its results.")
    if arguments.fail_on_miss and not arguments.predictions:
        raise BadInput("--fail-on-miss needs --predictions FILE.")
    with options.redirect_user_output():
        plan = plan_sweep(request)
    manifest = plan.manifest
    if arguments.dry_run:
        forecast = compute_forecast(plan, worker_options)
        if arguments.json:
            options.print_json({"model": manifest.model, **forecast._asdict()})
        else:
            print_forecast(forecast, manifest.model, plan.first_scenario.budget.max_dollars)
        return 0
    if source_options.records:  # only then do runs execute in this process
        options.pin_hash_seed(arguments, map(manifest.get_scenario, range(len(manifest.cells))))
    with options.redirect_user_output(), show_progress(manifest.run_count) as update:
        reporter = _ProgressReporter(plan, update)
        summary = run_sweep(plan, arguments.out, worker_options, reporter.report_rows, reporter.open_source)
    if source_options.records:
        print_stderr(f"The runs made {summary.model_calls:,} model calls. {reporter.recording_text}")
    return _print_results(arguments, plan, summary)


class _ProgressReporter:
    def __init__(self, plan: SweepPlan, update: ProgressUpdate) -> None:
        self.recording_text = ""
        self._plan = plan
        self._update = update
        self._row_count: int | None = None
        self._spend_text = ""

    def report_rows(self, row_count: int) -> None:
        text = f"{row_count:,} of {self._plan.manifest.run_count:,} runs"
        if self._row_count is None and row_count:
            print_stderr(f"Resuming: {text} are done.")
        self._row_count = row_count
        self._update(text + self._spend_text, row_count)

    @contextmanager
    def open_source(self, format_version: int) -> Iterator[Source]:
        source_options, scenario = self._plan.source_options, self._plan.first_scenario
        source = source_options.open(scenario, self._report_spend, format_version=format_version)
        initial_count = len(source.cassette or ())
        try:
            with source:
                yield source
        finally:
            spend, new_count = source.spend, len(source.cassette or ()) - initial_count
            self.recording_text = (
                f"{new_count:,} calls were new to the cassette, and {spend.calls:,} were live."
            )
            options.print_recorded_calls(spend, source_options.get_cassette_path(scenario))

    def _report_spend(self, spend: Spend) -> None:
        self._spend_text = f", live calls: {spend.calls:,}, cost: {format_dollars(spend.dollars)}"
        self.report_rows(self._row_count or 0)


def _print_results(arguments: argparse.Namespace, plan: SweepPlan, summary: Summary) -> int:
    measure = arguments.measure or summary.headline
    if summary.measures and measure not in summary.measures:
        option = "--measure" if arguments.measure else "headline.measure"
        raise BadInput(
            f"{option}: no run reported `{measure}`. {format_suggestion(measure, summary.measures)} "
            f"The results are in {arguments.out}, and the same command with --measure NAME shows them."
        )
    if arguments.json:
        options.print_json(summary)
    else:
        print_sweep(summary, measure, format_command("report", arguments.out, "--out", "sweep.html"))
    if cell := next((cell for cell in summary.cells if cell.first_error_seed is not None), None):
        command = format_command(*plan.manifest.get_run_arguments(cell, cell.first_error_seed or 0))
        error_count = sum(each.errors for each in summary.cells)
        print_stderr(f"sim: {error_count:,} runs raised. The first: {cell.first_error}\n{command}")
    if count := sum(cell.not_covered for cell in summary.cells):
        if plan.source_options.cassette:
            print_stderr(
                f"sim: the cassette lacks calls of {count:,} runs. If it has one recorded run, --draws 1 gives "
                "every seed that run's replies. --record in place of --cassette (with --live for a live cassette) "
                "adds the calls."
            )
        else:
            print_stderr(
                f"sim: {count:,} runs make an HTTP request or `recorded` call that nothing answers offline. "
                "Record it with `sim run`, give a function a `stand_in`, or use --record FILE --effects real to "
                "make the real call in every run."
            )
    miss_count = sum(score.score in ("miss", "unscored") for score in summary.predictions)
    if miss_count and arguments.fail_on_miss:
        print_stderr(f"sim: predictions that missed or could not be scored: {miss_count}")
        return 1
    return 0 if summary.ok else 1
