"""The hashes of the user's files that a recording stores, so that a replay can name a file that differs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sim.runtime.code import hash_code
from sim.runtime.result import RunResult
from sim.scenario.services import MAIN
lazy from sim.filesystem import Input, find_changed_input

_KINDS_BY_DETAIL = ("status", "link", "listing", "content")


def hash_run_files(result: RunResult, name_file: Callable[[str], str]) -> dict[str, str]:
    """Return a hash of each code file of `result`, under `name_file(path)`, and "KIND:FINGERPRINT" for each input."""
    entries = {Path(reference.rpartition(":")[0]) for reference in result.scenario.get_code_references()}
    hashes = {}
    for key in sorted(result.inputs, key=lambda key: _KINDS_BY_DETAIL.index(key.kind)):
        # A path that leaves the working directory may describe this machine, unless the program spelled it so.
        is_portable = key.base == "cwd" or not key.path.startswith(("/", ".."))
        is_module_search = key.kind == "status" and key.path.endswith(".py")
        if is_portable and not is_module_search and key.kind != "link":
            hashes[key.path] = f"{key.kind}:{result.inputs[key]}"
    paths = (path for path in {*entries, *result.code_files} if path.is_file())
    return dict(sorted((hashes | {name_file(str(path)): hash_code(path) for path in paths}).items()))


def find_changed_files(recorded: Mapping[str, str], result: RunResult, cassette: Path) -> list[str]:
    """Return the names in `recorded`, a result of `hash_run_files` in `cassette`, whose files differ now.

    `result` is the replay, whose `main` service may have its own working directory.
    """
    code_hashes = set(map(hash_code, result.code_files))
    main = result.scenario.services.get(MAIN)
    directory = Path(main.directory if main else "")

    def has_changed(name: str, value: str) -> bool:
        kind: Any
        kind, separator, fingerprint = value.partition(":")
        if not separator:
            return value not in code_hashes
        # A name starts from the recording's working directory, which is this one or that of `main`.
        inputs = {Input(kind, name, "code"): fingerprint}
        return all(find_changed_input(inputs, base, [cassette]) for base in {directory, Path()})

    return [name for name, value in recorded.items() if has_changed(name, value)]
