"""Executes the runs of a sweep by index, in a worker or in the recording process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from sim.analysis.calls import iter_billed_calls
from sim.codec import decode, encode
from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.experiments.sweep.manifest import Manifest
from sim.experiments.sweep.rows import encode_row
from sim.filesystem import Inputs, find_changed_input
from sim.kernel import PATCHES
from sim.llm.pricing import compute_call_cost
from sim.llm.sdk_hooks import block_live_calls
from sim.recording.miss import CassetteMiss
from sim.runtime.code import hash_code
from sim.runtime.isolation.fork import ChildExited
from sim.runtime.isolation.preload import service_variables
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.runner import FileOptions, execute_run
from sim.workers.pool import Pool
from sim.workers.processes import WorkerCrash

type RunMethod = Callable[[SweepRunner, int], Any]
_PROGRAM_CACHE_SIZE = 64
_MAX_ATTEMPTS = 3


class Job(NamedTuple):
    """What a worker needs to execute any run of a sweep."""

    manifest: bytes
    code_directory: Path
    cassette: Path | None  # workers only read it
    is_recording: bool = False  # another process appends the calls that `cassette` lacks
    output_directory: Path | None = None

    def create_runner(self) -> SweepRunner:
        """Return the runner of a worker. Raises `BadInput` if the cassette is invalid."""
        manifest = decode(self.manifest, Manifest)
        source = Source(
            cassette=self.cassette,
            draws=manifest.draws,
            stand_ins=False if self.is_recording else None,
            format_version=manifest.version,
        )
        return SweepRunner(self, manifest, source)


class CallEstimate(NamedTuple):
    missing_key: str | None  # the first call that the cassette lacks, at which the run stops
    costs: dict[str, float | None]  # dollars by call key, for the same run with the scripted model


class SweepRunner:
    """Executes the runs of `manifest` with the code of `job` and the replies of `source`."""

    def __init__(self, job: Job, manifest: Manifest, source: Source) -> None:
        self._job = job
        self._manifest = manifest
        self._source = source
        self._get_program = lru_cache(_PROGRAM_CACHE_SIZE)(self._load_program)
        code_files = tuple(job.code_directory / name for name in manifest.code)
        self._files = FileOptions(
            None, True, job.code_directory, code_files, (job.cassette, job.output_directory)
        )
        self._new_inputs: Inputs = {}
        self._seen_inputs: Inputs = {}
        for part in {manifest.get_parts(cell.index).get("services") for cell in manifest.cells}:
            for service in manifest.decode_part("services", part).values():
                service_variables.update(service.env)  # before any library is preloaded

    def run_batch(self, method: RunMethod, indexes: Sequence[int]) -> tuple[list[Any], Inputs]:
        """Return the result of `method` for each of `indexes`, and the input files that were newly seen.

        Raises `BadInput` if the code or an input file has changed, so that no row depends on the edit.
        """
        results = [method(self, index) for index in indexes]
        inputs, self._new_inputs = self._new_inputs, {}
        for name, expected_hash in self._manifest.code.items():
            if hash_code(self._job.code_directory / name) != expected_hash:
                raise BadInput(f"{name} changed during the sweep. Revert it to resume, or use another --out.")
        return results, inputs

    def run_worker_batch(self, indexes: Sequence[int], method: RunMethod) -> list[tuple[Any, Inputs]]:
        """Call `run_batch` with `method` and `indexes` offline. The first result carries the inputs."""
        if self._job.is_recording and self._source.cassette is not None:
            self._source.cassette.refresh()
        with PATCHES, block_live_calls():  # once for the batch, not for each run
            results, inputs = self.run_batch(method, indexes)
        return [(result, {} if offset else inputs) for offset, result in enumerate(results)]

    def find_changed_input(self, indexes: Sequence[int], inputs: Inputs) -> list[str | None]:
        """Return, for each of `indexes`, the path of one of `inputs` that differs in this worker, or None."""
        return [find_changed_input(inputs, self._job.code_directory, self._files.output_paths)] * len(indexes)

    def compute_row(self, index: int) -> bytes:
        """Return the line of `runs.jsonl` for the run at `index`."""
        return self._encode_row(index, self._execute_run(index, self._source))

    def compute_row_if_covered(self, index: int) -> bytes | None:
        """Return the line for the run at `index`, or None after a cassette miss."""
        result = self._execute_run(index, self._source)
        return None if isinstance(result.error, CassetteMiss) else self._encode_row(index, result)

    def compute_journal(self, index: int) -> bytes:
        """Return the journal of the run at `index`, as JSON."""
        return encode(self._execute_run(index, self._source).events)

    def estimate_calls(self, index: int) -> CallEstimate:
        """Return the first missing call of the run at `index`, and the cost of its scripted calls."""
        error = self._execute_run(index, self._source).error
        scripted = self._execute_run(index, Source(draws=self._manifest.draws))
        costs = {
            start.key: compute_call_cost(start.model, end, scripted.scenario.prices)
            for start, end in iter_billed_calls(scripted.events)
            if start.key
        }
        return CallEstimate(error.key if isinstance(error, CassetteMiss) else None, costs)

    def _execute_run(self, index: int, source: Source) -> RunResult:
        cell, seed = self._manifest.get_run(index)
        try:
            for _ in range(_MAX_ATTEMPTS):  # the system may kill a process, as when memory is low
                result = execute_run(self._get_program(cell.index), seed, source, files=self._files)
                if not (result.error and isinstance(result.error, ChildExited)):
                    break
            else:
                return replace(result, error=RunFailed(str(result.error)))  # as for a crashed worker
        except RunFailed as error:
            raise RunFailed(f"the scenario's code does not load in a worker: {error}") from None
        for key, fingerprint in result.inputs.items():
            if key not in self._seen_inputs:
                self._seen_inputs[key] = self._new_inputs[key] = fingerprint
            elif self._seen_inputs[key] != fingerprint:
                raise BadInput(
                    f"{key.path} changed during the sweep. Revert it to resume, or use another --out."
                )
        return result

    def _load_program(self, cell_index: int) -> Program:
        scenario = self._manifest.get_scenario(cell_index)
        return Program(scenario.map_code_paths(lambda name: str((self._job.code_directory / name).resolve())))

    def _encode_row(self, index: int, result: RunResult) -> bytes:
        return encode_row(
            self._manifest,
            index,
            result,
            str(self._job.code_directory) if self._manifest.has_user_code else "",
        )


def map_runs(
    pool: Pool, method: RunMethod, indexes: Sequence[int], on_inputs: Callable[[Inputs], None] | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield each of `indexes` with the result of `method` in `pool`, or with a `WorkerCrash`.

    `on_inputs` receives the input files of a batch before its first result is yielded.
    """
    for index, reply in pool.map(partial(SweepRunner.run_worker_batch, method=method), indexes):
        result, inputs = (reply, {}) if isinstance(reply, WorkerCrash) else reply
        if inputs and on_inputs:
            on_inputs(inputs)
        yield index, result
