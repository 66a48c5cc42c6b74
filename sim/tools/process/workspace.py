"""A temporary copy of the project, with the run's changes, in which one real process runs."""

import os
import re
import shutil
import stat
import sys
import sysconfig
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sim.codec import Json
from sim.errors import RunFailed
from sim.filesystem import FileLayer
from sim.tools.process.run_files import find_edits, find_run_changes, read_entry, remove_entry

_MAX_ENTRY_COUNT = 20_000
_MAX_COPY_SIZE = 512 << 20
_MAX_CHANGE_SIZE = 64 << 20
_CACHE_NAMES = frozenset(("__pycache__", ".mypy_cache", ".ruff_cache"))


def create_workspace(layer: FileLayer, directory: Path, named_paths: Collection[str]) -> Workspace | None:
    """Return a copy of `layer`'s files for a process in `directory`, or None if they exceed the limits.

    Raise `RunFailed` if the process would then miss a change of the run: it sees only the real
    `named_paths`, which its command names. Call this outside the simulation.
    """
    project = layer.initial_directory if directory.is_relative_to(layer.initial_directory) else directory
    repository = next((path for path in (project, *project.parents) if (path / ".git").exists()), project)
    for root in dict.fromkeys((repository, project, directory)):
        if (entries := _list_within_limits(root, layer)) is not None:
            return Workspace(layer, root, directory, entries)
    hidden = [
        os.path.relpath(path, directory)
        for path in find_run_changes(layer, directory)
        if path.suffix != ".log"
        and not any(Path(f"{layer.private_directory}{path}").is_relative_to(named) for named in named_paths)
    ]
    if hidden:
        raise RunFailed(
            f"a process in {directory} would not see the run's changes to {', '.join(hidden[:10])}: that "
            f"directory exceeds {_MAX_ENTRY_COUNT} files or {_MAX_COPY_SIZE >> 20} MiB, so it is not copied. "
            "Start the process with a smaller `cwd`."
        )
    return None


def _is_dependency_directory(path: Path) -> bool:
    return path.name == "node_modules" or (path / "pyvenv.cfg").exists()


def _iter_entries(root: Path, skips_dependencies: bool = False) -> Iterator[tuple[Path, os.stat_result]]:
    with suppress(OSError):  # unreadable, or removed meanwhile
        for path in sorted(root.iterdir()):
            if path.name not in _CACHE_NAMES:
                with suppress(OSError):
                    yield path, (status := path.lstat())
                    if stat.S_ISDIR(status.st_mode) and not (
                        skips_dependencies and _is_dependency_directory(path)
                    ):
                        yield from _iter_entries(path, skips_dependencies)


def _list_within_limits(root: Path, layer: FileLayer) -> list[Path] | None:
    paths, size = [], 0
    for path, status in _iter_entries(root, skips_dependencies=True):
        if not str(path).startswith(layer.private_directory):  # which includes other workspaces
            paths.append(path)
            size += status.st_size
        if len(paths) > _MAX_ENTRY_COUNT or size > _MAX_COPY_SIZE:
            return None
    return paths


def _get_signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return ()
    return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


