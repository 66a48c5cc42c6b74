"""Patches affect only the threads of a run, and are undone afterwards."""

import _thread
import asyncio
import concurrent.futures
import contextlib
import datetime
import gc
import os
import pickle
import random
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent import interpreters
from unittest import mock

import anyio
import pytest

import sim
from sim.kernel import PATCHES, Refused, draw, get_current_loop, suspend_simulation

REAL_YEAR = time.gmtime().tm_year


def read_clock_and_entropy():
    return datetime.datetime.now().year, time.gmtime().tm_year, random.random(), uuid.uuid4()


async def observe_in_run():
    return read_clock_and_entropy()


def test_seed_determines_entropy():
    assert sim.run(observe_in_run, seed=1) == sim.run(observe_in_run, seed=1)
    assert set(sim.run(observe_in_run, seed=1)) & set(sim.run(observe_in_run, seed=2)) == {2025}


def test_random_supports_seed_and_setstate():
    async def main():
        random.seed(5)
        state = random.getstate()
        first = random.random(), random.gauss()
        random.setstate(state)
        return first, (random.random(), random.gauss())

    expected_generator = random.Random(5)
    assert sim.run(main) == ((expected_generator.random(), expected_generator.gauss()),) * 2


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_patches_are_undone_after_run(error):
    owners = [time, os, random, uuid, socket, threading, asyncio.tasks, random.Random, socket.socket]
    owners += [socket.SocketType, select]
    owners += [threading.Thread, _thread.LockType, subprocess.Popen, concurrent.futures.ThreadPoolExecutor]

    def get_state():
        return [dict(vars(owner)) for owner in owners], random.getstate(), gc.isenabled(), time.time.__self__

    async def main():
        random.seed(read_clock_and_entropy()[2])
        random.gauss()
        if error:
            raise error

    random.Random("text")  # The first text seed makes `random` import `_sha512` into its own namespace.
    before = get_state()
    with pytest.raises(error) if error else contextlib.nullcontext():
        sim.run(main)
    assert get_state() == before
    assert read_clock_and_entropy()[:2] == (REAL_YEAR, REAL_YEAR)
    assert get_current_loop() is None


def test_time_zone_is_restored():
    try:
        with mock.patch.dict(os.environ, TZ="JST-9"):
            time.tzset()
            assert sim.run(lambda: asyncio.to_thread(time.strftime, "%H %Z")) == "00 UTC"
            assert (time.strftime("%Z"), os.environ["TZ"]) == ("JST", "JST-9")
    finally:
        time.tzset()


def test_external_threads_are_not_simulated():
    seen = []

    async def main():
        with suspend_simulation():
            thread = threading.Thread(
                target=lambda: seen.append((get_current_loop(), *read_clock_and_entropy()))
            )
            thread.start()
            thread.join()
        return read_clock_and_entropy()

    assert sim.run(main) == sim.run(main) == sim.run(observe_in_run)
    assert [each[:3] for each in seen] == [(None, REAL_YEAR, REAL_YEAR)] * 2
    assert len({*seen[0][3:], *seen[1][3:]}) == 4


def test_concurrent_runs_are_independent():
    async def main():
        for _ in range(100):
            await asyncio.to_thread(time.sleep, random.random())
        return time.time(), uuid.uuid4()

    expected = [sim.run(main, seed=seed) for seed in range(3)]
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that the runs contend for the lock that all thread pools share
    try:
        for _ in range(5):
            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                assert list(pool.map(lambda seed: sim.run(main, seed=seed), range(3))) == expected
    finally:
        sys.setswitchinterval(switch_interval)


