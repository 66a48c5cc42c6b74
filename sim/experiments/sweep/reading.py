"""A finished sweep, read back from its directory."""

import os
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec

from sim.codec import decode
from sim.errors import BadInput, RunFailed
from sim.exchange.source import Source
from sim.experiments.sweep.manifest import Cell, Manifest
from sim.experiments.sweep.output_directory import MANIFEST, ROWS, SUMMARY, WORST, read_json
from sim.experiments.sweep.rows import Row
from sim.experiments.sweep.summary import Summary
from sim.journal.events import AnyEvent
from sim.runtime.program import Program
from sim.runtime.result import RunResult
from sim.runtime.runner import execute_run
from sim.runtime.stored_runs import locate_code

PathName = str | os.PathLike[str]


class _StoredJournal(msgspec.Struct):
    run: int
    journal: msgspec.Raw


def read_sweep(directory: PathName) -> Summary:
    """Return the summary of the sweep in `directory`. Raises `BadInput` if it is unfinished or damaged."""
    path = Path(directory)
    if (path / MANIFEST).is_file() and not (path / SUMMARY).is_file():
        raise BadInput(f"the sweep in {path} has not finished. Run its command again to resume.")
    return read_json(_get_existing_file(path, SUMMARY), Summary)


def rerun(directory: PathName, cell: Cell | int, seed: int, *, cassette: PathName | None = None) -> RunResult:
    """Return the run of `cell` with `seed` from the sweep in `directory`, with its journal.

    A cell's worst run needs only `directory`. Any other needs the user code, inside the working directory, and
    a real model's `cassette` (by default the one that the sweep used). Raises `BadInput` if the sweep has no
    such run, and `RunFailed` if the digest differs from the stored row.
    """
    stored = StoredSweep(directory)
    if cassette is None:
        return stored.rerun(cell, seed)
    with stored.open_source(cassette) as source:
        return stored.rerun(cell, seed, source)


class StoredSweep:
    """The sweep in `directory`. Reruns in cell order read each of its files once."""

    def __init__(self, directory: PathName) -> None:
        self.path = Path(directory)
        self.manifest = read_json(_get_existing_file(self.path, MANIFEST), Manifest)
        self._next_row = self._next_offset = 0

    def load_program(self, cell: int) -> Program:
        """Return the program of the cell at index `cell`, with the current user code."""
        return Program(locate_code(self.manifest.get_scenario(cell), self.path, self.manifest.code_directory))

    def rerun(
        self, cell: Cell | int, seed: int, source: Source | None = None, *, force_execution: bool = False
    ) -> RunResult:
        """Return the run of `cell` with `seed`, and raise, as `sim.rerun` does.

        `source` must have the manifest's `draws` and `version`. A stored journal is read instead of executing
        the run, unless `force_execution` is True.
        """
        manifest, index = self.manifest, cell if isinstance(cell, int) else cell.index
        if (run_index := manifest.get_run_index(index, seed)) is None:
            raise BadInput(f"the sweep in {self.path} has no run of cell {index} with seed {seed}.")
        try:
            row, scenario = self._read_row(run_index), manifest.get_scenario(index)
            journal = None if force_execution else self._read_journal(run_index)
        except (ValueError, LookupError, RecursionError) as error:
            raise BadInput(f"the sweep in {self.path} is unfinished or damaged: {error}") from None
        if journal is None:
            result = execute_run(self.load_program(index), seed, source or self._source)
        else:
            result = RunResult(scenario, seed, manifest.model, journal)
        if row.digest not in (None, result.digest):
            raise RunFailed(
                f"{result.variant}, seed {seed} no longer gives the digest in {self.path / ROWS}."
            )
        return result

    def open_source(self, cassette: PathName | None) -> Source:
        """Return a source that replays `cassette`, or the scripted model if it is None, as the sweep did."""
        path = Path(cassette) if cassette else None
        return Source(cassette=path, draws=self.manifest.draws, format_version=self.manifest.version)

    @cached_property
    def _source(self) -> Source:
        return self.open_source(self.manifest.cassette)

    def _read_row(self, run_index: int) -> Row:
        if run_index < self._next_row:
            self._next_row = self._next_offset = 0
        with _get_existing_file(self.path, ROWS).open("rb") as file:
            file.seek(self._next_offset)
            line = next(islice(file, run_index - self._next_row, None), b"")
            self._next_row, self._next_offset = run_index + 1, file.tell()
        return decode(line, Row)

    def _read_journal(self, run_index: int) -> list[AnyEvent] | None:
        if run_index not in self._journal_offsets:
            return None
        with (self.path / WORST).open("rb") as file:
            file.seek(self._journal_offsets[run_index])
            return decode(decode(file.readline(), _StoredJournal).journal, list[AnyEvent])

    @cached_property
    def _journal_offsets(self) -> dict[int, int]:
        if not (self.path / WORST).is_file():
            return {}
        with (self.path / WORST).open("rb") as file:
            return {decode(line, _StoredJournal).run: file.tell() - len(line) for line in file}


def _get_existing_file(path: Path, name: str) -> Path:
    if not (path / name).is_file():
        raise BadInput(f"{path} holds no {name}. Name the directory that `sim sweep --out` wrote.")
    return path / name
