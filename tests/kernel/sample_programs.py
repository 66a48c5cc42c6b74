"""Programs that must be reproducible, each with its expected result.

As a script, this fragments the heap with its argument as the seed, runs each program twice, and prints the
results as JSON.
"""

import asyncio
import concurrent.futures
import contextvars
import dataclasses
import datetime
import json
import os
import queue
import random
import secrets
import sys
import threading
import time
import uuid
from time import monotonic, sleep

import anyio
import anyio.from_thread
import anyio.to_thread

import sim

PROGRAMS = {}
INDEXES = list(range(40))
SHARED_POOL = concurrent.futures.ThreadPoolExecutor(2)
SHARED_LOCK = threading.Lock()
_retained = []


def register_program(is_expected):
    """Register a program. `is_expected` is its result, or a predicate if several results are valid."""

    def add_program(main):
        PROGRAMS[main.__name__] = (
            main,
            is_expected if callable(is_expected) else lambda result: result == is_expected,
        )
        return main

    return add_program


def is_permutation(result):
    return sorted(result) == INDEXES


async def log_when_cancelled(log, n):
    try:
        await asyncio.sleep(1000)
    finally:
        log.append(n)


async def return_value(n):
    return n


@register_program(is_permutation)
async def abort_task_group():
    log = []
    try:
        async with asyncio.TaskGroup() as group:
            for n in INDEXES:
                group.create_task(log_when_cancelled(log, n))
            await asyncio.sleep(1)
            raise ValueError
    except* ValueError:
        pass
    return log


@register_program(is_permutation)
async def wait_on_tasks():
    done, _ = await asyncio.wait([asyncio.create_task(return_value(n)) for n in INDEXES])
    return [task.result() for task in done]


@register_program(is_permutation)
async def wait_on_plain_futures():
    loop = asyncio.get_running_loop()
    futures = [loop.create_future() for _ in INDEXES]
    for n, future in enumerate(futures):
        loop.call_later(1, future.set_result, n)
    done, _ = await asyncio.wait(set(futures))
    return [future.result() for future in done]


@register_program(is_permutation)
async def wait_on_gathers_and_bare_tasks():
    waited = [asyncio.gather(asyncio.Task(return_value(n))) for n in INDEXES]
    done, _ = await asyncio.wait(waited)
    return [future.result()[0] for future in done]


@register_program(INDEXES)
async def iterate_as_completed():
    return [await each for each in asyncio.as_completed([return_value(n) for n in INDEXES])]