def test_bound_and_subclass_clock_methods_are_virtual():
    class DateTimeSubclass(datetime.datetime):
        pass

    sim.run(observe_in_run)
    now = datetime.datetime.now

    async def main():
        return now(), DateTimeSubclass.now(tz=datetime.timezone(datetime.timedelta(hours=2)))

    plain, special = sim.run(main)
    assert (str(plain), str(special)) == ("2025-01-01 00:00:00", "2025-01-01 02:00:00+02:00")
    assert type(special) is DateTimeSubclass
    assert DateTimeSubclass.now().year == REAL_YEAR


def test_patched_functions_pickle_and_validate_arguments():
    async def main():
        with pytest.raises(ValueError, match="non-negative"):
            time.sleep(-1)
        with pytest.raises(TypeError):
            datetime.datetime.now("UTC")
        return pickle.loads(pickle.dumps(time.time))

    assert sim.run(main) is time.time


def test_mocked_clock_is_not_patched():
    with mock.patch("time.time", return_value=5):
        assert sim.run(lambda: asyncio.to_thread(time.time)) == 5


def test_bare_loop_keeps_real_entropy():
    def run_once():
        with asyncio.Runner(loop_factory=sim.new_event_loop) as runner:
            return runner.run(observe_in_run())

    assert set(run_once()) & set(run_once()) == {2025}


