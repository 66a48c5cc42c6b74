"""The run's changes to the project: how they identify a process's call, and how its reply adds to them."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sim.codec import Json, encode_canonical, hash_bytes
from sim.filesystem import FileLayer, get_current_layer
from sim.kernel import suspend_simulation
from sim.recording.redaction import Redactor
from sim.tools.process.encoding import decode_data, encode_data

# The hash of each entry as a process left it. Its content may hold paths of the machine that recorded it.
_process_outputs: WeakKeyDictionary[FileLayer, dict[Path, str]] = WeakKeyDictionary()


def find_run_changes(layer: FileLayer, root: Path) -> list[Path]:
    """Return the paths below `root` that differ in `layer` from the real disk, parents first."""
    paths = (layer.initial_directory / name for name in layer.written_paths)
    return [path for path in paths if root in path.parents]


def find_edits(layer: FileLayer, root: Path) -> dict[Path, Json]:
    """Return the entries below `root` that the program itself, and no process, changed last."""
    outputs = _process_outputs.get(layer, {})
    entries = {
        path: read_entry(Path(f"{layer.private_directory}{path}")) for path in find_run_changes(layer, root)
    }
    return {path: entry for path, entry in entries.items() if outputs.get(path) != _hash_entry(entry)}


def hash_edits(directory: Path, normalize: Callable[[Any], Any], redactor: Redactor) -> str:
    """Return a hash of the text files that the program wrote and a process in `directory` sees."""
    if not (layer := get_current_layer()):
        return ""
    with suspend_simulation():
        directory = directory.resolve()
        root = layer.initial_directory if directory.is_relative_to(layer.initial_directory) else directory
        # Logs and databases change for reasons that seldom matter to a process.
        texts = {
            os.path.relpath(path, directory): entry["data"]
            for path, entry in find_edits(layer, root).items()
            if entry.get("data") and "\0" not in entry["data"] and path.suffix != ".log"
        }
    return hash_bytes(encode_canonical(redactor.redact_values(normalize(texts))))


def read_entry(path: Path, prefix: str = "") -> Json:
    """Return the description of the real `path`, with `prefix` removed from text. It is empty if none exists."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return {"target": str(path.readlink()).removeprefix(prefix)}
        if stat.S_ISDIR(mode):
            return {"is_directory": True}
        if stat.S_ISREG(mode):
            entry = encode_data("data", path.read_bytes())
            if prefix and "\0" not in entry.get("data", "\0"):
                entry["data"] = entry["data"].replace(prefix, "")
            return entry | {"mode": mode & 0o777}
    return {}


def remove_entry(path: Path) -> None:
    """Remove the file, link or tree at the real `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def apply_entries(directory: Path, entries: list[Json]) -> None:
    """Write to the run's layer the `entries` that `Workspace.finish` returned for a process in `directory`."""
    if not (entries and (layer := get_current_layer())):
        return
    outputs = _process_outputs.setdefault(layer, {})
    with suspend_simulation():
        for entry in entries:
            path = Path(os.path.normpath(directory.resolve() / entry["path"]))
            if "is_directory" in entry:
                _create_directory(layer, path)
            elif len(entry) == 1:
                with suppress(FileNotFoundError, NotADirectoryError):  # deleted with its parent
                    _clear_entry(layer, path)
            else:
                _create_directory(layer, path.parent)  # a fresh checkout may lack it
                copy = _clear_entry(layer, path)
                if "target" in entry:
                    copy.symlink_to(entry["target"])
                else:
                    copy.write_bytes(decode_data("data", entry))
                    copy.chmod(entry["mode"] & 0o777)
            outputs[path] = _hash_entry(read_entry(Path(f"{layer.private_directory}{path}")))


def _hash_entry(entry: Json) -> str:
    return hash_bytes(ascii(entry).encode())


def _clear_entry(layer: FileLayer, path: Path) -> Path:
    """The result is in the layer whatever `path` is, so a cassette cannot write to the real disk."""
    copy = Path(layer.resolve_path(path, writable=True, follow_symlinks=False))
    remove_entry(copy)
    return copy


def _create_directory(layer: FileLayer, path: Path) -> None:
    with suppress(OSError):
        if Path(layer.resolve_path(path)).is_dir():
            return
    _create_directory(layer, path.parent)
    _clear_entry(layer, path).mkdir()
