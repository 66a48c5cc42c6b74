"""Private state in the rest of the standard library: pools, counters, generators, bound clock methods."""

import _random
import datetime
import gc
import random
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import attrgetter
from types import BuiltinFunctionType
from typing import Any

from sim.kernel.context import thread_state
from sim.kernel.internals.memory import update_builtin_type
from sim.kernel.internals.patcher import Patcher

_POOL_STATE = {"_work_queue", "_idle_semaphore", "_threads", "_shutdown_lock"}


def clone_executor(pool: ThreadPoolExecutor) -> ThreadPoolExecutor:
    """Return a pool with the settings of `pool` and no threads."""
    clone = ThreadPoolExecutor(1, "clone")
    vars(clone).update((name, vars(pool)[name]) for name in vars(clone).keys() - _POOL_STATE)
    return clone


def get_pool_threads(pool: ThreadPoolExecutor) -> Iterable[object]:
    """Return the threads of `pool`."""
    return pool._threads


def _reacquire(condition: Any, state: object) -> None:
    lock = condition._lock
    if state is None:
        lock.acquire()
        return
    if thread_state.loop is not None:  # The method below would wait in real time.
        lock.acquire()
        lock.release()
    lock._acquire_restore(state)


def _make_override(name: str, getter: Callable[[Any], object]) -> property:
    """Return a property that shadows the instance attribute `name`, but still stores it for after the run."""
    return property(getter, lambda instance, value: vars(instance).__setitem__(name, value))


_CONDITION_METHODS = {
    "acquire": _make_override("acquire", attrgetter("_lock.acquire")),
    "_acquire_restore": _make_override("_acquire_restore", partial(partial, _reacquire)),
}


def patch_conditions(patcher: Patcher, threading: Any) -> None:
    """Patch `threading.Condition` with `patcher`. An instance that predates the run holds unpatched lock
    methods.
    """
    for name, method in _CONDITION_METHODS.items():
        patcher.set(threading.Condition, name, method)


def patch_thread_names(patcher: Patcher, threading: Any) -> None:
    """Number the default names of `threading` per run, with `patcher`."""

    def wrap_counter(original: Callable[[], int]) -> Callable[[], int]:
        return lambda: original() if (loop := thread_state.loop) is None else next(loop.threads.name_serials)

    patcher.replace(threading, "_counter", wrap_counter)


def patch_uuid(patcher: Patcher, uuid: Any) -> None:
    """Reset the last timestamps of `uuid` with `patcher`, and keep `uuid1` from calling the operating system."""
    patcher.set(uuid, "_generate_time_safe", None)
    for name in ("_last_timestamp", "_last_timestamp_v6", "_last_timestamp_v7"):
        patcher.set(uuid, name, None)


def patch_tempfile(patcher: Patcher, tempfile: Any) -> None:
    """Reset the name generator of `tempfile` with `patcher`, so that it is seeded again in the run."""
    patcher.set(tempfile, "_name_sequence", None)


def _route_to_run_generator(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(shared: random.Random, *args: Any) -> Any:
        return original(
            shared if (loop := thread_state.loop) is None else loop.entropy.module or shared, *args
        )

    return call


class _Router(_random.Random):
    __slots__ = ()
    random = _route_to_run_generator(_random.Random.random)
    getrandbits = _route_to_run_generator(_random.Random.getrandbits)
    getstate = _route_to_run_generator(_random.Random.getstate)
    setstate = _route_to_run_generator(_random.Random.setstate)
    _reseed = _route_to_run_generator(_random.Random.seed)

    def seed(self, value: Any = None, /) -> None:
        self._reseed(value if (loop := thread_state.loop) is None else loop.entropy.resolve_seed(value))


class _RoutedRandom(random.Random, _Router):
    """The class of `random._inst` during a run. The functions of `random` are its bound methods."""

    _get_gauss_next = _route_to_run_generator(lambda generator: generator.__dict__["gauss_next"])
    _set_gauss_next = _route_to_run_generator(
        lambda generator, value: generator.__dict__.update(gauss_next=value)
    )
    gauss_next = property(_get_gauss_next, _set_gauss_next)


def patch_random_functions(patcher: Patcher) -> None:
    """Route the functions of `random` to the run's generator, with `patcher`."""
    shared_generator = random._inst
    patcher.set_class(shared_generator, _RoutedRandom)
    patcher.redirect(random.random, lambda _: partial(_Router.random, shared_generator))
    patcher.redirect(random.getrandbits, lambda _: partial(_Router.getrandbits, shared_generator))


class _ClockMethod:
    """Returns one redirectable built-in per class, where `datetime.now` creates a new one at each lookup."""

    def __init__(self, original: Any, read_virtual_clock: Callable[..., Any], bound: dict[type, Any]) -> None:
        self._original = original
        self._read_virtual_clock = read_virtual_clock
        self._bound = bound

    def __get__(self, instance: object, cls: type) -> Any:
        if cls in self._bound:
            return self._bound[cls]
        original = self._original.__get__(None, cls)
        return original if thread_state.loop is None else partial(self._read_virtual_clock, cls, original)


@cache
def find_clock_methods(read_virtual_clock: Callable[..., Any]) -> list[tuple[BuiltinFunctionType, type]]:
    """Return each bound `now`, `utcnow` and `today` with its class, including those held by a
    `default_factory`.

    Later lookups return the same objects, or call `read_virtual_clock` on a subclass. This is never undone.
    """
    date, date_time = datetime.date, datetime.datetime
    owners = {"today": date, "now": date_time, "utcnow": date_time}
    for name, owner in owners.items():
        bound_methods: dict[type, Any] = {
            cls: getattr(cls, name) for cls in (date, date_time) if issubclass(cls, owner)
        }
        update_builtin_type(owner, {name: _ClockMethod(vars(owner)[name], read_virtual_clock, bound_methods)})
    methods = [
        referrer for referrer in gc.get_referrers(date, date_time) if type(referrer) is BuiltinFunctionType
    ]
    return [(method, method.__self__) for method in methods if method.__name__ in owners]  # type: ignore[misc]
