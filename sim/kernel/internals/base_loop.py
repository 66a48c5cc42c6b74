"""The part of the loop that implements the private interface of `asyncio.BaseEventLoop` and its handles."""

import asyncio
from asyncio import _get_running_loop, futures, tasks
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

_EAGER_FACTORY_CODE = asyncio.eager_task_factory.__code__
sleep_callback: Any = vars(futures)["_set_result_unless_cancelled"]  # The timer of `asyncio.sleep`.
# Libraries that trace tasks substitute the pure-Python classes, which do not subclass the C classes.
_TASK_CLASSES = (asyncio.Task, vars(tasks)["_PyTask"])
_FUTURE_CLASSES = (asyncio.Future, vars(futures)["_PyFuture"])


class Handle(asyncio.Handle):
    """Has no Python `__init__`, for speed: the loop sets the three slots that it needs."""

    __slots__ = ()
    if not TYPE_CHECKING:
        __init__ = object.__init__
    else:

        def __init__(self) -> None: ...

    _source_traceback = _repr = None
    _loop = SimpleNamespace(get_debug=bool)  # The only attribute that `repr` uses.
    _callback: Any
    _args: Any
    _context: Context

    def cancel(self) -> None:
        self._callback = self._args = None

    @property
    def _cancelled(self) -> bool:  # type: ignore[override]
        return self._callback is None

    def get_task(self) -> asyncio.Task[Any] | None:
        """Return the task that this handle resumes, or None."""
        owner = getattr(self._callback, "__self__", None)
        return owner if isinstance(owner, _TASK_CLASSES) else None

    def is_done_callback(self) -> bool:
        """Return True if this is the callback of a finished future, as opposed to a poll."""
        return bool(self._args) and isinstance(self._args[0], _FUTURE_CLASSES)

    def is_cancelled_callback(self) -> bool:
        """Return True if this is the callback of a cancelled future."""
        return self.is_done_callback() and bool(self._args[0].cancelled())


class TimerHandle(Handle, asyncio.TimerHandle):
    __slots__ = ("due_ns", "requested_s")
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    due_ns: int
    requested_s: float  # The float given to `call_at`, before rounding to nanoseconds, or else 0.

    @property
    def _when(self) -> float:
        return self.requested_s or self.due_ns / 1e9


class OrderedWeakSet(WeakKeyDictionary[Any, None]):
    def add(self, item: object) -> None:
        self[item] = None

    def discard(self, item: object) -> None:
        self.pop(item, None)


