import asyncio
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import anyio
import psutil
import pytest
from process_harness import forbid_real_processes, mark_fault, record_and_replay, run_sim

import sim
from sim.errors import RunFailed
from sim.journal.events import OutsideCall, RequestSent
from sim.recording.miss import CassetteMiss

SECRET = "sk-test-0123456789abcdefghij"


@pytest.fixture(params=["loop", "thread"])
def check_blocking(request, tmp_path):
    """Return the result of a blocking function, which is the same when it is recorded and replayed."""

    def check(function):
        async def main(run):
            return function() if request.param == "loop" else await asyncio.to_thread(function)

        return record_and_replay(main, tmp_path / "calls.jsonl")

    return check


@pytest.fixture(params=["virtual_loop", "stock_loop"])
def check_async(request, tmp_path):
    def check(function):
        async def main(run):
            if request.param == "virtual_loop":
                return await function()
            return await asyncio.to_thread(asyncio.run, function())

        return record_and_replay(main, tmp_path / "calls.jsonl")

    return check


def test_run_returns_output_and_exit_code(check_blocking):
    def run_command():
        command = "tr a-z A-Z; echo warning >&2; exit 3"
        result = subprocess.run(command, shell=True, input="héllo", capture_output=True, text=True)
        return result.stdout, result.stderr, result.returncode

    assert check_blocking(run_command) == ("HéLLO", "warning\n", 3)


def test_run_passes_large_binary_data(check_blocking):
    data = bytes(range(256)) * 8192
    assert check_blocking(lambda: subprocess.check_output(["cat"], input=data) == data)


def test_stderr_merges_in_order(check_blocking):
    command = "echo 1; echo 2 >&2; echo 3"
    assert check_blocking(lambda: subprocess.check_output(command, shell=True, stderr=STDOUT)) == b"1\n2\n3\n"


def test_system_and_popen_use_inherited_output(check_blocking, capsys):
    def run_commands():
        with os.popen("echo piped") as pipe:
            return pipe.read(), os.waitstatus_to_exitcode(os.system("echo inherited; exit 2"))

    assert check_blocking(run_commands) == ("piped\n", 2)
    assert capsys.readouterr().out == "inherited\n" * 2


def test_files_and_devnull_are_streams(check_blocking, tmp_path):
    (tmp_path / "input").write_text("b\na\n")

    def sort_file():
        with (tmp_path / "input").open() as source, (tmp_path / "output").open("w") as target:
            process = subprocess.Popen(["sort"], stdin=source, stdout=target, stderr=DEVNULL)
        process.wait()
        return (tmp_path / "output").read_text()

    assert check_blocking(sort_file) == "a\nb\n"


def test_pipeline_connects_processes(check_blocking):
    def run_pipeline():
        first = subprocess.Popen(["printf", r"b\na\n"], stdout=PIPE)
        second = subprocess.Popen(["sort"], stdin=first.stdout, stdout=PIPE)
        first.stdout.close()
        return second.communicate()[0], first.wait()

    assert check_blocking(run_pipeline) == (b"a\nb\n", 0)


def test_timeout_kills_process_and_keeps_partial_output(check_blocking):
    def run_with_timeout():
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            subprocess.run("echo started; sleep 60", shell=True, capture_output=True, timeout=1)
        return caught.value.stdout, time.monotonic() < 50

    assert check_blocking(run_with_timeout) == (b"started\n", True)


def test_terminate_reaches_signal_handler(check_blocking):
    def terminate():
        command = "trap 'echo bye; exit 7' TERM; echo ready; while :; do sleep 0.05; done"
        process = subprocess.Popen(command, shell=True, stdout=PIPE, stderr=DEVNULL)
        process.stdout.readline()
        process.terminate()
        while process.poll() is None:
            time.sleep(0.01)
        return process.communicate()[0], process.returncode

    assert check_blocking(terminate) == (b"bye\n", 7)


def test_missing_executable_raises(check_blocking):
    def run_missing():
        with pytest.raises(FileNotFoundError) as caught:
            subprocess.run(["no-such-program"])
        return caught.value.filename

    assert check_blocking(run_missing) == "no-such-program"