@register_program(is_permutation)
async def list_all_tasks():
    tasks = [asyncio.create_task(asyncio.sleep(n % 3), name=str(n)) for n in range(40 * 3)]
    await asyncio.sleep(1.5)
    return [int(task.get_name()) // 3 for task in asyncio.all_tasks() if task in tasks]


@register_program(INDEXES)
async def cancel_at_shutdown():
    log = []
    _retained.extend(asyncio.create_task(log_when_cancelled(log, n)) for n in INDEXES)
    await asyncio.sleep(1)
    return log


@register_program(INDEXES)
async def close_async_generators():
    log = []

    async def generate_items(n):
        try:
            yield
        finally:
            log.append(n)

    for n in INDEXES:
        _retained.append(generate_items(n))
        await anext(_retained[-1])
    return log


@register_program(["Task-1", "Task-2", "Task-3"])
async def get_default_task_names():
    tasks = [
        asyncio.current_task(),
        asyncio.create_task(return_value(0)),
        asyncio.ensure_future(return_value(0)),
    ]
    await asyncio.gather(*tasks[1:])
    return [task.get_name() for task in tasks]


@register_program(lambda result: len(result) > 0 and result[0] > 0)
async def finalize_cycles():
    log, step = [], 0

    class Cycle:
        def __init__(self):
            self.me = self

        def __del__(self):
            log.append(step)

    for step in range(25_000):
        if step % 1000 == 0:
            Cycle()
        await asyncio.sleep(1)
    return list(log)


@register_program(INDEXES)
async def cancel_anyio_tasks():
    log = []
    async with anyio.create_task_group() as group:
        for n in INDEXES:
            group.start_soon(log_when_cancelled, log, n)
        await anyio.sleep(1)
        group.cancel_scope.cancel()
    return log


@register_program(INDEXES)
async def cancel_nested_anyio_scopes():
    log = []

    async def run_nested_scope(n):
        with anyio.CancelScope(), anyio.move_on_after(50):
            await log_when_cancelled(log, n)

    with anyio.move_on_after(1):
        async with anyio.create_task_group() as group:
            for n in INDEXES:
                group.start_soon(run_nested_scope, n)
    return log


@register_program(lambda result: result.startswith("Cancelled via cancel scope"))
async def get_anyio_cancel_message():
    with anyio.move_on_after(1):
        try:
            await anyio.sleep(2)
        except asyncio.CancelledError as error:
            return str(error)


@register_program(3601.0)
async def retry_anyio_cancellation():
    async def exit_slowly():
        try:
            await asyncio.sleep(10)
        finally:
            await asyncio.sleep(3600)

    with anyio.move_on_after(1):
        async with asyncio.TaskGroup() as group:
            group.create_task(exit_slowly())
    return anyio.current_time()


@register_program(is_permutation)
async def consume_anyio_streams():
    send, receive = anyio.create_memory_object_stream()
    log = []

    async def consume_stream(stream):
        with stream:
            log.extend([item async for item in stream])

    async with anyio.create_task_group() as group:
        with send, receive:
            for _ in range(5):
                group.start_soon(consume_stream, receive.clone())
            for n in INDEXES:
                await send.send(n)
    return log


@register_program(lambda result: 3600 <= result < 3600.01)
async def poll_timer():
    done = asyncio.create_task(asyncio.sleep(3600))
    while not done.done():
        await asyncio.sleep(0)
    return monotonic()


@register_program(lambda result: 30 <= result < 35)
async def poll_clock():
    while time.monotonic() < 30:
        await asyncio.sleep(0)
    return monotonic()


@register_program(lambda result: 2 <= result < 2.5)
async def poll_clock_without_yielding():
    end = time.time() + 2
    while time.time() < end:
        pass
    return monotonic()


@register_program([90.0, 90.0, 1735689690.0, 90 * 10**9])
async def read_imported_clocks():
    await asyncio.sleep(90)
    return [monotonic(), time.perf_counter(), time.time(), time.monotonic_ns()]


@dataclasses.dataclass
class Stamped:
    at: datetime.datetime = dataclasses.field(default_factory=datetime.datetime.now)


@register_program(["2025-01-02 01:00:00"] * 3 + ["2025-01-02 01:00:00+00:00", "2025-01-02", "1735779600.0"])
async def read_dates():
    await asyncio.sleep(25 * 3600)
    now = datetime.datetime.now()
    dates = now, Stamped().at, time.strftime("%F %T"), datetime.datetime.now(datetime.UTC)
    return [str(each) for each in (*dates, datetime.date.today(), now.timestamp())]


@register_program(lambda result: len(set(result)) == 8)
async def draw_entropy():
    draws = random.random(), random.gauss(), random.Random().random(), random.SystemRandom().random()
    return [*draws, uuid.uuid4().hex, uuid.uuid1(node=1).hex, os.urandom(8).hex(), secrets.token_hex()]


@register_program(lambda result: result[1] == 0.0)
async def import_module_with_side_effects():
    import import_side_effects  # noqa: F401

    return [random.random(), monotonic(), uuid.uuid4().hex]


@register_program(365 * 24 * 3600 * 10**9)
async def sleep_one_year():
    for _ in range(365):
        await asyncio.sleep(24 * 3600 - 0.3)
        for _ in range(3):
            await asyncio.sleep(0.1)
    return time.monotonic_ns()


@register_program(True)
async def wait_for_large_deadlines():
    await asyncio.sleep(1.7e9)
    loop = asyncio.get_running_loop()
    for delay in (0.1, 0.2, 1e-6, 0.7):
        deadline = loop.time() + delay
        while loop.time() < deadline:
            await asyncio.sleep(deadline - loop.time())
    return loop.time() < 1.7e9 + 1.001


@register_program([3, 0.0])
async def compute_in_threads_under_timeout():
    def compute_sum():
        sum(range(300_000))
        return 1

    async with asyncio.timeout(1e-6):
        calls = asyncio.to_thread(compute_sum), asyncio.get_running_loop().run_in_executor(None, compute_sum)
        return [sum(await asyncio.gather(*calls, anyio.to_thread.run_sync(compute_sum))), monotonic()]


@register_program([[1, 1.0], [2, 2.0], [3, 3.0]])
async def sleep_in_parallel_threads():
    log = []

    def run_job(n):
        sleep(n)
        log.append([n, monotonic()])

    await asyncio.gather(*(anyio.to_thread.run_sync(run_job, n) for n in (3, 1, 2)))
    return log


@register_program([7.0, "inherited"])
async def call_loop_from_threads():
    variable, loop = contextvars.ContextVar("variable"), asyncio.get_running_loop()
    variable.set("inherited")

    def run_job():
        anyio.from_thread.run(anyio.sleep, 3)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(4), loop).result()
        return [anyio.from_thread.run_sync(loop.time), variable.get()]

    return await anyio.to_thread.run_sync(run_job)


