"""Validates and writes the `--out` file of a page or a trace."""

import os
from collections.abc import Iterable
from pathlib import Path

from sim.errors import BadInput
from sim.experiments.sweep.output_directory import CSV, INPUTS, MANIFEST, ROWS, SUMMARY, WORST
from sim.recording.cassette.lines import HEADER_START
from sim.storage import replace_atomically


def check_output(path: Path, input_path: Path | None, option: str = "--out") -> None:
    """Raise `BadInput` if `path` cannot be a file, or is `input_path`, a cassette or a file of a sweep.

    The message names `path` as the value of `option`.
    """
    if os.path.isdir(path):  # noqa: PTH112  (`Path.is_dir` raises on a long name)
        raise BadInput(f"{option} {path} is a directory. Name a file in it.")
    if parent := next(filter(os.path.isfile, path.parents), None):
        raise BadInput(f"{option} {path} cannot be written: {parent} is a file, not a directory.")
    if not os.path.isfile(path):  # noqa: PTH113
        return
    with path.open("rb") as file:
        is_cassette = HEADER_START in file.read(64).replace(b" ", b"")
    has_sweep_name = path.name in (MANIFEST, INPUTS, ROWS, CSV, SUMMARY, WORST)
    is_sweep_file = has_sweep_name and path.resolve().with_name(MANIFEST).exists()
    if is_cassette or is_sweep_file or (input_path and input_path.exists() and path.samefile(input_path)):
        raise BadInput(f"{option} {path} contains recorded results, which would be lost. Name another file.")


def check_page_output(path: Path, input_path: Path | None, option: str = "--out") -> None:
    """Raise `BadInput` as `check_output` does for `path`, `input_path` and `option`, or if `path` is another file."""
    check_output(path, input_path, option)
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{option} {path} is not an HTML page, and would be lost. Name another file.")


def write_output(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, creating its directory. After an `OSError`, the old file is unchanged."""
    stream_output(path, [data])


def stream_output(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace `path` with `chunks` as `write_output` does, holding one of them in memory at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(chunks)
