"""A program under the simulator behaves as it does under the interpreter."""

import os
import shutil
import subprocess
import sys

import pytest

import sim

PROGRAMS = {
    "asyncio": """
        import asyncio
        async def work(delay):
            await asyncio.sleep(delay)
            return await asyncio.to_thread(str, delay)
        async def main():
            print(await asyncio.gather(work(0.02), work(0.01)))
        asyncio.run(main())""",
    "pool_left_open": """
        import time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        for index in range(3):
            pool.submit(lambda index=index: (time.sleep(0.01), print(index)))""",
    "exit_order": """
        import atexit, threading, time
        atexit.register(print, "registered first")
        atexit.register(lambda: 1 / 0)
        atexit.register(print, "registered last")
        atexit.unregister(atexit.register(lambda: print("unregistered")))
        def wait_forever():
            try:
                time.sleep(1000)
            finally:
                print("a daemon thread is not unwound")
        threading.Thread(target=wait_forever, daemon=True).start()
        threading.Thread(target=lambda: (threading.main_thread().join(), print("after main"))).start()
        print("main")""",
    "exit_code": "import sys; print('no newline', end=''); sys.exit(259)",
    "exit_message": "import sys; sys.exit('failed')",
    "exit_at_once": """
        import atexit, os, threading, time
        atexit.register(print, "not called")
        threading.Thread(target=lambda: (print("thread", flush=True), os._exit(7))).start()
        try:
            time.sleep(1000)
        finally:
            print("not unwound")""",
    "exception": "import atexit; atexit.register(print, 'still called'); raise KeyError('x')",
    "syntax_error": "def (",
    "streams": """
        import io, logging, sys
        sys.stdout.buffer.write("é".encode()[:1])
        sys.stdout.buffer.write("é".encode()[1:] + b"\\n")
        sys.stdout.reconfigure(line_buffering=True)
        logging.basicConfig(stream=sys.stdout, level="INFO", format="%(levelname)s %(message)s")
        logging.info("logged")
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8")
        print("buffered", sys.stdout.isatty(), sys.stdin.read() == "")""",
    "identity": """
        import os, pickle, sys, helper
        class Point: pass
        print(__name__, sys.argv, __file__ == os.path.abspath("app.py"), sys.path[0] == os.getcwd())
        print(type(pickle.loads(pickle.dumps(Point()))), helper.__name__)""",
}


def assert_matches_interpreter(*command):
    result = sim.simulate(command)
    executable = sys.executable if command[0].startswith("python") else shutil.which(command[0])
    expected = subprocess.run(
        [executable, *command[1:]], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    service = result.services["main"]
    assert (service.exit_code, service.stdout) == (expected.returncode, expected.stdout), result.stderr
    assert result.stderr.splitlines()[-1:] == expected.stderr.splitlines()[-1:]
    assert result.ok == result.checks["exit_code"].ok == (expected.returncode == 0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_interpreter(write_files, name):
    write_files(PROGRAMS[name], {"helper.py": ""})
    assert_matches_interpreter("python", "app.py", "one", "--two")


@pytest.mark.parametrize(
    "command",
    [
        "python3 -u app.py -c x",
        "python -Bu -m package -m -u",
        "python -mpackage.__main__ x",
        "python package x",
        "python -W error::UserWarning -c import(warnings);warnings.warn('x')",
        "python -P -c import(app)",
        "python -c import(app) -u",
        "pygmentize -l text app.py",
    ],
)
def test_command_form_matches_interpreter(write_files, command):
    source = "import sys; print(__name__, __package__, sys.argv[1:])"
    write_files(source, {"package/__main__.py": source})
    words = [
        word.replace("import(app)", "import app").replace("(warnings)", " warnings")
        for word in command.split()
    ]
    assert_matches_interpreter(*words)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("node app.js", "not a Python program"),
        ("app.py", "Write `python app.py`"),
        ("python", "names no program"),
        ("python -i app.py", "supported flags"),
        ("python3.9 app.py", "interpreter of `sim`"),
        ("python apq.py", "app.py"),
        ("python -m missing", "no module named `missing`"),
        ("", "give either SCENARIO"),
    ],
)
def test_invalid_command_is_bad_input(cli, write_files, command, message):
    write_files()
    result = cli("run", "--", *command.split())
    assert result.code == 2 and message in result.err


def test_usage_error_hides_credential(cli):
    result = cli("run", "event_bus", "--sett", "api_key=Zq81-x7Lw0pM4t2vB9")
    assert result.code == 2 and "api_key=[key]" in result.err


def test_scenario_form_has_own_directory_and_environment(write_files):
    scenario = '[services.main]\ncommand = ["python", "main.py"]\nenv = { REGION = "eu", PYTHONPATH = "src" }'
    source = "import os, shop; print(os.environ['REGION'], os.path.basename(os.getcwd()))"
    write_files(files={"team/s.toml": scenario, "team/main.py": source, "team/src/shop.py": ""})
    assert sim.simulate("team/s.toml").services["main"].stdout == "eu team\n"
    assert "REGION" not in os.environ
    with pytest.raises(sim.BadInput, match=r"no file main\.py"):
        sim.simulate("team/s.toml", overrides={"services.worker.command": ["python", "main.py"]})


def test_imported_module_runs_on_virtual_time(write_files):
    write_files("import slow", {"slow.py": "import time; time.sleep(3600); print('done')"})
    result = sim.simulate(["python", "app.py"])
    assert (result.virtual_seconds, result.services["main"].stdout) == (3600, "done\n")


def test_deadlock_names_the_line(cli, write_files):
    write_files("import threading\nprint('waiting')\nthreading.Event().wait()")
    result = cli("run", "--", "python", "app.py")
    assert (result.code, result.out) == (1, "waiting\n") and "app.py:3" in result.err
