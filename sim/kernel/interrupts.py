"""Ends a run on SIGINT or SIGTERM."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds slow conversions to enums.
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_DEFAULT_HANDLERS = (signal.SIG_DFL, signal.default_int_handler)


@contextmanager
def handle_interrupts(fail_run: Callable[[KeyboardInterrupt], None]) -> Iterator[None]:
    """On SIGINT or SIGTERM in the block, pass a `KeyboardInterrupt` to `fail_run` and raise it.

    Raising is not enough, because a bare `except:` or a finalizer can suppress the exception. The first
    signal raises nothing inside the kernel, where it could leave a lock held or a patch installed.
    A signal that is ignored, or has a custom handler, is not changed.
    """
    signal_count = 0

    def handle_signal(_: int, frame: FrameType | None) -> None:
        nonlocal signal_count
        signal_count += 1
        fail_run(error := KeyboardInterrupt())
        is_in_kernel = frame is not None and frame.f_globals.get("__name__", "").startswith("sim.kernel")
        if signal_count > 1 or not is_in_kernel:
            raise error

    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) in _DEFAULT_HANDLERS
    }
    try:
        yield
    except KeyboardInterrupt:
        signal_count = 0
        raise
    finally:
        for number, handler in previous_handlers.items():
            if signal.getsignal(number) is handle_signal:
                signal.signal(number, handler)
        if signal_count:  # The signal arrived during shutdown.
            raise KeyboardInterrupt
