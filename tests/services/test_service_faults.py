import pytest

from sim.journal.events import AgentCrashed, AgentStarted, FaultInjected, ServiceExited

IDLE = "import time\ntime.sleep(60)"
ECHO = """
    import socket, time
    listener = socket.create_server(("", 7))
    connection, _ = listener.accept()
    while data := connection.recv(9):
        print(round(time.monotonic(), 3), end=" ")
        connection.sendall(data)
"""
PINGS = """
    import socket, time
    connection = socket.create_connection(("echo", 7))
    for _ in range(3):
        time.sleep(2)
        connection.sendall(b"x")
        connection.recv(9)
        print(round(time.monotonic(), 3), end=" ")
"""


def test_crash_keeps_flushed_files_and_runs_no_cleanup(simulate_services):
    main = """
        import atexit, fcntl, gc, sqlite3, time, _state
        _state.starts.append(1)
        database = sqlite3.connect("db", timeout=0)
        database.execute("create table if not exists t (x)")
        file = open("log", "a")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        database.executemany("insert into t values (?)", [("committed",)] * 2)
        database.commit()
        gc.collect()
        print(_state.starts, open("log").read(), database.execute("select count(*) from t").fetchone())
        database.execute("insert into t values ('open')")
        cursor = database.execute("select * from t")
        print("flushed", end="", file=file, flush=True)
        file.write("buffered")
        atexit.register(print, "atexit")
        try:
            time.sleep(10)
        finally:
            print("finally")
    """
    result = simulate_services('faults.crash = { agent = "main", at = 5 }', main=main, _state="starts = []")
    assert result.services["main"].stdout == "[1]  (2,)\n[1] flushed (4,)\nfinally\natexit\n"
    assert (result.ok, result.virtual_seconds) == (True, 17)
    assert [each.life for each in result.of(AgentStarted)] == [1, 2]


def test_crash_releases_database_while_thread_waits_for_its_lock(simulate_services):
    main = """
        import sqlite3, threading, time
        first, second = (sqlite3.connect("db", timeout=20, check_same_thread=False) for _ in range(2))
        first.execute("create table if not exists t (x)")
        first.execute("insert into t values (1)")
        def write():
            try:
                second.execute("insert into t values (2)")
                second.commit()
            finally:
                print(second.execute("select * from t").fetchall())
        threading.Thread(target=write).start()
        time.sleep(10)
        first.commit()
    """
    result = simulate_services('faults.crash = { agent = "main", at = 5 }', main=main)
    assert (result.ok, result.services["main"].stdout) == (True, "[(1,), (2,)]\n")


@pytest.mark.parametrize(
    ("when", "endpoint", "expected"),
    [
        ("before_io", "open *", "[]"),
        ("before_io", "write temporary", "[('temporary', '')]"),
        ("after_io", "write *", "[('temporary', 'x')]"),
        ("after_io", "rename final", "[('final', 'x')]"),
    ],
)
def test_crash_at_file_operation(simulate_services, when, endpoint, expected):
    main = """
        import os
        print([(name, open(name).read()) for name in ("temporary", "final") if os.path.exists(name)])
        with open("temporary", "w") as file:
            file.write("x")
        os.rename("temporary", "final")
    """
    result = simulate_services(f"faults.crash = {{ when = '{when}', endpoint = '{endpoint}' }}", main=main)
    assert result.services["main"].stdout == f"[]\n{expected}\n"


@pytest.mark.parametrize(("when", "expected"), [("before_io", ""), ("after_io", "b'x'\n")])
def test_crash_at_send_resets_connection_and_refuses_next(simulate_services, when, expected):
    main = """
        import socket
        connection = socket.create_connection(("echo", 7))
        connection.sendall(b"x")
        try:
            while True:
                print(connection.recv(9))
        except ConnectionResetError:
            print(socket.socket().connect_ex(("localhost", 7)))
    """
    fault = f"faults.crash = {{ agent = 'echo', when = '{when}', endpoint = 'send main', restart = false }}"
    services = simulate_services(fault, main=main, echo=ECHO).services
    assert (services["main"].stdout, services["echo"].exit_code) == (f"{expected}111\n", 137)


@pytest.mark.parametrize("when", ["before_call", "after_call"])
def test_single_program_crashes_at_external_call(simulate_services, when):
    main = """
        import anthropic
        print("start")
        try:
            messages = [{"role": "user", "content": "hi"}]
            anthropic.Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages)
        finally:
            print("end")
    """
    result = simulate_services(f"faults.crash.when = '{when}'", main=main)
    assert (result.ok, result.services["main"].stdout) == (True, "start\nstart\nend\n")


