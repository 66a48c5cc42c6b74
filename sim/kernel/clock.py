"""`time` and `datetime` on the virtual clock."""

import math
import os
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Any

from sim.kernel.context import Loop, thread_state
from sim.kernel.internals.patcher import Patcher, WrapperFactory
from sim.kernel.internals.stdlib import find_clock_methods

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
EPOCH_NS = int(EPOCH.timestamp()) * 10**9
# CLOCK_REALTIME, and on Linux CLOCK_REALTIME_COARSE, CLOCK_REALTIME_ALARM and CLOCK_TAI.
_WALL_CLOCK_IDS = (0, 5, 8, 11) if sys.platform == "linux" else (0,)


def _read_elapsed_ns(loop: Loop) -> int:
    loop.time()  # Counts as a clock read, for the busy-wait detector.
    return loop.now_ns


def _read_wall_ns(loop: Loop) -> int:
    skew_ns: int = thread.process.get_clock_skew_ns() if (thread := thread_state.main_thread) else 0
    return loop.epoch_ns + _read_elapsed_ns(loop) + skew_ns


def _wrap_clock_gettime(original: Callable[[int], float], in_ns: bool) -> Callable[[int], float]:
    def get_time(clock_id: int) -> float:
        real_time = original(clock_id)  # Raises OSError for an invalid id.
        if (loop := thread_state.loop) is None:
            return real_time
        time_ns = _read_wall_ns(loop) if clock_id in _WALL_CLOCK_IDS else _read_elapsed_ns(loop)
        return time_ns if in_ns else time_ns / 10**9

    return get_time


def _wrap_clock(read: Callable[[Loop], object]) -> WrapperFactory:
    def wrap_function(original: Callable[[], object]) -> Callable[[], object]:
        return lambda: original() if (loop := thread_state.loop) is None else read(loop)

    return wrap_function


def _wrap_default_time(now: Callable[[], object], position: int = 0) -> WrapperFactory:
    """Wrap a function whose argument at `position` is a time, so that it defaults to `now()`."""

    def wrap_function(original: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object) -> object:
            if thread_state.loop is not None and args[position:] in ((), (None,)):
                return original(*args[:position], now())
            return original(*args)

        return call

    return wrap_function


def _wrap_sleep(original: Callable[[float], None]) -> Callable[[float], None]:
    def sleep(seconds: float) -> None:
        if (loop := thread_state.loop) is None or math.isnan(seconds) or float(seconds) < 0:
            original(seconds)
        else:
            loop.threads.sleep(float(seconds))

    return sleep


_ELAPSED_CLOCKS = ("monotonic", "perf_counter", "process_time", "thread_time")
_WRAPPERS: dict[str, WrapperFactory] = {
    **dict.fromkeys(_ELAPSED_CLOCKS, _wrap_clock(lambda loop: loop.time())),
    **dict.fromkeys([f"{name}_ns" for name in _ELAPSED_CLOCKS], _wrap_clock(_read_elapsed_ns)),
    **dict.fromkeys(("gmtime", "localtime", "ctime"), _wrap_default_time(time.time)),
    "time": _wrap_clock(lambda loop: _read_wall_ns(loop) / 10**9),
    "time_ns": _wrap_clock(_read_wall_ns),
    "clock_gettime": partial(_wrap_clock_gettime, in_ns=False),
    "clock_gettime_ns": partial(_wrap_clock_gettime, in_ns=True),
    "asctime": _wrap_default_time(time.localtime),
    "strftime": _wrap_default_time(time.localtime, position=1),
    "sleep": _wrap_sleep,
}


def _get_virtual_now(cls: Any, original: Callable[..., Any], tz: tzinfo | None = None) -> Any:
    """Replace `now`, `utcnow` and `today`, which are equal because local time is UTC in a run."""
    if (loop := thread_state.loop) is None:
        return original() if tz is None else original(tz)
    now = EPOCH + timedelta(microseconds=(_read_wall_ns(loop) - EPOCH_NS) // 1000)
    return cls.fromtimestamp(now.timestamp(), *([] if tz is None else [tz]))


def _set_time_zone(name: str | None) -> None:
    if name is None:
        del os.environ["TZ"]
    else:
        os.environ["TZ"] = name
    time.tzset()


def patch_time(patcher: Patcher, module: Any) -> None:
    """Redirect the functions of the time `module`, and the clock methods of `datetime`, with `patcher`."""
    for name, wrap_function in _WRAPPERS.items():
        patcher.redirect(getattr(module, name, None), wrap_function)
    for method, cls in find_clock_methods(_get_virtual_now):
        patcher.redirect(method, partial(partial, _get_virtual_now, cls))


def patch_time_zone(patcher: Patcher, module: Any) -> None:
    """Set the time zone of the process to UTC until `patcher` exits."""
    zone = os.environ.get("TZ")
    if hasattr(time, "tzset") and (time.tzname != ("UTC", "UTC") or zone not in (None, "UTC")):
        patcher.on_exit(_set_time_zone, zone)
        _set_time_zone("UTC0")
