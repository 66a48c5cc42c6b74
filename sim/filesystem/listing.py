"""The results of `os.scandir` under the layer."""

import os
from collections.abc import Iterable
from types import GenericAlias
from typing import Any, Self


class DirEntry:
    """Presents the real `entry` as `name` and `path`. `absolute_path` is its path in the layer."""

    __slots__ = ("_absolute_path", "_entry", "_statuses", "name", "path")
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, entry: os.DirEntry[str], name: Any, path: Any, absolute_path: str) -> None:
        self.name, self.path = name, path
        self._entry, self._absolute_path = entry, absolute_path
        self._statuses: dict[bool, os.stat_result] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`: `os.DirEntry` cannot be subclassed
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def inode(self) -> int:
        return self._entry.inode()

    def is_junction(self) -> bool:
        return False

    def is_symlink(self) -> bool:
        return self._entry.is_symlink()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return os.path.isdir(self._absolute_path)
        return self._entry.is_dir(follow_symlinks=False)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return os.path.isfile(self._absolute_path)
        return self._entry.is_file(follow_symlinks=False)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks not in self._statuses:
            self._statuses[follow_symlinks] = os.stat(self._absolute_path, follow_symlinks=follow_symlinks)
        return self._statuses[follow_symlinks]


class ScandirIterator:
    """Iterates over `entries`, with the methods of the iterator that `os.scandir` returns."""

    def __init__(self, entries: Iterable[DirEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
