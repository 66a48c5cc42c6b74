"""The layer as its callers see it: its life cycle and what a run read and wrote."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from sim.filesystem.changes import Change, iter_changes, save_entry
from sim.filesystem.context import OperationCallback, active
from sim.filesystem.inputs import Inputs, InputTracker
from sim.filesystem.overlay import Overlay
from sim.filesystem.patches import patch_dbm, patch_os
from sim.filesystem.sqlite import patch_sqlite
from sim.kernel import Patcher, suspend_simulation

# These do nothing without a layer, so a parent may install them once for all the runs that it forks.
FILE_PATCHES = Patcher(
    {"os": patch_os, "_sqlite3": patch_sqlite, "dbm.gnu": patch_dbm, "dbm.ndbm": patch_dbm}
)
_current_layer: FileLayer | None = None


def get_current_layer() -> FileLayer | None:
    """Return the layer that this process has entered, in any thread, or else None."""
    return _current_layer


class FileLayer:
    """A context manager under which the threads of a run write to `directory` instead of the real disk.

    `directory` is empty and private. The caller deletes it after the last use of this object. Absolute paths
    in `inputs` are made relative to `code_directory`, by default the working directory. `inputs` omits
    `code_files`, which the caller hashes, and `output_paths`, which the simulator writes.
    `on_operation(name, path, phase)` is called before each function of `os` that changes a path, and after it
    succeeds. Entering raises `RuntimeError` if another layer is active.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        code_directory: Path | None = None,
        code_files: Iterable[Path] = (),
        output_paths: Iterable[Path | None] = (),
        on_operation: OperationCallback | None = None,
    ) -> None:
        self._cwd = os.getcwd()
        root = os.path.realpath(directory)
        self._tracker = InputTracker(
            self._cwd, code_directory or Path(), code_files, [*output_paths, Path(root)]
        )
        self._overlay = Overlay(root, self._tracker)
        self._on_operation = on_operation

    def __enter__(self) -> Self:
        global _current_layer
        if _current_layer is not None:
            raise RuntimeError("a FileLayer is already active in this process")
        FILE_PATCHES.__enter__()
        _current_layer, active.overlay, active.on_operation = self, self._overlay, self._on_operation
        return self

    def __exit__(self, *exc_info: object) -> None:
        global _current_layer
        _current_layer = active.overlay = active.on_operation = None
        FILE_PATCHES.__exit__()
        os.chdir(self._cwd)  # the run may have entered a private directory

    @property
    def initial_directory(self) -> Path:
        """The working directory in which the run started."""
        return Path(self._cwd)

    @property
    def private_directory(self) -> str:
        """The real directory that holds the run's changes."""
        return self._overlay.root

    def resolve_path(
        self, path: str | os.PathLike[str], *, writable: bool = False, follow_symlinks: bool = True
    ) -> str:
        """Return the real path at which code outside the run, such as a subprocess, finds `path`.

        With `writable`, the result is a private copy, of a whole tree for a directory, and the run sees what is
        written there. Without it, a directory of the real disk lacks the run's changes. Raise `OSError` if the
        parent of `path` is not a directory, or if the copy fails.
        """
        with suspend_simulation():
            location = self._overlay.locate(os.fspath(path), follow=follow_symlinks)
            if writable:
                self._overlay.copy_tree(location)
                self._overlay.invalidate_cache()  # the caller may remove the copy
            if location.path in self._overlay.merged:
                return location.path
            return self._overlay.get_real_path(location.path)

    @property
    def written_paths(self) -> dict[str, Change]:
        """The change to each path that differs from the real disk. A path below the initial working directory is
        relative to it.
        """
        prefix = f"{self._cwd.rstrip('/')}/"
        with suspend_simulation():
            return {path.removeprefix(prefix): change for path, change in iter_changes(self._overlay)}

    @property
    def inputs(self) -> Inputs:
        """The fingerprints of what the run read from the real disk, for `find_changed_input`.

        Raise `BadInput` if an input has changed since the run read it.
        """
        with suspend_simulation():
            return self._tracker.compute_inputs()

    def save(self, destination: str | os.PathLike[str]) -> None:
        """Copy each created or changed path of `written_paths` into the directory `destination`, atomically.

        An absolute path goes below `destination/_root`. Nothing is deleted. Raise `BadInput` if a link in
        `destination` leads outside it, and `OSError` if a copy fails.
        """
        with suspend_simulation():
            for name, change in self.written_paths.items():
                if change != "deleted":
                    source = self._overlay.root + os.path.join(self._cwd, name)
                    save_entry(source, Path(destination), f"_root{name}" if name[0] == "/" else name)