def test_crash_during_async_model_call_restarts(simulate_services):
    main = """
        import anthropic, asyncio
        messages = [{"role": "user", "content": "hi"}]
        create = anthropic.AsyncAnthropic().messages.create
        print(asyncio.run(create(model="claude-haiku-4-5", max_tokens=9, messages=messages)).role)
    """
    result = simulate_services("faults.crash = { agent = 'main', at = '1ms' }", main=main)
    assert (len(result.of(AgentCrashed)), result.services["main"].stdout) == (1, "assistant\n")


@pytest.mark.parametrize(
    ("setup", "expected_output", "expected_code", "expected_time"),
    [
        ("", "", 143, 1),
        ("signal.signal(15, lambda *_: sys.exit(4))", "finally\n", 4, 1),
        ("signal.signal(15, lambda *_: print('handled'))", "handled\n", 137, 4),
        ("signal.signal(15, signal.SIG_IGN)", "", 137, 4),
        ("asyncio.run(wait())", "event\n", 0, 1),
        ("import uvicorn; uvicorn.run(print, lifespan='off')", "", 143, 1.2),
    ],
)
def test_stop_delivers_sigterm_then_kills(
    simulate_services, setup, expected_output, expected_code, expected_time
):
    worker = f"""
        import asyncio, signal, sys, time
        async def wait():
            asyncio.get_running_loop().add_signal_handler(15, (event := asyncio.Event()).set)
            await event.wait()
            print("event")
            sys.exit()
        {setup}
        try:
            time.sleep(50)
        finally:
            print("finally")
    """
    fault = "faults.stop = { agent = 'worker', at = 1, grace = 3, restart = false }"
    [exited, _] = (result := simulate_services(fault, main=IDLE, worker=worker)).of(ServiceExited)
    assert (result.services["worker"].stdout, exited.exit_code) == (expected_output, expected_code)
    assert exited.time_ns / 1e9 == pytest.approx(expected_time, abs=0.11)
    assert len(result.of(AgentCrashed)) == (expected_code == 137)


def test_stopped_main_restarts(simulate_services):
    result = simulate_services("faults.stop = { agent = 'main', at = 1 }", main=IDLE)
    assert (result.ok, result.virtual_seconds) == (True, 63)


@pytest.mark.parametrize(
    ("fault", "expected_requests", "expected_replies"),
    [
        ("pause = { agent = 'echo', at = 3, duration = 7 }", "2.0 10.0 12.0 ", "2.0 10.0 12.0 "),
        ("partition = { agent = 'echo', at = 3, duration = 7 }", "2.0 10.0 12.0 ", "2.0 10.0 12.0 "),
        ("partition = { agent = 'echo', duration = 7 }", "9.0 11.0 13.0 ", "9.0 11.0 13.0 "),
        ("partition = { agent = 'echo', peer = 'other' }", "2.0 4.0 6.0 ", "2.0 4.0 6.0 "),
        (
            "partition = { agent = 'echo', at = 3, duration = 7, one_way = true }",
            "2.0 4.0 12.0 ",
            "2.0 10.0 12.0 ",
        ),
        ("latency = { agent = 'main', by = 0.5, duration = 7 }", "3.5 6.5 9.0 ", "4.0 7.0 9.0 "),
    ],
)
def test_fault_delays_traffic(simulate_services, fault, expected_requests, expected_replies):
    result = simulate_services(f"faults.{fault}", main=PINGS, echo=ECHO)
    assert len(result.of(FaultInjected)) == 1
    assert (result.services["echo"].stdout, result.services["main"].stdout) == (
        expected_requests,
        expected_replies,
    )


def test_clock_skew_shifts_wall_clock_of_one_service(simulate_services):
    source = """
        import datetime, time
        for _ in range(2):
            print(round(time.time()) - 1735689600, datetime.datetime.now().year, round(time.monotonic()))
            time.sleep(5)
    """
    fault = "faults.clock_skew = { agent = 'other', by = 60, behind = true, duration = 3 }"
    services = simulate_services(fault, main=source, other=source).services
    assert services["main"].stdout == "0 2025 0\n5 2025 5\n"
    assert services["other"].stdout == "-60 2024 0\n5 2025 5\n"