@register_program(5.0)
async def acquire_existing_lock():
    def run_job():
        with SHARED_LOCK:
            time.sleep(1)

    await asyncio.gather(*(asyncio.to_thread(run_job) for _ in range(5)))
    return monotonic()


@register_program([INDEXES, False, 45.0])
async def use_thread_queues_and_events():
    items, unset_event = queue.Queue(2), threading.Event()

    def produce_items():
        for n in INDEXES:
            time.sleep(1)
            items.put(n)

    def consume_items():
        return [[items.get() for _ in INDEXES], unset_event.wait(5), monotonic()]

    return (await asyncio.gather(asyncio.to_thread(consume_items), asyncio.to_thread(produce_items)))[0]


@register_program(is_permutation)
async def use_pool_in_worker():
    def submit_jobs():
        with concurrent.futures.ThreadPoolExecutor() as pool:
            futures = [pool.submit(lambda n=n: time.sleep(n % 2) or n) for n in INDEXES]
            concurrent.futures.wait(futures)
            return [future.result() for future in concurrent.futures.as_completed(futures)]

    return await asyncio.to_thread(submit_jobs)


@register_program(2.0)
async def use_existing_pool():
    loop = asyncio.get_running_loop()
    await asyncio.gather(*(loop.run_in_executor(SHARED_POOL, time.sleep, 1) for _ in range(4)))
    return monotonic()


@register_program([["Thread-1 (run_job)", 2.0], False])
async def join_thread_on_loop():
    log = []

    def run_job():
        time.sleep(2)
        log.append([threading.current_thread().name, monotonic()])

    thread = threading.Thread(target=run_job)
    thread.start()
    thread.join()
    return [*log, thread.is_alive()]


@register_program(60.0)
async def run_stock_loop_in_worker():
    async def run_inner():
        await asyncio.gather(asyncio.sleep(30), asyncio.to_thread(time.sleep, 60))

    await asyncio.to_thread(asyncio.run, run_inner())
    return monotonic()


@register_program(lambda result: len(set(result)) == 20)
async def draw_entropy_in_threads():
    def run_job():
        time.sleep(random.random())
        return uuid.uuid4().hex

    return await asyncio.gather(*(asyncio.to_thread(run_job) for _ in range(20)))


if __name__ == "__main__":
    layout = random.Random(sys.argv[1])
    SHARED_POOL.submit(int).result()
    results = {}
    for name, (main, _) in PROGRAMS.items():
        for _ in range(2):
            # Fragment the heap, so that new objects get different addresses in a different order.
            blocks = [bytes(layout.randrange(600)) for _ in range(3000)]
            _retained.append(layout.sample(blocks, 1000))
            del blocks
            results.setdefault(name, []).append(sim.run(main, seed=7))
    print(json.dumps(results))