class Workspace:
    """A copy of the real `entries` below `root`, and of `layer`'s changes there, for a process in `directory`.

    The copy of `/a/b` is `prefix/a/b`. Call the methods outside the simulation.
    """

    def __init__(self, layer: FileLayer, root: Path, directory: Path, entries: list[Path]) -> None:
        self.root = root
        self.prefix = f"{layer.private_directory}-{os.urandom(6).hex()}"
        self.private_root = Path(f"{layer.private_directory}{root}")
        self._layer, self._directory = layer, directory
        self._lock = threading.Lock()  # the run updates the copy, and the live thread removes it
        self._run_signatures: dict[Path, tuple[int, ...] | None] = {}
        Path(self.prefix).mkdir(0o700)
        self._get_copy(root).mkdir(parents=True, exist_ok=True)
        for parent in root.parents:  # so that a relative path may leave `root`
            with suppress(OSError):
                for sibling in parent.iterdir():
                    # git would take the links for changes to the repository.
                    if not root.is_relative_to(sibling) and sibling.name != ".git":
                        self._get_copy(sibling).symlink_to(sibling)
        for path in entries:
            with suppress(OSError):  # an unreadable file, or a socket
                if _is_dependency_directory(path):
                    self._get_copy(path).symlink_to(path)
                else:
                    self._copy_entry(path, path)
        self._signatures = self._read_signatures()
        self.update()

    @property
    def working_directory(self) -> Path:
        """The copy of the process's directory."""
        return self._get_copy(self._directory)

    def translate_paths(self, text: str) -> str:
        """Return `text` with each absolute path below `root` replaced by that of its copy."""
        # The interpreter's environment stays in place, since its scripts hold absolute paths.
        pattern = rf"(?<![\w.~/-])(?!{re.escape(sys.prefix)}/)(?={re.escape(str(self.root))}(?![\w.-]))"
        return re.sub(pattern, lambda _: self.prefix, text)

    def translate_environment(self, environment: dict[str, str]) -> dict[str, str]:
        """Return `environment` for a process in the copy."""
        entries = [environment.get("PYTHONPATH", "")]
        # An editable install would import the real project.
        for path_file in sorted(Path(sysconfig.get_path("purelib")).glob("*.pth")):
            lines = path_file.read_text(errors="replace").splitlines()
            entries += [line for line in lines if Path(line).is_relative_to(self.root)]
        if (self.root / ".venv").is_dir() or (self._directory / ".venv").is_dir():
            environment = {"UV_NO_SYNC": "1"} | environment  # uv would install the copy in the real `.venv`
        if python_path := os.pathsep.join(filter(None, entries)):
            environment = environment | {"PYTHONPATH": python_path}
        return {name: self.translate_paths(value) for name, value in environment.items()}

    def update(self) -> None:
        """Copy what the run has changed since the last call."""
        with self._lock:
            if not Path(self.prefix).is_dir():
                return
            start_ns = time.time_ns()
            edited = set(find_edits(self._layer, self.root))  # newer than what earlier processes built
            for path in sorted({*find_run_changes(self._layer, self.root), *self._run_signatures}):
                copy = self._get_copy(path)
                if copy.parent.resolve() != copy.parent:  # a write through a link would reach the real disk
                    continue
                source = signature = None
                with suppress(OSError):
                    source = Path(self._layer.resolve_path(path, follow_symlinks=False))
                    signature = _get_signature(source.lstat())
                if self._run_signatures.get(path, "unknown") == signature:
                    continue
                self._run_signatures[path] = signature
                if signature != () or self._signatures.get(path) != ():
                    remove_entry(copy)
                    self._signatures.pop(path, None)
                if source and signature is not None:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    self._copy_entry(source, path)
                    # A virtual time may precede those of real files, which `make` would take for no change.
                    time_ns = time.time_ns() if path in edited else start_ns
                    os.utime(copy, ns=(time_ns, time_ns), follow_symlinks=False)
                    self._signatures[path] = _get_signature(copy.lstat())

    def finish(self) -> list[Json]:
        """Remove the copy, and return what the process changed in it, parents first.

        Raise `RunFailed` if the changes are too large to record.
        """
        with self._lock:
            try:
                before, after = self._signatures, self._read_signatures()
                paths = [path for path in sorted(before | after) if before.get(path) != after.get(path)]
                if sum(after[path][1] for path in paths if after.get(path)) > _MAX_CHANGE_SIZE:
                    raise RunFailed(
                        f"a process wrote more than {_MAX_CHANGE_SIZE >> 20} MiB of files below {self.root}, "
                        "which is too much to record"
                    )
                return [
                    {"path": os.path.relpath(path, self._directory)}
                    | read_entry(self._get_copy(path), self.prefix)
                    for path in paths
                ]
            finally:
                shutil.rmtree(self.prefix, ignore_errors=True)

    def _get_copy(self, path: Path) -> Path:
        return Path(f"{self.prefix}{path}")

    def _copy_entry(self, source: Path, path: Path) -> None:
        mode, copy = source.lstat().st_mode, self._get_copy(path)
        if stat.S_ISDIR(mode):
            copy.mkdir(exist_ok=True)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            shutil.copy2(source, copy, follow_symlinks=False)
        else:
            copy.symlink_to(source)  # a socket or a named pipe

    def _read_signatures(self) -> dict[Path, tuple[int, ...]]:
        return {
            Path(str(copy).removeprefix(self.prefix)): _get_signature(status)
            for copy, status in _iter_entries(self._get_copy(self.root))
        }
