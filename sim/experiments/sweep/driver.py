"""Runs a sweep into its output directory, or resumes it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim.codec import encode
from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.experiments.sweep.manifest import Manifest
from sim.experiments.sweep.output_directory import CSV, INPUTS, SUMMARY, WORST, OutputDirectory
from sim.experiments.sweep.planning import SweepPlan
from sim.experiments.sweep.rows import decode_row, encode_row
from sim.experiments.sweep.runner import Job, SweepRunner, map_runs
from sim.experiments.sweep.spreadsheet import write_csv
from sim.experiments.sweep.summary import Summary
from sim.runtime.result import RunResult
from sim.runtime.sources import SourceOptions
from sim.workers.pool import Pool, open_local_pool
from sim.workers.processes import WorkerCrash
lazy from sim.experiments.sweep.scoring import score_predictions
lazy from sim.experiments.sweep.summarise import list_measures, summarise_rows
lazy from sim.workers.cluster import open_cluster_pool

MAX_JOBS = 1_024


class WorkerOptions(NamedTuple):
    jobs: int | None = None  # by default, one for each core
    cluster: str | None = None

    def validate(self, source_options: SourceOptions) -> None:
        """Raise `BadInput` if `jobs` is out of range, or if the workers cannot serve `source_options`."""
        if source_options.effects not in ("auto", "real"):
            raise BadInput(f'effects must be "auto" or "real", got {source_options.effects!r}.')
        if source_options.effects == "real" and not source_options.records:
            raise BadInput("--effects real needs --record FILE in a sweep, because workers only replay.")
        if self.cluster and source_options.records:
            raise BadInput("a cluster only replays. Record on this machine first, then give --cassette.")
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise BadInput(f"--jobs must be from 1 to {MAX_JOBS:,}, got {self.jobs}.")

    def open_pool(self, job: Job, manifest: Manifest) -> AbstractContextManager[Pool]:
        """Return a pool whose workers run `job`. A cluster receives the code that `manifest` lists."""
        if not self.cluster:
            return open_local_pool(job.create_runner, self.jobs)
        files = {f"code/{name}": job.code_directory / name for name in manifest.code}
        files |= {"cassette.jsonl": job.cassette} if job.cassette else {}
        return open_cluster_pool(partial(_create_cluster_runner, job), files, self.cluster)


def _create_cluster_runner(job: Job, directory: Path) -> SweepRunner:
    cassette = job.cassette and directory / "cassette.jsonl"
    return job._replace(code_directory=directory / "code", cassette=cassette).create_runner()


def run_sweep(
    plan: SweepPlan,
    output_path: Path,
    worker_options: WorkerOptions,
    on_progress: Callable[[int], None] = lambda row_count: None,
    open_source: Callable[[int], AbstractContextManager[Source]] | None = None,
) -> Summary:
    """Run `plan` into `output_path` on the workers of `worker_options`, and return the summary.

    Workers only read the cassette. When recording, this process repeats each run that misses it, with the
    source that `open_source(format_version)` returns, if given. `on_progress` receives the
    number of stored rows. Raises `BadInput` or `GaveOut`.
    """
    options, unredacted = plan.source_options, plan.unredacted_manifest
    with ExitStack() as stack:
        output = stack.enter_context(OutputDirectory.open(output_path, plan))
        manifest = output.manifest
        # Only this copy, which is never stored, holds credentials and budgets.
        executable = replace(
            manifest,
            code=unredacted.code,
            scenarios=unredacted.scenarios,
            fields=unredacted.fields,
            parts=unredacted.parts,
        )
        cassette = options.get_cassette_path(plan.first_scenario)
        job = Job(
            encode(executable),
            plan.code_directory,
            cassette and cassette.absolute(),
            options.records,
            output_path.absolute(),
        )
        recorder = None
        if options.records:
            source = (
                open_source(manifest.version)
                if open_source
                else options.open(plan.first_scenario, format_version=manifest.version)
            )
            recorder = SweepRunner(job, executable, stack.enter_context(source))
        with worker_options.open_pool(job, executable) as pool:
            _verify_stored_rows(output, pool)
            output.discard_incomplete()
            on_progress(output.row_count)
            method = SweepRunner.compute_row_if_covered if recorder else SweepRunner.compute_row
            indexes = range(output.row_count, manifest.run_count)
            for index, row in map_runs(pool, method, indexes, output.add_inputs):
                if recorder and row is None:
                    row = _record_run(index, recorder, pool, output)
                output.append_row(_encode_result(manifest, index, row))
                on_progress(output.row_count)
            summary = _summarise_output(output)
            if (manifest.has_user_code or manifest.cassette) and not (output_path / WORST).exists():
                _store_worst_runs(output, summary, pool)
        output.sort_inputs()
        output.write_json(SUMMARY, summary)
    return summary


def _record_run(index: int, recorder: SweepRunner, pool: Pool, output: OutputDirectory) -> Any:
    [row], inputs = recorder.run_batch(SweepRunner.compute_row, [index])
    output.add_inputs(inputs)
    if not output.manifest.has_user_code or os.environ.get("PYTHONHASHSEED") == "0":
        return row
    # Sets in user code iterate in another order here than in a worker, whose row is the reproducible one.
    [(_, worker_row)] = map_runs(pool, SweepRunner.compute_row_if_covered, [index], output.add_inputs)
    if worker_row is None and decode_row(row).status == "done":
        raise BadInput(
            "the scenario's requests differ from one process to the next, so they cannot be replayed. If a "
            "prompt is built from a set, sort it, or start Python with PYTHONHASHSEED=0."
        )
    return worker_row or row


def _encode_result(manifest: Manifest, index: int, row: bytes | WorkerCrash) -> bytes:
    if not isinstance(row, WorkerCrash):
        return row
    cell, seed = manifest.get_run(index)
    error = RunFailed(f"the run ends its process, with {row.reason}")
    result = RunResult(manifest.get_scenario(cell.index), seed, manifest.model, [], 0, error)
    return encode_row(manifest, index, result)


def _verify_stored_rows(output: OutputDirectory, pool: Pool) -> None:
    """Raise `BadInput` if an input file has changed, or if a stored run is not reproducible."""
    manifest, row_count = output.manifest, output.row_count
    if output.inputs:
        [(_, path)] = pool.map(partial(SweepRunner.find_changed_input, inputs=output.inputs), [0])
        if path:
            raise output.make_mismatch_error(f"{path} has changed, and a run read it (see {INPUTS})")
    # The first and last run detect most changes that no hash covers, such as a library or the cassette.
    # Format 1 lists no input files, so every run of user code is repeated.
    step = 1 if manifest.version == 1 and manifest.code else max(row_count - 1, 1)
    rows = map_runs(pool, SweepRunner.compute_row, range(0, row_count, step), output.add_inputs)
    for (index, row), old in zip(rows, output.iter_rows(step), strict=False):
        new = decode_row(_encode_result(manifest, index, row))
        if (old.status, old.digest) != (new.status, new.digest):
            raise output.make_mismatch_error(
                f"{manifest.cells[old.cell].variant}, seed {old.seed} no longer gives the same run: "
                "the cassette, a library or an input of the code has changed"
            )


def _summarise_output(output: OutputDirectory) -> Summary:
    manifest, measures = output.manifest, list_measures(output.iter_rows())
    with output.replace_file(CSV, "utf-8-sig") as file:
        write_csv(file, manifest, measures, output.iter_rows())
    return summarise_rows(
        manifest, measures, output.iter_rows(), score_predictions(manifest, output.iter_rows())
    )


def _store_worst_runs(output: OutputDirectory, summary: Summary, pool: Pool) -> None:
    """Store the journal of each cell's worst run, so that a report needs no user code or cassette."""
    cells = (cell for cell in summary.cells if cell.worst_seed is not None)
    indexes = (output.manifest.get_run_index(cell.index, cell.worst_seed or 0) for cell in cells)
    with output.replace_file(WORST) as file:
        stored = [index for index in indexes if index is not None]
        for index, journal in map_runs(pool, SweepRunner.compute_journal, stored, output.add_inputs):
            if not isinstance(journal, WorkerCrash):
                file.write(f'{{"run":{index},"journal":{journal.decode()}}}\n')