class BaseLoop(asyncio.BaseEventLoop):
    """Callbacks and tasks. Exception handlers, executors and async generators are stock asyncio's."""

    __slots__ = (
        "_closed",
        "_ready",
        "_stopping",
        "_task_factory",
        "_task_refs",
        "_unnamed_count",
        "hashes",
        "on_task",
    )
    _closed: bool
    _ready: deque[Any]
    _stopping: bool
    _task_factory: Any

    def __init__(self, hashes: Iterator[int]) -> None:
        super().__init__()
        self.on_task: Callable[[asyncio.Task[Any]], None] | None = None
        self.hashes = hashes
        self._asyncgens = OrderedWeakSet()
        self._task_refs: list[ref[asyncio.Task[Any]]] = []
        self._unnamed_count = 0

    def create_future(self) -> asyncio.Future[Any]:
        # The default is the running loop, and parsing the keyword takes a third of the call.
        return futures.Future() if _get_running_loop() is self else futures.Future(loop=self)

    def run_iterations(self) -> None:
        """Run iterations of the loop until `_stopping` is set."""
        raise NotImplementedError

    def _run_once(self) -> None:
        self.run_iterations()

    def set_debug(self, enabled: bool) -> None:
        super().set_debug(enabled)
        self.get_debug = bool(enabled).__bool__  # type: ignore[method-assign]  # Called by each new future.
        for name in ("call_soon", "call_later", "call_at"):
            vars(self).pop(name, None)
            if enabled:
                setattr(self, name, partial(self._call_checked, name, getattr(self, name)))

    def _call_checked(self: Any, name: str, call: Callable[..., Handle], *args: Any, **kwargs: Any) -> Handle:
        """In debug mode, reject a coroutine as a callback, and a call from another thread."""
        self._check_thread()
        handle = call(*args, **kwargs)
        try:
            self._check_callback(handle._callback, name)
        except TypeError:
            handle.cancel()
            raise
        return handle

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Handle:  # type: ignore[override]
        if self._closed:
            raise RuntimeError("Event loop is closed")
        handle = Handle()
        handle._callback = callback
        handle._args = args
        handle._context = copy_context() if context is None else context
        self._ready.append(handle)
        return handle

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **options: Any) -> Any:
        if self._closed:
            raise RuntimeError("Event loop is closed")
        if self._task_factory is not None:
            task = self._call_task_factory(coro, name=name, context=context, **options)
        else:
            if name is None:
                self._unnamed_count += 1
                name = f"Task-{self._unnamed_count}"
            if options:
                task = tasks.Task(coro, loop=self, name=name, context=context, **options)
            else:
                task = tasks.Task(coro, loop=self, name=name, context=context)
        self._task_refs.append(ref(task))
        if self.on_task is not None:
            self.on_task(task)
        try:
            return task
        finally:
            del task  # An eager task's traceback can hold this frame.

    def _call_task_factory(self, coro: Any, **options: Any) -> Any:
        options = {key: value for key, value in options.items() if value is not None}
        if "name" in options:
            return self._task_factory(self, coro, **options)
        self._unnamed_count += 1
        name = f"Task-{self._unnamed_count}"
        if getattr(self._task_factory, "__code__", None) is _EAGER_FACTORY_CODE:
            return self._task_factory(
                self, coro, name=name, **options
            )  # It starts before `set_name` could run.
        task = self._task_factory(self, coro, **options)
        if hasattr(task, "set_name"):
            task.set_name(name)
        return task

    def get_pending_tasks(self) -> list[asyncio.Task[Any]]:
        """Return the unfinished tasks, oldest first."""
        created_tasks = self.get_created_tasks()
        return [*created_tasks, *sorted(asyncio.all_tasks(self).difference(created_tasks), key=hash)]

    def get_unretrieved_tasks(self) -> list[asyncio.Task[Any]]:
        """Return the failed tasks whose exception was never retrieved, oldest first."""
        return [task for reference in self._task_refs if (task := reference()) and task._log_traceback]

    def get_created_tasks(self) -> list[asyncio.Task[Any]]:
        """Return the unfinished tasks from `create_task`, and discard references to collected tasks."""
        live_tasks = [task for reference in self._task_refs if (task := reference()) is not None]
        if len(live_tasks) < len(self._task_refs):
            self._task_refs = list(map(ref, live_tasks))
        return [task for task in live_tasks if not task.done()]

    def has_async_generators(self) -> bool:
        """Return True if an async generator has started and has not been finalized."""
        return bool(self._asyncgens)


@contextmanager
def suspend_current_task(loop: asyncio.AbstractEventLoop | None) -> Iterator[None]:
    """Unset the current task of `loop`, if any, so that other tasks can run in the `with` block."""
    task = asyncio.current_task(loop) if loop else None
    if loop and task:
        asyncio._leave_task(loop, task)
    try:
        yield
    finally:
        if loop and task:
            asyncio._enter_task(loop, task)


@contextmanager
def suspend_running_loop() -> Iterator[None]:
    """Unset the running loop and task, as in a notebook or an async test, for the `with` block."""
    outer_loop = asyncio._get_running_loop()
    with suspend_current_task(outer_loop):
        asyncio._set_running_loop(None)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer_loop)


def get_awaited_future(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    """Return the future that `task` is suspended on, or None."""
    return getattr(task, "_fut_waiter", None)


def get_gathered_futures(future: asyncio.Future[Any]) -> list[asyncio.Future[Any]]:
    """Return the children of `future` if `asyncio.gather` created it, or else an empty list."""
    return getattr(future, "_children", [])
