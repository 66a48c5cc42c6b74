"""Routes the standard library's ways to start and signal a process to `VirtualProcess`."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from traceback import walk_stack
from typing import Any

from sim.exchange.registry import get_current_gateway
from sim.kernel import PATCHES, Patcher, VirtualLoop
from sim.kernel.io_guard import _ALLOWED_CALLERS
lazy from sim.tools.process.popen import initialize_popen
lazy from sim.tools.process.transport import open_transport
lazy from sim.tools.process.virtual_process import get_processes

_MAX_REAL_PID = 2**22


@contextmanager
def record_processes() -> Iterator[None]:
    """Inside this block, a run that has a gateway records and replays its subprocesses."""
    with PATCHES, _PATCHER:  # in this order, so that these patches wrap the kernel's guards
        yield


def _is_recorded() -> bool:
    """The kernel runs the processes of `_ALLOWED_CALLERS` itself, since their results are cached across runs."""
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    return get_current_gateway() is not None and _ALLOWED_CALLERS.isdisjoint(callers)


def _wrap(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (replacement if _is_recorded() else original)(*args, **kwargs)

    return call


def _wrap_by_pid(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def call(pid: int, *args: Any, **kwargs: Any) -> Any:
        gateway = get_current_gateway()
        process = get_processes(gateway).get(abs(pid)) if gateway and abs(pid) > _MAX_REAL_PID else None
        if process is None or process.exit_code is not None:
            return original(pid, *args, **kwargs)
        return replacement(process, *args, **kwargs)

    return call


def _run_shell(command: str) -> int:
    exit_code = subprocess.call(command, shell=True)
    return -exit_code if exit_code < 0 else exit_code << 8  # a wait status


def _initialize_popen(*args: Any, **kwargs: Any) -> None:
    initialize_popen(*args, **kwargs)


def _open_exec(loop: Any, protocol_factory: Any, *args: Any, **options: Any) -> Any:
    return open_transport(loop, protocol_factory, args, **options)


def _open_shell(loop: Any, protocol_factory: Any, cmd: Any, **options: Any) -> Any:
    return open_transport(loop, protocol_factory, cmd, **options | {"shell": True})


def _install(patcher: Patcher, module: Any) -> None:
    patcher.replace(module.Popen, "__init__", partial(_wrap, _initialize_popen))
    patcher.replace(os, "system", partial(_wrap, _run_shell))
    for name in ("kill", "killpg"):
        patcher.replace(os, name, partial(_wrap_by_pid, lambda process, number: process.send_signal(number)))
    patcher.replace(os, "getpgid", partial(_wrap_by_pid, lambda process: process.pid))
    for loop_class in (VirtualLoop, asyncio.BaseEventLoop):
        patcher.replace(loop_class, "subprocess_exec", partial(_wrap, _open_exec))
        patcher.replace(loop_class, "subprocess_shell", partial(_wrap, _open_shell))


_PATCHER = Patcher({"subprocess": _install} if os.name == "posix" else {})
