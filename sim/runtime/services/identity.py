"""The host name and the process id that a service sees, which are the same on every machine."""

import os
import posix
import socket
from collections.abc import Callable
from typing import Any

from sim.kernel import Patcher, get_current_process
from sim.kernel.entropy import draw

_FIRST_PID = 5_000_000  # above Linux's limit of 2**22, so that a signal to it reaches no real process
_PID_COUNT = 5_000_000


def compute_pid(name: str, life: int) -> int:
    """Return the process id of the start number `life` of the service `name`."""
    return _FIRST_PID + int(draw(life, name) * _PID_COUNT)


def _patch_socket(patcher: Patcher, _module: Any) -> None:
    patcher.redirect(
        socket.gethostname,
        lambda original: lambda: process.name if (process := get_current_process()) else original(),
    )


def _patch_os(patcher: Patcher, _module: Any) -> None:
    patcher.redirect(
        os.getpid,
        lambda original: lambda: process.pid if (process := get_current_process()) else original(),
    )
    for function in (posix.getpgid, posix.getsid):  # for these, 0 is the calling process
        patcher.redirect(function, lambda original: lambda pid: original(0 if pid == os.getpid() else pid))


def _patch_psutil(patcher: Patcher, module: Any) -> None:
    """`psutil` reads /proc, where only the real id exists."""

    def wrap_init(original: Callable[..., None]) -> Callable[..., None]:
        def init(self: Any, pid: int | None, *args: Any, **kwargs: Any) -> None:
            original(self, real_pid if pid in (None, os.getpid()) else pid, *args, **kwargs)

        return init

    real_pid = int(os.readlink("/proc/self"))  # noqa: PTH115
    patcher.replace(module.Process, "_init", wrap_init)


IDENTITY_PATCHES = {"socket": _patch_socket, "os": _patch_os, "psutil": _patch_psutil}
