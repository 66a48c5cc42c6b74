"""Each private detail of CPython and anyio that sim/kernel/internals/ relies on.

A failure here means that a new release has moved one, and names the file that has to follow it.
"""

import asyncio
import concurrent.futures
import importlib._bootstrap
import inspect
import re
import sys
import threading
import types
import uuid

import anyio._backends._asyncio as backend
import anyio.streams.memory
import pytest

import sim
from sim.kernel.internals import base_loop, memory, stdlib


@pytest.mark.parametrize(
    ("user", "owner", "text"),
    [
        ("base_loop", asyncio.BaseEventLoop.run_forever, "self._run_once()"),
        ("base_loop", asyncio.BaseEventLoop.stop, "self._stopping = True"),
        ("base_loop", asyncio.BaseEventLoop.close, "self._ready.clear()"),
        ("base_loop", asyncio.BaseEventLoop.shutdown_asyncgens, "list(self._asyncgens)"),
        ("base_loop", asyncio.sleep, "futures._set_result_unless_cancelled"),
        ("base_loop", asyncio.tasks._GatheringFuture, "self._children = children"),
        ("asyncio_order", asyncio.tasks, "in set(aws)"),
        ("anyio_backend", backend.CancelScope, "{id(self):x}"),
        ("anyio_backend", backend.CancelScope, "self._host_task = host_task"),
        ("anyio_backend", backend.CancelScope, "self._deliver_cancellation, origin"),
        ("anyio_backend", backend.AsyncIOBackend.run_sync_in_worker_thread, "_threadpool.submit("),
        ("anyio_backend", backend.WorkerThread, "self.queue.get(timeout=self.pool.max_idle_time)"),
        ("anyio_backend", backend.TaskGroup, "parent_id = id(self.cancel_scope._host_task)"),
        ("stdlib", threading._newname, "_counter()"),
        ("stdlib", uuid.uuid1, "global _last_timestamp"),
        ("stdlib", uuid.uuid1, "_generate_time_safe is not None"),
        ("base_loop", asyncio.BaseEventLoop.create_task, "tasks.Task("),
        ("patcher", importlib._bootstrap._gcd_import.__code__.co_names, "_find_and_load"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_private_source_is_unchanged(user, owner, text):
    source = owner if isinstance(owner, tuple) else inspect.getsource(owner)
    assert text in source, f"sim/kernel/internals/{user}.py relies on this"


def test_handle_slots_are_unchanged():
    slots = {
        "_callback",
        "_args",
        "_cancelled",
        "_loop",
        "_source_traceback",
        "_repr",
        "_context",
        "__weakref__",
    }
    assert set(asyncio.Handle.__slots__) == slots
    assert set(asyncio.TimerHandle.__slots__) == {"_scheduled", "_when"}


def test_task_exposes_future_and_unretrieved_exception():
    async def main():
        future = asyncio.Future()
        task = asyncio.ensure_future(asyncio.wait_for(future, None))
        await asyncio.sleep(0)
        assert base_loop.get_awaited_future(task) is future
        future.set_exception(KeyError())
        await asyncio.wait([task])
        assert asyncio.get_running_loop().get_unretrieved_tasks() == [task]
        task.exception()
        return asyncio.get_running_loop().get_unretrieved_tasks()

    assert sim.run(main) == []


@pytest.mark.parametrize("module", [backend, anyio.streams.memory])
def test_anyio_uses_only_ordered_set_methods(module):
    used = re.findall(r"(?:_tasks|_child_scopes|_borrowers|withdrawn)\.(\w+)\(", inspect.getsource(module))
    assert used
    assert set(used) <= {"add", "remove", "discard", "clear", "pop"}


def test_clone_executor_shares_only_settings():
    pool = concurrent.futures.ThreadPoolExecutor(3, "named")
    shared = [value for name, value in vars(stdlib.clone_executor(pool)).items() if value is vars(pool)[name]]
    assert 3 in shared
    assert all(isinstance(each, int | str | tuple | types.FunctionType | None) for each in shared)


def test_redirect_applies_to_specialized_code():
    def call_function(function=sys.getswitchinterval):
        return function()

    redirect = memory.Redirect(sys.getswitchinterval, lambda real: lambda: -real())
    real = [call_function() for _ in range(1000)][-1]
    redirect.enable()
    try:
        assert call_function() == -real
    finally:
        redirect.disable()
    assert call_function() == real


def test_stock_futures_keep_their_hash():
    async def get_hashes():
        return hash(asyncio.current_task()), object.__hash__(asyncio.current_task())

    assert sim.run(get_hashes)[0] == 0
    simulated, stock = asyncio.run(get_hashes())
    assert simulated == stock
