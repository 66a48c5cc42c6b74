"""No state passes between runs of user code, and a forked run ends cleanly."""

import json
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import sim

APP = ["python", "app.py"]
SCENARIO = {"s.toml": 'topology = "app.py:main"'}


def test_library_state_does_not_reach_the_next_run(write_files):
    write_files(
        """
        import string
        async def main(run):
            string.run_count = getattr(string, "run_count", 0) + 1
            run.metric("run_count", string.run_count)""",
        SCENARIO,
    )
    assert [sim.simulate("s.toml").metrics["run_count"] for _ in range(2)] == [1, 1]


def test_reload_code_false_keeps_modules_between_runs(cli, write_files):
    write_files("seeds = []\nasync def main(run): seeds.append(0); run.metric('n', len(seeds))", SCENARIO)
    sim.sweep("s.toml", seeds="1-3", jobs=1, out="out", overrides={"reload_code": False})
    assert [json.loads(line)["metrics"]["n"] for line in Path("out/runs.jsonl").open()] == [1, 2, 3]  # noqa: SIM115


def test_written_files_are_discarded_or_saved(cli, write_files):
    write_files("log = open('log.txt', 'a'); log.write('line')", {"log.txt": "old "})
    assert "log.txt" in cli("run", "--", *APP).err
    assert sim.simulate(APP, save_files="saved").written_files == {"log.txt": "changed"}
    assert (Path("log.txt").read_text(), Path("saved/log.txt").read_text()) == ("old ", "old line")


@pytest.mark.parametrize(
    ("setup", "expected_import_count"),
    [("os.environ['OTHER'] = 'x'", 2), ("os.environ['MODE'] = 'set by the program'", 4)],
)
def test_warm_run_equals_cold_run(command, write_files, tmp_path, setup, expected_import_count):
    library = """
        import atexit, os, random, sys
        print("library imported")
        atexit.register(print, "library exit")
        mode, stream, _ = os.environ.get("MODE"), sys.stdout, random.random()"""
    write_files(
        f"import os, random; {setup}; import library; print(library.mode, random.random(), file=library.stream)",
        {"site-packages/library.py": library, "s.toml": "[services.main]\ncommand = ['python', 'app.py']\n"},
    )
    with Path("s.toml").open("a") as file:
        file.writelines(f"[variants.{name}]\n" for name in "abcd")
    result = command("s.toml", "--json", PYTHONPATH=str(tmp_path / "site-packages"))
    assert len({run["digest"] for run in result.json["runs"]}) == 1
    assert result.json["runs"][0]["services"]["main"]["stdout"].startswith(
        ("None 0.", "set by the program 0.")
    )
    assert result.err.count("library imported") == expected_import_count


def test_exception_keeps_its_class_cause_and_traceback(write_files):
    source = """
        import threading
        class Refund(LookupError):
            def __init__(self, *, order):
                self.order, self.lock = order, threading.Lock()
            def __str__(self):
                return f"order {self.order}"
        async def main(run):
            try:
                open("missing.txt")
            except OSError as error:
                raise ExceptionGroup("failed", [Refund(order=7)]) from error"""
    write_files(source, SCENARIO)
    with pytest.RaisesGroup(LookupError, match="failed") as caught:
        sim.simulate("s.toml")
    [refund], cause = caught.value.exceptions, caught.value.__cause__
    assert (type(refund).__name__, str(refund), refund.order) == ("Refund", "order 7", 7)
    assert (type(cause), cause.filename) == (FileNotFoundError, "missing.txt")
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line.startswith("raise ExceptionGroup")
    assert "app" not in sys.modules


def test_child_that_dies_is_an_error(cli, write_files):
    write_files("import ctypes; ctypes.CDLL(None)._exit(9)")
    result = cli("run", "--", *APP)
    assert result.code == 1 and "ends its process, with exit code 9" in result.err


@pytest.mark.parametrize(
    ("number", "kill"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGKILL, os.kill)]
)
def test_signal_leaves_no_child(write_files, number, kill):
    write_files("print('started')\nwhile True: pass")
    command = [sys.executable, "-m", "sim", "run", "--", *APP]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
    ) as process:
        assert process.stdout.readline() == b"started\n"
        kill(process.pid, number)
        process.communicate(timeout=60)  # the child holds both pipes until it exits
    assert process.returncode == (-number if number == signal.SIGKILL else 130)


def test_miss_searches_cassette_only_when_message_is_read(write_files, monkeypatch):
    app = """
        import anthropic
        anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=[dict(role="user", content="%s")])
    """
    write_files(app % "first")
    sim.simulate(["python", "app.py"], record="calls.jsonl")
    write_files(app % "second")
    with monkeypatch.context() as patch, pytest.raises(sim.CassetteMiss) as failure:
        patch.delattr("sim.recording.cassette.Cassette.iter_similar_calls")
        sim.simulate(["python", "app.py"], cassette="calls.jsonl")
    assert "[-first-]{+second+}" in str(failure.value)
