"""Calls a function in a forked child, and returns its result or raises its exception in the parent."""

import ctypes
import gc
import io
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from sim.errors import GaveOut, RunFailed
from sim.kernel import suspend_simulation
from sim.runtime.isolation.exceptions import pickle_for_parent

type Send = Callable[[str, Any], None]
_PR_SET_PDEATHSIG = 1
_POLL_INTERVAL_S = 0.5
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class ChildExited(RunFailed):
    """The process of a run ended without a result."""


def call_in_child[T](
    function: Callable[[Send], T],
    handlers: Mapping[str, Callable[[Any], object]],
    finish: Callable[[Send], None],
    parent_modules: Container[str],
    is_killable: bool,
) -> T:
    """Return `function(send)`, called in a forked child. Raise its exception, or `ChildExited`.

    `send(name, value)` calls `handlers[name](value)` in the parent; "stdout" and "stderr" write to its streams.
    The child then calls `finish(send)`, even after SIGINT or SIGTERM, unless a second signal kills it. If the
    parent dies, the child is killed if `is_killable`, and is otherwise interrupted. `parent_modules` is as for
    `pickle_for_parent`.
    """
    reader, writer = Pipe(duplex=False)
    _flush_streams()
    parent_id, outcome = os.getpid(), None
    with reader, _collect_interrupts() as interrupts:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child_id = os.fork()  # it warns about other threads, which the child never uses
        except OSError as error:
            raise GaveOut(f"cannot fork the process of a run: {error.strerror}") from None
        if not child_id:
            reader.close()
            _serve_child(function, finish, writer, parent_id, parent_modules, is_killable)
        writer.close()
        try:
            while outcome is None:
                if interrupts:  # repeated, since the kernel defers a signal while a thread is computing
                    os.kill(child_id, signal.SIGKILL if len(interrupts) > 1 else signal.SIGTERM)
                outcome = _receive_messages(reader, handlers, interrupts)
        except EOFError:
            pass
        except BaseException:
            os.kill(child_id, signal.SIGKILL if is_killable else signal.SIGTERM)
            raise
        finally:
            reader.close()
            exit_code = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
    value, raised_error = outcome or (None, None)
    if interrupts and not isinstance(raised_error, KeyboardInterrupt):
        raise KeyboardInterrupt
    if outcome is None:
        reason = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        raise ChildExited(f"the run ends its process, with {reason}")
    if raised_error:
        raise raised_error
    return value  # type: ignore[return-value]


def _receive_messages(
    reader: Connection, handlers: Mapping[str, Callable[[Any], object]], interrupts: list[int]
) -> Any:
    """Return the child's outcome, or None after a timeout or a new interrupt."""
    interrupt_count = len(interrupts)
    while len(interrupts) == interrupt_count and reader.poll(_POLL_INTERVAL_S):
        name, value = pickle.loads(reader.recv_bytes())
        if name == "outcome":
            return value
        if name in handlers:
            handlers[name](value)
        else:
            print(value, end="", file=getattr(sys, name), flush=True)
    return None


@contextmanager
def _collect_interrupts() -> Iterator[list[int]]:
    interrupts: list[int] = []
    previous_handlers = {
        number: signal.signal(number, lambda number, _: interrupts.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield interrupts
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _serve_child(
    function: Callable[[Send], Any],
    finish: Callable[[Send], None],
    writer: Connection,
    parent_id: int,
    parent_modules: Container[str],
    is_killable: bool,
) -> NoReturn:
    exit_process, lock = os._exit, threading.RLock()

    def send_to_parent(name: str, value: object) -> None:
        with suspend_simulation(), lock, suppress(BrokenPipeError):  # live calls outlast the parent
            writer.send_bytes(pickle_for_parent((name, value), parent_modules))

    try:
        gc.freeze()  # a collection would copy every page of the parent's heap
        gc.disable()  # a run schedules its own collections, and one after it would traverse all its imports
        if _prctl:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if is_killable else signal.SIGTERM)
        for name in ("stdout", "stderr"):
            if getattr(sys, name) not in (sys.__stdout__, sys.__stderr__):  # it may be in the parent's memory
                setattr(
                    sys, name, io.TextIOWrapper(_Forwarder(send_to_parent, name), "utf-8", write_through=True)
                )
        outcome: tuple[Any, BaseException | None]
        try:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                outcome = function(send_to_parent) if os.getppid() == parent_id else None, None
            finally:
                # Ctrl-C arrives twice, since the parent forwards it, and must not interrupt `finish`.
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            outcome = None, error
        try:
            finish(send_to_parent)
        except Exception as error:
            outcome = None, error
        _flush_streams()
        send_to_parent("outcome", outcome)
        exit_process(0)
    except BaseException:
        traceback.print_exc()
    finally:
        exit_process(1)


class _Forwarder(io.BufferedIOBase):
    def __init__(self, send: Send, name: str) -> None:
        self.name = name
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._send(self.name, bytes(data).decode(errors="backslashreplace"))
        return len(data)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
