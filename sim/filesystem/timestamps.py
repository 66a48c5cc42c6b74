"""File times on the virtual clock."""

import os
from contextlib import suppress
from typing import Any

from sim.filesystem.descriptors import get_descriptor_path
from sim.filesystem.overlay import Overlay, get_parent


def set_time(overlay: Overlay, target: str | int, time_ns: int) -> None:
    """Set the times of `target`, a real path or a descriptor in `overlay`, to the virtual `time_ns`."""
    overlay.virtual_times.add(time_ns)
    os.utime(target, ns=(time_ns, time_ns), follow_symlinks=isinstance(target, int))


def update_parent_time(overlay: Overlay, path: str) -> None:
    """Set the time of the directory that holds `path` in `overlay`, after a change to its entries."""
    parent = get_parent(path)
    # `importlib` lists a directory again only if its time differs, so no time may repeat.
    time_ns = max(overlay.now_ns, overlay.directory_times.get(parent, 0) + 1000)
    overlay.directory_times[parent] = time_ns
    set_time(overlay, overlay.root + parent, time_ns)


def _is_real_time(overlay: Overlay, time_ns: int) -> bool:
    return time_ns >= overlay.start_ns and time_ns not in overlay.virtual_times


def convert_status(overlay: Overlay, target: str | int, status: os.stat_result) -> os.stat_result:
    """Return `status`, of the real path or descriptor `target`, with no real time if `overlay` holds it."""
    if status.st_ctime_ns < overlay.start_ns:
        return status
    real_path = get_descriptor_path(target) if isinstance(target, int) else target
    if overlay.strip_root(real_path) == real_path:
        return status
    modified_ns = status.st_mtime_ns
    if _is_real_time(overlay, modified_ns) and modified_ns <= status.st_ctime_ns:  # native code wrote it
        modified_ns = overlay.now_ns
        with suppress(OSError):
            set_time(overlay, target, modified_ns)
    accessed_ns = modified_ns if _is_real_time(overlay, status.st_atime_ns) else status.st_atime_ns
    reduce_value: Any = status.__reduce__()
    fields, attributes = reduce_value[1]
    times = {"st_atime": accessed_ns, "st_mtime": modified_ns, "st_ctime": modified_ns}
    for name, time_ns in times.items():
        attributes |= {name: time_ns // 10**9 + time_ns % 10**9 * 1e-9, f"{name}_ns": time_ns}
    return os.stat_result((*fields[:7], *(time_ns // 10**9 for time_ns in times.values())), attributes)
