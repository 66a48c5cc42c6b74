"""The loop behaves like stock asyncio, iteration by iteration."""

import asyncio
import contextvars
import gc
import selectors
import weakref

import anyio.from_thread
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim

VARIABLE = contextvars.ContextVar("variable", default=None)
FACTORIES = [None, asyncio.eager_task_factory]


class StockLoop(asyncio.SelectorEventLoop):
    """asyncio's own scheduling, with only the wait in `select` replaced by a jump of the clock."""

    def __init__(self):
        class VirtualSelector(selectors.SelectSelector):
            def select(_, timeout=None):
                self.now += timeout
                return []

        self.now = 0.0
        super().__init__(VirtualSelector())

    def time(self):
        return self.now


class Program:
    def __init__(self):
        self.log, self.tasks, self.timers = [], [], 0
        self.lock, self.queue, self.event = asyncio.Lock(), asyncio.Queue(1), asyncio.Event()

    def make_delay(self, whole):
        """Exact as a float, and with a fraction of its own so that no two deadlines tie."""
        self.timers += 1
        loop = asyncio.get_running_loop()
        return int(loop.time()) + whole + 1 + self.timers / 512 - loop.time()

    async def run(self, steps, path=()):
        for index, (kind, argument) in enumerate(steps):
            step_path, outcome = (*path, index), "cancelled"
            try:
                outcome = await self.step(kind, argument, step_path)
            except (TimeoutError, ValueError) as error:
                outcome = type(error).__name__
            finally:
                self.log.append((step_path, kind, outcome, VARIABLE.get(), asyncio.get_running_loop().time()))

    async def step(self, kind, argument, step_path):
        loop = asyncio.get_running_loop()
        match kind:
            case "yield":
                await asyncio.sleep(0)
            case "sleep":
                await asyncio.sleep(self.make_delay(argument))
            case "soon":
                loop.call_soon(lambda: self.log.append((step_path, VARIABLE.get())))
            case "later":
                handle = loop.call_later(self.make_delay(argument), self.log.append, step_path)
                if argument == 1:
                    loop.call_soon(handle.cancel)
            case "raise":
                loop.call_soon(int, "not a number")
            case "set":
                VARIABLE.set(step_path)
            case "put":
                await self.queue.put(step_path)
            case "get":
                return await self.queue.get()
            case "signal":
                self.event.set()
            case "wait":
                await self.event.wait()
            case "cancel":
                return self.tasks[argument % len(self.tasks)].cancel()
            case "spawn":
                self.tasks.append(asyncio.create_task(self.run(argument, step_path)))
            case "lock":
                async with self.lock:
                    await self.run(argument, step_path)
            case "timeout":
                async with asyncio.timeout(self.make_delay(1)):
                    await self.run(argument, step_path)
            case "wait_for":
                await asyncio.wait_for(self.run(argument, step_path), self.make_delay(0))
            case "group":
                async with asyncio.TaskGroup() as group:  # One child, since stock cancels several by address.
                    group.create_task(self.run(argument, step_path))
            case "gather":
                await asyncio.gather(
                    self.run(argument, (*step_path, "a")), self.run(argument, (*step_path, "b"))
                )
        return None

    async def main(self, tasks, factory):
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory)
        loop.set_exception_handler(lambda _, context: self.log.append(type(context.get("exception"))))
        self.tasks.append(asyncio.create_task(asyncio.sleep(0)))
        for index, steps in enumerate(tasks):
            self.tasks.append(asyncio.create_task(self.run(steps, (index,))))
        await asyncio.sleep(10_000)
        return list(self.log)


SIMPLE = [
    "yield",
    "sleep",
    "sleep",
    "soon",
    "later",
    "raise",
    "set",
    "put",
    "get",
    "signal",
    "wait",
    "cancel",
]
NESTING = ["spawn", "lock", "timeout", "wait_for", "group", "gather"]
STEP = st.recursive(
    st.tuples(st.sampled_from(SIMPLE), st.integers(0, 3)),
    lambda step: st.tuples(st.sampled_from(NESTING), st.lists(step, min_size=1, max_size=3)),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.lists(st.lists(STEP, min_size=2, max_size=5), min_size=2, max_size=4), st.sampled_from(FACTORIES))
def test_generated_programs_match_stock_asyncio(tasks, factory):
    with asyncio.Runner(loop_factory=StockLoop) as runner:
        expected = runner.run(Program().main(tasks, factory))
    assert sim.run(lambda: Program().main(tasks, factory)) == expected


