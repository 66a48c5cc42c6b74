"""Worker threads that act as the main thread of a process, with signal handlers of their own."""

import posix
import signal
import sys
import threading
from collections.abc import Callable
from itertools import count
from typing import Any, Literal

from sim.kernel.context import thread_state
from sim.kernel.diagnosis import Origin, classify_path
from sim.kernel.internals.patcher import Patcher, WrapperFactory
from sim.kernel.internals.stock_loop import patch_stock_loop
from sim.kernel.polling import descriptors

_IGNORED_SIGNALS = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)

type Phase = Literal["before", "after"]


class Process:
    """The simulated process `name` with `pid`, as the layers below the runtime see it. The runtime subclasses it."""

    def __init__(self, name: str, pid: int = 0) -> None:
        self.name = name
        self.pid = pid

    def activate(self) -> None:
        """Prepare for one of its threads to run."""

    def adopt_context(self) -> None:
        """Update the context variables of its current thread, which is about to call outside the process."""

    def observe_operation(self, operation: str, target: object, phase: Phase) -> None:
        """Observe the `phase` of a socket or file `operation` on `target`. It does not return after a crash."""

    def terminate(self, number: int) -> None:
        """Take the default action of the signal `number`."""

    def get_clock_skew_ns(self) -> int:
        """Return the offset of its wall clock."""
        return 0


class MainThread(threading.Thread):
    """Runs `function` for `process`. Real signals never reach its signal handlers."""

    def __init__(self, function: Callable[[], object], process: Process) -> None:
        super().__init__(target=function, name=process.name, daemon=False)
        self.process = process
        self.signal_handlers: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
        self.wakeup_fd = -1
        self.task_serials = count(1)
        self.pending_signals: list[int] = []

    def send_signal(self, number: int) -> None:
        """Deliver the signal `number`. Its handler runs in this thread, and interrupts a blocking call."""
        handler = _get_handler(self, number)
        if callable(handler):
            self.pending_signals.append(number)
            if endpoint := descriptors.get(self.wakeup_fd):
                endpoint.stream.write(bytes([number]))
            if threading.current_thread() is self:
                self.run_signal_handlers()
            elif (loop := thread_state.loop) and (worker := loop.threads.workers.get(self.ident)):
                worker.is_ready = lambda: True
        elif handler == signal.SIG_DFL and number not in _IGNORED_SIGNALS:
            self.process.terminate(number)

    def run_signal_handlers(self) -> None:
        """Call the handlers of the pending signals, and raise what they raise."""
        while self.pending_signals:
            if callable(handler := _get_handler(self, number := self.pending_signals.pop(0))):
                handler(number, sys._getframe(1))


def get_main_thread() -> MainThread | None:
    """Return the `MainThread` that the current thread is or descends from, or None."""
    return thread_state.main_thread if thread_state.loop else None


def get_current_process() -> Process | None:
    """Return the process that the current thread belongs to, or None."""
    return thread.process if (thread := get_main_thread()) else None


def _require_current(thread: MainThread, name: str) -> None:
    if threading.current_thread() is not thread:
        raise ValueError(f"{name} only works in main thread of the main interpreter")


def _get_handler(thread: MainThread, number: int) -> Any:
    if not 0 < number < signal.NSIG:
        raise ValueError("signal number out of range")
    return thread.signal_handlers.get(number, signal.SIG_DFL.value)


def _set_handler(thread: MainThread, number: int, handler: Any) -> Any:
    _require_current(thread, "signal")
    previous_handler, thread.signal_handlers[number] = _get_handler(thread, number), handler
    return previous_handler


def _set_wakeup_fd(thread: MainThread, fd: int, *, warn_on_full_buffer: bool = True) -> int:
    _require_current(thread, "set_wakeup_fd")
    previous_fd, thread.wakeup_fd = thread.wakeup_fd, fd
    return previous_fd


def _route_to_main_thread(simulated_function: Callable[..., Any]) -> WrapperFactory:
    return lambda original: (
        lambda *args, **kwargs: (
            simulated_function(thread, *args, **kwargs)
            if (thread := get_main_thread())
            else original(*args, **kwargs)
        )
    )


def _patch_signal(patcher: Patcher, module: Any) -> None:
    # `signal.signal` looks these up at each call, so `from signal import signal` is covered.
    patcher.replace(module._signal, "signal", _route_to_main_thread(_set_handler))
    patcher.replace(module._signal, "getsignal", _route_to_main_thread(_get_handler))
    patcher.replace(module, "set_wakeup_fd", _route_to_main_thread(_set_wakeup_fd))
    patcher.replace(module, "siginterrupt", _route_to_main_thread(lambda *_: None))
    patcher.redirect(module.raise_signal, _route_to_main_thread(MainThread.send_signal))
    patcher.redirect(posix.kill, _wrap_kill)  # `os.kill` may already be a wrapper


def _wrap_kill(original: Callable[[int, int], None]) -> Callable[[int, int], None]:
    def kill(pid: int, number: int, /) -> None:
        if (thread := get_main_thread()) and pid == thread.process.pid:
            return thread.send_signal(number) if number else None
        return original(pid, number)

    return kill


def _patch_threading(patcher: Patcher, module: Any) -> None:
    patcher.replace(module, "main_thread", _route_to_main_thread(lambda thread: thread))


def _wrap_exec_module(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """The top level of a program's own module is part of the program, so it runs inside the simulation."""

    def exec_module(loader: Any, module: Any) -> None:
        state, loop = thread_state, thread_state.importing_loop
        if not (loop and state.main_thread and classify_path(loader.path) is Origin.USER):
            return original(loader, module)
        code = loader.get_code(module.__name__)
        state.loop, state.importing_loop, state.is_offline = loop, None, False
        try:
            exec(code, vars(module))
        finally:
            state.loop, state.importing_loop, state.is_offline = None, loop, True
        return None

    return exec_module


def _patch_imports(patcher: Patcher, module: Any) -> None:
    patcher.replace(module.SourceFileLoader, "exec_module", _wrap_exec_module)


MAIN_THREAD_PATCHES = Patcher(
    {
        "signal": _patch_signal,
        "threading": _patch_threading,
        "asyncio": patch_stock_loop,
        "_frozen_importlib_external": _patch_imports,
    }
)