def test_anyio_is_patched_on_import():
    source = """
import sys, time, sim
async def main():
    assert "anyio" not in sys.modules
    import anyio
    with anyio.move_on_after(1) as scope:
        await anyio.to_thread.run_sync(time.sleep, 50)
    return type(scope._tasks).__name__, time.monotonic()
print(*sim.run(main))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60) == "_OrderedSet 50.0\n"
    )


def test_draw_is_stable_and_uniform():
    assert draw(6, "latency/rentals/2") == 0.5228554230663641
    draws = [draw(0, f"label/{n}") for n in range(5000)]
    assert all(400 < sum(tenth <= 10 * each < tenth + 1 for each in draws) < 600 for tenth in range(10))


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


async def connect_with_streams(address):
    await asyncio.open_connection(*address)


async def connect_with_anyio(address):
    await anyio.connect_tcp(*address)


async def connect_with_socket(address):
    with socket.socket() as sock, contextlib.suppress(Exception):
        sock.connect(address)


async def connect_in_thread(address):
    await asyncio.to_thread(socket.create_connection, address)


@pytest.mark.parametrize(
    ("connect", "line"),
    [
        (connect_with_streams, "open_connection(*address)"),
        (connect_with_anyio, "connect_tcp(*address)"),
        (connect_with_socket, "sock.connect(address)"),
        (connect_in_thread, "to_thread(socket.create_connection"),
    ],
)
def test_network_refusal_reports_line(server, connect, line):
    with pytest.raises(Refused, match="in-process transport") as refusal:
        sim.run(lambda: connect(server.getsockname()))
    assert line in str(refusal.value)
    with pytest.raises(BlockingIOError):
        server.accept()


def test_existing_connection_is_refused(server):
    with socket.create_connection(server.getsockname()) as sock, pytest.raises(Refused):
        sim.run(lambda: asyncio.to_thread(sock.sendall, b"leak"))


async def spawn_with_asyncio():
    await asyncio.create_subprocess_exec(sys.executable, "-V")


async def spawn_with_subprocess():
    subprocess.run([sys.executable, "-V"], check=True)


async def spawn_with_os():
    os.system("true")


async def spawn_with_process_pool():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(int)


@pytest.mark.parametrize(
    "main", [spawn_with_asyncio, spawn_with_subprocess, spawn_with_os, spawn_with_process_pool]
)
def test_process_refusal_reports_line(main):
    with pytest.raises(Refused, match=r"(?s)started a process.*test_isolation.py:\d+"):
        sim.run(main)


def test_platform_module_may_start_processes():
    source = (
        "import asyncio, platform, sim; print(sim.run(lambda: asyncio.to_thread(platform.platform)) != '')"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60) == "True\n"


def test_run_nests_only_in_stock_loop():
    async def sleep_one_hour():
        await asyncio.sleep(3600)
        return time.monotonic()

    async def run_cell():
        task = asyncio.current_task()
        slept = sim.run(sleep_one_hour)
        await asyncio.sleep(0)
        return slept, asyncio.current_task() is task

    assert asyncio.run(run_cell()) == (3600, True)
    with pytest.raises(RuntimeError, match="inside another run"):
        sim.run(run_cell)


def test_shared_patches_reset_state_per_run(tmp_path):
    async def main():
        with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
            return uuid.uuid1(), file.name

    alone = sim.run(main)
    with PATCHES:
        assert [sim.run(main), sim.run(main)] == [alone, alone]
        assert read_clock_and_entropy()[0] == REAL_YEAR


def test_interrupt_reports_waits():
    async def main():
        asyncio.get_running_loop().call_later(7, signal.raise_signal, signal.SIGINT)
        await asyncio.Event().wait()

    with pytest.raises(KeyboardInterrupt) as stopped:
        sim.run(main)
    assert "at 7 virtual seconds" in stopped.value.__notes__[0]
    assert "Event.wait()" in stopped.value.__notes__[0]


@pytest.mark.parametrize("socket_class", [socket.socket, socket.SocketType])
def test_sendmsg_is_refused(socket_class):
    async def main():
        sender.sendmsg([b"payload"], [], 0, receiver.getsockname())

    with (
        socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as receiver,
        contextlib.closing(socket_class(socket.AF_INET, socket.SOCK_DGRAM)) as sender,
    ):
        receiver.bind(("127.0.0.1", 0))
        with pytest.raises(Refused, match="sendmsg"):
            sim.run(main)
        with pytest.raises(BlockingIOError):
            receiver.recv(1)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (os.posix_spawnp, ("true", ["true"], {})),
        (os.spawnlp, (os.P_WAIT, "true", "true")),
        (os.execl, ("/nonexistent", "nonexistent")),
        (os.execve, ("/nonexistent", ["nonexistent"], {})),
        (socket.gethostbyname_ex, ("127.0.0.1",)),
        (socket.getnameinfo, (("127.0.0.1", 0), socket.NI_NUMERICHOST)),
        (interpreters.create, ()),
    ],
)
def test_system_call_is_refused(function, arguments):
    with pytest.raises(Refused):
        sim.run(lambda: asyncio.to_thread(function, *arguments))


def test_existing_subinterpreter_is_refused():
    with (
        contextlib.closing(interpreters.create()) as interpreter,
        pytest.raises(Refused, match="subinterpreter"),
    ):
        sim.run(lambda: asyncio.to_thread(interpreter.exec, "pass"))


def test_low_level_thread_and_select_use_virtual_time():
    times = []

    def wait_in_select(timeout_s):
        select.select([], [], [], timeout_s)
        times.append(time.monotonic())

    async def main():
        _thread.start_new_thread(wait_in_select, (5,))
        await asyncio.sleep(10)

    sim.run(main)
    assert times == [5]


def test_lazy_submodule_import_resolves_in_run():
    source = """
lazy import xml.dom.minidom
import sim
async def main():
    return xml.dom.minidom.__name__
print(sim.run(main))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", source], text=True, timeout=60) == "xml.dom.minidom\n"
    )


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.default_int_handler, signal.SIG_IGN, print])
def test_only_default_sigterm_handler_is_replaced(handler):
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        handler_in_run = sim.run(lambda: asyncio.to_thread(signal.getsignal, signal.SIGTERM))
        assert (handler_in_run is handler) == (handler in (signal.SIG_IGN, print))
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.parametrize("hash_seed", ["random", "0", "7"])
def test_failure_notes_random_hash_seed(hash_seed):
    source = "import sim\nasync def main(): assert False\nsim.run(main)"
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    process = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert "AssertionError" in process.stderr
    assert ("PYTHONHASHSEED" in process.stderr) == (hash_seed == "random")