def test_bare_loop_supports_runner():
    with asyncio.Runner(loop_factory=sim.new_event_loop) as runner:
        runner.run(asyncio.sleep(10))
        runner.run(asyncio.to_thread(asyncio.run, asyncio.sleep(5)))
        assert runner.get_loop().time() == 15


def test_bare_loop_supports_anyio_run():
    async def main():
        with anyio.move_on_after(60):
            await anyio.sleep_forever()
        return anyio.current_time()

    assert anyio.run(main, backend_options={"loop_factory": sim.new_event_loop}) == 60


def test_bare_loop_supports_portal():
    with anyio.from_thread.start_blocking_portal(
        backend_options={"loop_factory": sim.new_event_loop}
    ) as portal:
        portal.call(anyio.sleep, 600)
        assert portal.call(anyio.current_time) == 600


def test_bare_loop_logs_callback_exception(caplog):
    async def main():
        asyncio.get_running_loop().call_soon(int, "x")
        return await asyncio.sleep(1, "continued")

    with asyncio.Runner(loop_factory=sim.new_event_loop) as runner:
        assert runner.run(main()) == "continued"
    assert "Exception in callback" in caplog.text


def test_runner_cleans_up_after_deadlock():
    log = []

    async def main():
        try:
            await asyncio.Event().wait()
        finally:
            log.append(await asyncio.sleep(1, "cleaned"))

    with pytest.raises(sim.RunFailed), asyncio.Runner(loop_factory=sim.new_event_loop) as runner:
        runner.run(main())
    assert log == ["cleaned"]


def test_handles_match_asyncio():
    async def main():
        loop = asyncio.get_running_loop()
        soon, later = loop.call_soon(print), loop.call_at(when=0.1 + 0.2, callback=print)
        assert isinstance(soon, asyncio.Handle)
        assert isinstance(later, asyncio.TimerHandle)
        assert (later.when(), later.cancelled()) == (0.1 + 0.2, False)
        assert "print" in repr(later)
        for handle in (soon, later, later):
            handle.cancel()
        return soon.cancelled(), later.cancelled(), repr(soon)

    assert sim.run(main) == (True, True, "<Handle cancelled>")


def test_debug_mode_rejects_coroutines_and_threads():
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_debug(True)
        with pytest.raises(TypeError, match="coroutines cannot be used with call_later"):
            loop.call_later(1, main)
        with pytest.raises(RuntimeError, match="Non-thread-safe"):
            await asyncio.to_thread(loop.call_soon, int)
        loop.set_debug(False)
        await asyncio.to_thread(loop.call_soon, int)

    sim.run(main)


def test_task_factory_tasks_get_default_names():
    class CustomTask(asyncio.Task):
        pass

    async def main():
        asyncio.get_running_loop().set_task_factory(lambda loop, coro: CustomTask(coro, loop=loop))
        task = asyncio.create_task(asyncio.sleep(1))
        return type(task), task.get_name()

    assert sim.run(main) == (CustomTask, "Task-2")


def test_finished_task_is_freed_without_gc():
    async def main():
        task = asyncio.create_task(asyncio.sleep(1))
        await task
        reference = weakref.ref(task)
        del task
        await asyncio.sleep(0)
        return gc.isenabled(), reference()

    assert sim.run(main) == (False, None)


def test_closed_loop_rejects_callbacks():
    loop = sim.new_event_loop()
    loop.close()
    for call in (loop.call_soon, lambda callback: loop.call_later(1, callback)):
        with pytest.raises(RuntimeError, match="closed"):
            call(print)


def test_task_factory_receives_name():
    def create_task(loop, coroutine, **options):
        received.append(options)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def main():
        asyncio.get_running_loop().set_task_factory(create_task)
        await asyncio.create_task(asyncio.sleep(0), name="worker")

    received = []
    sim.run(main)
    assert received == [{"name": "worker"}]


def test_substituted_task_and_future_classes_are_used(monkeypatch):
    async def main():
        monkeypatch.setattr(asyncio.tasks, "Task", asyncio.tasks._PyTask)
        monkeypatch.setattr(asyncio.futures, "Future", asyncio.futures._PyFuture)
        task, future = asyncio.create_task(asyncio.sleep(1)), asyncio.get_running_loop().create_future()
        await task
        return type(task), type(future), asyncio.get_running_loop().time()

    assert sim.run(main) == (asyncio.tasks._PyTask, asyncio.futures._PyFuture, 1)
