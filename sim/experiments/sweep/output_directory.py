"""A sweep's output directory, which stays consistent after a kill or a full disk."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import msgspec

from sim.codec import decode, encode
from sim.errors import BadInput, GaveOut
from sim.experiments.sweep.changes import find_manifest_change
from sim.experiments.sweep.manifest import Manifest
from sim.experiments.sweep.planning import SweepPlan
from sim.experiments.sweep.rows import Row, decode_row
from sim.filesystem import Input, Inputs
from sim.storage import LockedFile, replace_atomically

MANIFEST, ROWS, CSV, WORST, SUMMARY = "sweep.json", "runs.jsonl", "runs.csv", "worst.jsonl", "summary.json"
INPUTS = "inputs.jsonl"
_DERIVED = (SUMMARY, CSV, WORST)  # the summary is written last, and marks a finished sweep


def read_json[T](path: Path, value_type: type[T]) -> T:
    """Return the `value_type` in the JSON file at `path`. Raises `BadInput` if it is invalid."""
    try:
        return decode(path.read_bytes(), value_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is damaged, or has an unsupported format version: {error}") from None


class OutputDirectory:
    """Rows are appended in their final order, so the file always holds a prefix of the sweep.

    Every method that writes raises `GaveOut` if the write fails.
    """

    def __init__(self, path: Path, rows_file: LockedFile, plan: SweepPlan) -> None:
        self.path = path
        self.manifest = plan.manifest
        self.row_count = 0
        self.inputs: Inputs = {}  # what the stored runs read
        self._rows_file = rows_file
        self._rows_size = self._inputs_size = 0
        if os.fstat(rows_file.descriptor).st_size:
            self._load_results(plan)
        else:
            self._delete_files(*_DERIVED)
            self.write_json(MANIFEST, self.manifest)

    @classmethod
    @contextmanager
    def open(cls, path: Path, plan: SweepPlan) -> Iterator[OutputDirectory]:
        """Yield the locked directory at `path`. Raises `BadInput` if it holds anything but results of `plan`."""
        _reject_unrelated_files(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            rows_file = LockedFile(path / ROWS)
        except BlockingIOError:
            raise BadInput(f"another sweep is writing to {path}. Wait, or use another --out.") from None
        except (FileExistsError, NotADirectoryError, PermissionError, IsADirectoryError) as error:
            raise BadInput(f"--out {path}: cannot store a sweep there: {error.strerror}") from None
        with closing(rows_file):
            yield cls(path, rows_file, plan)

    def make_mismatch_error(self, change: str) -> BadInput:
        """Return the error that refuses to resume because of `change`."""
        return BadInput(
            f"{self.path} holds results, and {change}. Old and new results are never mixed: "
            "revert the change to resume, or use another --out."
        )

    def discard_incomplete(self) -> None:
        """Delete any data after the valid rows, and the files that were derived from it."""
        size = os.fstat(self._rows_file.descriptor).st_size
        if self.row_count < self.manifest.run_count or size > self._rows_size:
            self._delete_files(*_DERIVED)
            self._rows_file.append(b"", self._rows_size)
        if not self.row_count:
            self._delete_files(INPUTS)

    def append_row(self, line: bytes) -> None:
        """Append `line` to the rows."""
        try:
            self._rows_file.append(line, self._rows_size)
        except OSError as error:
            raise self._make_write_error(ROWS, error) from None
        self._rows_size += len(line)
        self.row_count += 1

    def iter_rows(self, step: int = 1) -> Iterator[Row]:
        """Yield every `step`-th stored row, starting with the first."""
        with (self.path / ROWS).open("rb") as file:
            yield from map(decode_row, islice(file, 0, self.row_count, step))

    def add_inputs(self, inputs: Inputs) -> None:
        """Store `inputs` durably. Raises `BadInput` if an earlier run saw another version of one."""
        new: Inputs = {}
        for key, fingerprint in inputs.items():
            known = self.inputs.get(key, fingerprint)
            if fingerprint != known:
                raise BadInput(
                    f"{key.path} changed during the sweep. Revert it to resume, or use another --out."
                )
            if key not in self.inputs:
                new[key] = fingerprint
        if data := _format_inputs(new).encode():
            try:
                with closing(LockedFile(self.path / INPUTS)) as file:
                    file.append(data, self._inputs_size)
            except OSError as error:
                raise self._make_write_error(INPUTS, error) from None
            self._inputs_size += len(data)
            self.inputs |= new

    def sort_inputs(self) -> None:
        """Rewrite the inputs in an order that does not depend on the number of workers."""
        if self.inputs:
            with self.replace_file(INPUTS) as file:
                self._inputs_size = file.write(_format_inputs(self.inputs))

    def write_json(self, name: str, value: object) -> None:
        """Replace the file `name` with `value` as JSON."""
        with self.replace_file(name) as file:
            file.write(encode(value).decode() + "\n")

    @contextmanager
    def replace_file(self, name: str, encoding: str = "utf-8") -> Iterator[TextIO]:
        """Yield a text file in `encoding`, which atomically replaces `name` once the rows are on disk."""
        try:
            with (
                replace_atomically(self.path / name) as path,
                path.open("w", encoding=encoding, newline="") as file,
            ):
                yield file
                os.fsync(self._rows_file.descriptor)
        except OSError as error:
            raise self._make_write_error(name, error) from None

    def _load_results(self, plan: SweepPlan) -> None:
        stored = self.manifest = read_json(self.path / MANIFEST, Manifest)
        # Format 1 stored credentials unredacted.
        if change := find_manifest_change(
            stored, plan.unredacted_manifest if stored.version == 1 else plan.manifest
        ):
            raise self.make_mismatch_error(change)
        with (self.path / ROWS).open("rb") as file:
            for index, line in enumerate(islice(file, stored.run_count)):
                if not _is_reusable_row(line, stored, index):
                    break
                self.row_count += 1
                self._rows_size += len(line)
        if self.row_count:
            with suppress(FileNotFoundError), (self.path / INPUTS).open("rb") as file:
                # An unterminated line was being written before the row that depends on it.
                for line in (line for line in file if line.endswith(b"\n")):
                    try:
                        *key, fingerprint = json.loads(line)
                        self.inputs[Input(*key)] = fingerprint
                    except ValueError, TypeError:
                        raise BadInput(f"{self.path / INPUTS} is damaged. Use another --out.") from None
                    self._inputs_size += len(line)

    def _delete_files(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def _make_write_error(self, name: str, error: OSError) -> GaveOut:
        return GaveOut(
            f"{self.path / name}: cannot write: {error.strerror}. The {self.row_count:,} finished runs are "
            "kept: free disk space, and run the same command to resume."
        )


def _format_inputs(inputs: Inputs) -> str:
    # Unlike msgspec, `json` escapes the surrogates of a file name that is not UTF-8.
    return "".join(json.dumps([*key, inputs[key]]) + "\n" for key in sorted(inputs))


def _reject_unrelated_files(path: Path) -> None:
    if (path / MANIFEST).is_file():
        read_json(path / MANIFEST, Manifest)
        return
    for name in (ROWS, INPUTS, *_DERIVED):
        if (path / name).is_file() and (path / name).stat().st_size:
            raise BadInput(
                f"{path} holds a {name} and no {MANIFEST}, so it is not a sweep. Use another --out."
            )


def _is_reusable_row(line: bytes, manifest: Manifest, index: int) -> bool:
    """Return False for a truncated or misordered row, and for one that the cassette may now cover."""
    try:
        row = decode_row(line)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return False
    cell, seed = manifest.get_run(index)
    return line.endswith(b"\n") and (row.cell, row.seed) == (cell.index, seed) and row.status != "not_covered"
