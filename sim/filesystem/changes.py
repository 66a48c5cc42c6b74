"""The differences between an overlay and the real disk, and how they are saved."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
lazy import filecmp
lazy from tempfile import TemporaryDirectory

from sim.errors import BadInput
from sim.filesystem.overlay import Overlay, get_mode

type Change = Literal["created", "changed", "deleted"]


def iter_changes(
    overlay: Overlay, path: str = "", is_real_parent: bool = True
) -> Iterator[tuple[str, Change]]:
    """Yield each path below `path` that differs in `overlay`, with its change, parents first.

    `is_real_parent` is whether `path` is a directory on the real disk. A deleted directory stands for its entries.
    """
    names = set(os.listdir(f"{overlay.root}{path}/"))
    if is_real_parent and (path or "/") in overlay.merged:
        names.update(copy.rpartition("/")[2] for copy in overlay.copied if copy.rpartition("/")[0] == path)
    elif is_real_parent:
        names.update(os.listdir(path))
    for name in sorted(names - {"", "__pycache__"}):
        child = f"{path}/{name}"
        old_mode, new_mode = get_mode(child) if is_real_parent else 0, get_mode(overlay.root + child)
        if bool(old_mode) != bool(new_mode):
            yield child, "created" if new_mode else "deleted"
        elif old_mode and _is_changed(child, overlay.root + child, old_mode, new_mode):
            yield child, "changed"
        if stat.S_ISDIR(new_mode) and os.access(overlay.root + child, os.R_OK | os.X_OK):
            yield from iter_changes(overlay, child, stat.S_ISDIR(old_mode))


def _is_changed(old_path: str, new_path: str, old_mode: int, new_mode: int) -> bool:
    # The copy of another user's entry may lack the owner's write permission.
    if (old_mode ^ new_mode) & ~(0 if os.lstat(old_path).st_uid == os.geteuid() else stat.S_IWUSR):
        return True
    if stat.S_ISLNK(new_mode):
        return os.readlink(old_path) != os.readlink(new_path)
    try:
        return stat.S_ISREG(new_mode) and not filecmp.cmp(old_path, new_path, shallow=False)
    except OSError:
        return True


def save_entry(source: str, destination: Path, name: str) -> None:
    """Copy the file, link or directory entry at `source` to the relative path `name` in `destination`.

    Raise `BadInput` if a link leads outside `destination`, and `OSError` if the copy fails.
    """
    target, mode = destination / name, get_mode(source)
    directory = target if stat.S_ISDIR(mode) else target.parent
    if not directory.resolve().is_relative_to(destination.resolve()):
        raise BadInput(f"cannot save {name}: {directory} is a link to a directory outside {destination}")
    directory.mkdir(parents=True, exist_ok=True)
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        # `replace_atomically` would follow a link at `target`.
        with TemporaryDirectory(prefix=".sim-", dir=directory) as temporary:
            Path(shutil.copy(source, Path(temporary, "file"), follow_symlinks=False)).replace(target)
