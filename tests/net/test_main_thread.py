"""An ordinary program in a worker that acts as a main thread."""

import asyncio
import importlib
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
from network_harness import ScriptedHandler, run_in_main_thread, run_with_network

import sim
from sim.kernel import get_current_loop


def run_program(function, *args, **options):
    return run_with_network(lambda: run_in_main_thread(function), *args, **options)


def test_signal_handlers_are_private():
    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
        with pytest.raises(ValueError, match="main thread"):
            await asyncio.to_thread(signal.signal, signal.SIGUSR1, print)
        signal.signal(signal.SIGUSR1, print)
        assert await asyncio.to_thread(threading.main_thread) is threading.current_thread()
        return signal.getsignal(signal.SIGUSR1)

    assert run_program(lambda: asyncio.run(main())) is print
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL


def test_join_child_threads_skips_daemons():
    def start_threads():
        threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
        threading.Thread(target=time.sleep, args=(2,)).start()
        pool = ThreadPoolExecutor()
        pool.submit(time.sleep, 3)
        get_current_loop().threads.join_child_threads()
        return time.monotonic()

    assert run_program(start_threads) == 3


def test_stock_loop_orders_equal_timers_and_names_tasks():
    async def main():
        names = []

        async def record_task_name():
            await anyio.sleep(1)
            names.append(asyncio.current_task().get_name())

        await asyncio.gather(*(record_task_name() for _ in range(9)))
        return names

    assert run_program(lambda: anyio.run(main)) == [f"Task-{serial}" for serial in range(2, 11)]


def test_deadlock_names_task_of_stock_loop():
    async def main():
        await asyncio.Event().wait()

    with pytest.raises(sim.Deadlock, match=r"Task-1 in thread main: waits for Event.wait\(\)"):
        run_program(lambda: asyncio.run(main()))


def test_polling_advances_clock():
    async def main():
        task = asyncio.create_task(asyncio.to_thread(time.sleep, 600))
        while not task.done():
            await asyncio.sleep(0)
        return time.monotonic()

    assert run_program(lambda: asyncio.run(main())) == pytest.approx(600, abs=1)


def test_work_advances_clock_by_one_tick_only():
    async def main():
        async with asyncio.timeout(1):
            for _ in range(10_000):
                await asyncio.create_task(asyncio.sleep(0))
        return time.monotonic()

    assert run_program(lambda: asyncio.run(main())) == 1e-9


@pytest.mark.parametrize("schedule", ["fifo", "random"])
def test_order_does_not_depend_on_descriptor_numbers(schedule):
    async def main():
        async with httpx.AsyncClient() as client:
            calls = [client.post("https://api.example.test", content=b"%d" % index) for index in range(12)]
            return [(await call).content for call in asyncio.as_completed(calls)]

    expected = run_program(lambda: asyncio.run(main()), schedule=schedule)
    sockets = [socket.socket() for _ in range(20)]
    for sock in sockets[::3]:
        sock.close()
    assert run_program(lambda: asyncio.run(main()), schedule=schedule) == expected
    for sock in sockets:
        sock.close()


@pytest.mark.parametrize(("directory", "expected"), [("project", 200), ("site-packages", "offline")])
def test_only_user_module_connects_during_import(directory, expected, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "fetch_at_import.py").write_text(
            "import httpx\n"
            f"try: result = httpx.get('http://127.0.0.1:{listener.getsockname()[1]}').status_code\n"
            "except httpx.ConnectError: result = 'offline'\n"
        )
        monkeypatch.syspath_prepend(tmp_path / directory)
        handler = ScriptedHandler()
        assert run_program(lambda: importlib.import_module("fetch_at_import").result, handler) == expected
    del sys.modules["fetch_at_import"]
    assert len(handler.requests) == (expected == 200)