def test_streamed_output_keeps_its_timing(check_blocking):
    def read_lines():
        with subprocess.Popen("echo a; sleep 0.2; echo b", shell=True, stdout=PIPE, text=True) as process:
            return [(line, time.monotonic()) for line in process.stdout]

    (first, _), (second, second_s) = check_blocking(read_lines)
    assert (first, second) == ("a\n", "b\n")
    assert second_s >= 0.2


def converse(words, delay_s=0):
    command = 'echo ready; while read word; do echo "got $word"; done'
    with subprocess.Popen(command, shell=True, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
        lines = [process.stdout.readline()]
        for word in words:
            time.sleep(delay_s)
            sent_s = time.monotonic()
            print(word, file=process.stdin)
            lines.append(process.stdout.readline())
            assert time.monotonic() > sent_s
        process.stdin.close()
        process.wait()
    return lines


def test_interactive_process_answers_each_line(check_blocking):
    assert check_blocking(lambda: converse("ab")) == ["ready\n", "got a\n", "got b\n"]


def test_replay_waits_for_late_input_and_rejects_other_input(tmp_path):
    def simulate(words, delay_s, **options):
        async def main(run):
            return await asyncio.to_thread(converse, words, delay_s)

        return sim.simulate(main, **options)

    simulate("ab", 0, record=tmp_path / "calls.jsonl")
    with forbid_real_processes():
        assert simulate("ab", 5, cassette=tmp_path / "calls.jsonl").ok
        with pytest.raises(CassetteMiss, match="other input"):
            simulate("ax", 0, cassette=tmp_path / "calls.jsonl")


def test_select_sees_output(tmp_path):
    def read_descriptor():
        with subprocess.Popen(["head", "-c", "200000", "/dev/zero"], stdout=PIPE) as process:
            size = 0
            while select.select([process.stdout], [], [])[0] and (
                data := os.read(process.stdout.fileno(), 9999)
            ):
                size += len(data)
        return size

    async def main(run):
        return await asyncio.to_thread(read_descriptor)

    assert record_and_replay(main, tmp_path / "calls.jsonl") == 200_000


def test_asyncio_processes_run_concurrently(check_async):
    async def run_command(command):
        process = await asyncio.create_subprocess_shell(command, stdin=PIPE, stdout=PIPE)
        return (await process.communicate(b"x"))[0], process.returncode

    async def run_both():
        return await asyncio.gather(run_command("sleep 0.1; cat"), run_command("echo y; exit 1"))

    assert check_async(run_both) == [(b"x", 0), (b"y\n", 1)]


def test_asyncio_process_is_killed_by_group(check_async):
    async def kill_after_timeout():
        process = await asyncio.create_subprocess_exec("sleep", "60", start_new_session=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.1)
        os.killpg(os.getpgid(process.pid), signal.SIGKILL)
        return await process.wait()

    assert check_async(kill_after_timeout) == -signal.SIGKILL


def test_anyio_runs_and_opens_processes(check_async):
    async def use_anyio():
        result = await anyio.run_process(["cat"], input=b"first")
        async with await anyio.open_process(["cat"]) as process:
            await anyio.sleep(0.01)
            await process.stdin.send(b"second")
            return result.stdout, await process.stdout.receive()

    assert check_async(use_anyio) == (b"first", b"second")


def test_process_is_journalled_as_effect(tmp_path):
    async def main(run):
        subprocess.run(["false"])

    events = sim.simulate(main, record=tmp_path / "calls.jsonl").events
    assert [(event.protocol, event.is_effect) for event in events if isinstance(event, RequestSent)] == [
        ("process", True)
    ]
    assert [event.status for event in events if isinstance(event, OutsideCall)] == ["exit code 1"]


def test_unrecorded_process_is_miss(tmp_path):
    async def main(run):
        subprocess.run(["touch", tmp_path / "marker"])

    with pytest.raises(CassetteMiss):
        sim.simulate(main)
    assert not (tmp_path / "marker").exists()


def test_cassette_omits_paths_environment_and_credentials(tmp_path, monkeypatch):
    async def main(run):
        code = "import os, sys; print(os.environ['API_KEY'], sys.argv[2])"
        command = [sys.executable, "-c", code, "--password", "Hunter2-Hunter2", Path.cwd() / "data"]
        subprocess.run(command, env=os.environ | {"API_KEY": SECRET}, capture_output=True, check=True)

    results = []
    for name, option in (("first", "record"), ("second", "cassette")):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("INHERITED", f"inherited-{name}")
        results.append(sim.simulate(main, **{option: tmp_path / "calls.jsonl"}))
    assert results[0].digest == results[1].digest
    text = (tmp_path / "calls.jsonl").read_text()
    assert "--password" in text
    for value in (SECRET, "Hunter2", "inherited-first", sys.executable, str(tmp_path / "first")):
        assert value not in text


def test_unfinished_process_is_not_left_behind(tmp_path):
    pids = []

    async def main(run):
        process = await asyncio.create_subprocess_shell("sleep 60 & echo $!; wait", stdout=PIPE)
        pids.append(int(await process.stdout.readline()))

    record_and_replay(main, tmp_path / "calls.jsonl")
    assert not psutil.pid_exists(pids[0]) or psutil.Process(pids[0]).status() == psutil.STATUS_ZOMBIE


def test_library_probe_never_stops_run(tmp_path):
    library = {"subprocess": subprocess, "__name__": "library"}
    source = "def probe(): return subprocess.check_output(['uname'])"
    exec(compile(source, "site-packages/library.py", "exec"), library)

    async def main(run):
        try:
            return library["probe"]()
        except FileNotFoundError:
            return None

    assert sim.simulate(main).ok
    assert record_and_replay(main, tmp_path / "calls.jsonl") == f"{os.uname().sysname}\n".encode()


def test_fork_stays_refused():
    async def main(run):
        os.fork()

    with pytest.raises(sim.kernel.Refused):
        sim.simulate(main)


def test_closing_output_breaks_pipe(check_blocking):
    def read_one_line():
        with subprocess.Popen("while :; do echo y; sleep 0.01; done", shell=True, stdout=PIPE) as process:
            process.stdout.readline()
        return process.returncode

    assert check_blocking(read_one_line) == -signal.SIGPIPE


def test_endless_output_fails_run(tmp_path, monkeypatch):
    monkeypatch.setattr("sim.tools.process.real_process._MAX_OUTPUT_SIZE", 1 << 20)

    async def main(run):
        subprocess.run(["yes"], stdout=DEVNULL)

    with pytest.raises(RunFailed, match="more than 1 MiB"):
        sim.simulate(main, record=tmp_path / "calls.jsonl")


def test_real_process_gets_no_input_after_fault(tmp_path):
    async def main(run):
        process = await asyncio.create_subprocess_exec("sh", stdin=PIPE, cwd=tmp_path)
        await asyncio.sleep(0.01)
        mark_fault()
        await process.communicate(b"touch marker\n")

    with pytest.raises(CassetteMiss, match="before the first fault"):
        sim.simulate(main, record=tmp_path / "calls.jsonl")
    assert not (tmp_path / "marker").exists()


PROGRAM = """
import pathlib, subprocess, sys, tempfile

with tempfile.TemporaryDirectory() as directory:
    script = pathlib.Path(directory, "script.py")
    script.write_text("import pathlib; pathlib.Path('result').write_text('computed'); print(%r)")
    subprocess.run([sys.executable, script], cwd=directory, check=True)
    print(pathlib.Path(directory, "result").read_text())
pathlib.Path("input.txt").write_text("relative\\n")
subprocess.run("cat < input.txt", shell=True, check=True)
"""


def test_process_uses_files_that_program_wrote(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM % "first")
    recorded = run_sim(tmp_path, "run", "--record", "calls.jsonl", "--json", "--", "python", "app.py")
    assert recorded["services"]["main"]["stdout"] == "first\ncomputed\nrelative\n"
    assert run_sim(tmp_path, "replay", "calls.jsonl", "--json")["digest"] == recorded["digest"]
    (tmp_path / "app.py").write_text(PROGRAM % "second")
    with pytest.raises(AssertionError, match="has no answer"):
        run_sim(tmp_path, "run", "--cassette", "calls.jsonl", "--json", "--", "python", "app.py")
