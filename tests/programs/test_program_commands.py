"""Each command takes a program."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from http_server import HttpServer

import sim

APP = ("--", "python", "app.py")
SECRET = "Zq81-x7Lw0pM4t2vB9"
MODEL_CLIENT = """
    import json, sys, urllib.request
    body = {"model": "claude-sonnet-4-5", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    headers = {"content-type": "application/json", "x-api-key": "dummy"}
    request = urllib.request.Request("https://api.anthropic.com/v1/messages", json.dumps(body).encode(), headers)
    print(json.load(urllib.request.urlopen(request))["role"], sys.argv[1:])"""
TEXT_CLIENT = MODEL_CLIENT.replace('["role"]', '["content"][0]["text"]')  # a refusal has no content


def run_with_stdin(data, *arguments):
    process = subprocess.run([sys.executable, "-m", "sim", *arguments], input=data, capture_output=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_recording_replays_in_a_copy_and_stores_nothing_private(cli, write_files, tmp_path, monkeypatch):
    source = """
        import os, sys
        for character in sys.argv[2]:
            print(character, end="", flush=True)
        print(" in", __file__, open(sys.argv[3]).read())"""
    write_files(files={"a/app.py": source, "a/data.txt": "data"})
    monkeypatch.chdir("a")
    monkeypatch.setenv("INHERITED", "inherited value")
    command = sys.executable, tmp_path / "a/app.py", "--api-key", SECRET, tmp_path / "a/data.txt"
    recorded = cli("run", "--record", "app.jsonl", "--", *command)
    assert recorded.code == 0 and recorded.out.startswith(f"[key] in {tmp_path}/a/app.py data\n")
    for text in (SECRET, str(tmp_path), sys.prefix, "inherited"):
        assert text not in Path("app.jsonl").read_text()
    shutil.move(tmp_path / "a", tmp_path / "b")
    monkeypatch.chdir(tmp_path / "b")
    replayed = cli("replay", "app.jsonl", "--json")
    assert (replayed.code, replayed.err) == (0, "")
    expected = {"main": {"exit_code": 0, "stdout": "[key] in [directory]/app.py data\n"}}
    assert replayed.json["runs"][0]["services"] == expected


@pytest.mark.parametrize("name", ["app.py", "helper.py", "data.txt", "absent.txt"])
def test_divergent_replay_names_the_changed_file(cli, write_files, name):
    source = "import os, helper\nprint(open('data.txt').read(), os.path.exists('absent.txt'))"
    write_files(source, {"helper.py": "", "data.txt": "old"})
    assert cli("run", "--record", "app.jsonl", *APP).code == 0
    Path(name).write_text("print('new')")
    result = cli("replay", "app.jsonl")
    assert result.code == 1
    assert [line for line in result.err.splitlines() if "has changed" in line] == [
        f"{name} has changed since the recording."
    ]


@pytest.mark.parametrize("data", [f'{{"password": "{SECRET}"}}\né'.encode(), b"\xff\x00\n\xfe"])
def test_stdin_is_recorded_and_redacted(cli, write_files, data):
    write_files("import sys; print(sys.stdin.buffer.read())")
    [run] = json.loads(run_with_stdin(data, "run", "--record", "app.jsonl", "--json", *APP))["runs"]
    assert run["services"]["main"]["stdout"] == f"{data.replace(SECRET.encode(), b'[key]')}\n"
    assert SECRET not in Path("app.jsonl").read_text()
    assert cli("replay", "app.jsonl").code == 0


def test_stdin_stays_unread_unless_the_program_reads_it(write_files):
    write_files("print('no input')", {"input.txt": "line\n"})
    with Path("input.txt").open("rb") as file:
        subprocess.run(
            [sys.executable, "-m", "sim", "run", *APP], stdin=file, check=True, capture_output=True
        )
        assert file.tell() == 0


def test_sweep_row_repeats_with_its_arguments(command, write_files):
    write_files("import random; print(input(), random.random(), set('abcdef'))")
    run_with_stdin(b"question\n", "sweep", "--seeds", "1-3", "--jobs", "1", "--out", "out", *APP)
    rows = [json.loads(line) for line in Path("out/runs.jsonl").read_text().splitlines()]
    assert len({row["digest"] for row in rows}) == 3
    assert (
        rows[2]["services"]["main"]["stdout"].startswith("question ")
        and tuple(rows[2]["arguments"][-3:]) == APP
    )
    assert command(*rows[2]["arguments"][:-3], "--json", *APP).json["runs"][0]["digest"] == rows[2]["digest"]


def test_sweep_stores_no_credential_and_resumes(write_files, tmp_path):
    write_files("import sys, helper; print(len(sys.argv[1]), sys.argv[1])", {"helper.py": ""})
    command = ["python", tmp_path / "app.py", f"--password={SECRET}"]
    assert sim.sweep(command, seeds="1-2", out="out", jobs=1) == sim.sweep(
        command, seeds="1-2", out="out", jobs=1
    )
    stored = "".join(path.read_text() for path in Path("out").iterdir())
    assert "29 --password=[key]" in stored and SECRET not in stored and str(tmp_path) not in stored
    Path("helper.py").write_text("x = 1")
    with pytest.raises(sim.BadInput, match=r"helper\.py has changed"):
        sim.sweep(command, seeds="1-2", out="out", jobs=1)


def test_hunt_command_repeats_and_its_recording_is_explained(cli, write_files):
    write_files(TEXT_CLIENT)
    assert cli("run", "--record", "run.jsonl", "--verify", *APP, "x y").code == 0
    hunt = cli("hunt", "--runs", 20, "--check", "exit_code", "--kinds", "refusal", "--json", *APP, "x y")
    failure = hunt.json["failures"][0]
    assert (hunt.code, failure["check"]) == (1, "exit_code")
    words = shlex.split(failure["command"])[3:]
    assert words[-4:] == [*APP, "x y"]
    repeated = cli(*words[:-4], "--record", "failed.jsonl", "--json", *words[-4:])
    assert (repeated.code, repeated.json["runs"][0]["digest"]) == (1, failure["digest"])
    [fault] = failure["faults"]
    assert fault in cli("explain", "failed.jsonl").out
    assert cli("diff", "run.jsonl", "failed.jsonl").code == 1
    assert cli("report", "failed.jsonl", "--out", "run.html").code == 0
    assert cli("trace", "failed.jsonl", "--out", "trace.json").code == 0
    assert "claude-sonnet-4-5" in Path("trace.json").read_text()


def test_python_api_hunts_and_explains_a_command(write_files):
    write_files(TEXT_CLIENT)
    [failure] = sim.hunt(["python", "app.py"], runs=20, kinds="refusal").failures
    assert "IndexError" in failure.result.stderr
    assert sim.explain(failure.result).findings


def test_hunt_uses_only_the_seeds_of_its_cassette(write_files):
    write_files(MODEL_CLIENT)
    sim.simulate(["python", "app.py"], record="run.jsonl")
    hunt = sim.hunt(["python", "app.py"], cassette="run.jsonl", runs=4, max_faults=0)
    assert (hunt.runs, hunt.not_covered, hunt.failures) == (4, 0, [])


def test_sweep_of_a_program_has_a_report(cli, write_files):
    write_files(MODEL_CLIENT)
    assert cli("sweep", "--seeds", "1-2", "--jobs", 1, "--out", "out", *APP).code == 0
    assert cli("report", "out", "--out", "sweep.html").code == 0
    assert sim.rerun("out", 0, 2).services["main"].stdout == "assistant []\n"
    assert str(Path.cwd()) not in Path("sweep.html").read_text()


def test_replay_needs_no_secret_variable(cli, write_files, monkeypatch):
    write_files("""
        import os
        print(os.environ["GITHUB_TOKEN"], os.getenv("SEARCH_KEY"), os.getenv("UNSET_API_KEY"))""")
    with monkeypatch.context() as recording:
        recording.setenv("GITHUB_TOKEN", SECRET)
        recording.setenv("SEARCH_KEY", "k8Hq2mZx91LpTr4v")
        recording.setenv("UNREAD_API_KEY", "w3Nc7yBd05KsVe6j")
        assert cli("run", "--record", "app.jsonl", *APP).out.startswith("[key] [key] None\n")
    assert "UNREAD_API_KEY" not in Path("app.jsonl").read_text()
    assert cli("replay", "app.jsonl").code == 0
    assert cli("run", "--cassette", "app.jsonl", *APP).out.startswith("[key] [key] None\n")
    assert "GITHUB_TOKEN" not in os.environ


def test_process_id_and_host_name_replay(cli, write_files):
    write_files("""
        import os, signal, socket
        signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
        os.kill(os.getpid(), 0)
        os.getpgid(os.getpid())
        os.kill(os.getpid(), signal.SIGUSR1)
        print(socket.gethostname(), os.getpid())""")
    assert cli("run", "--record", "app.jsonl", *APP).out.startswith("signal\nmain ")
    assert cli("replay", "app.jsonl").code == 0


def test_psutil_finds_own_process(write_files):
    pytest.importorskip("psutil")
    write_files("""
        import os, psutil
        assert psutil.Process().memory_info().rss and psutil.Process(os.getpid()).is_running()""")
    assert sim.simulate(["python", "app.py"]).ok


def test_program_in_place_of_scenario_names_command(cli, write_files):
    write_files("print(1)")
    result = cli("run", "app.py")
    assert result.code == 2 and "-- python app.py" in result.err


@pytest.mark.parametrize("options", [["--live"], []])
def test_real_host_sees_date_of_recording(cli, write_files, options):
    server = HttpServer()
    write_files(f"""
        import datetime, os, time, urllib.request
        reply = urllib.request.urlopen("{server.url}/echo", str(time.time()).encode()).read()
        open("note.txt", "w").close()
        time.sleep(0.001)
        print(float(reply), os.stat("note.txt").st_mtime, datetime.datetime.now().timestamp())
    """)
    start_time = time.time()
    [recorded] = cli("run", "--json", *options, "--record", "app.jsonl", *APP).json["runs"]
    server.stop()
    sent_time, file_time, end_time = map(float, recorded["services"]["main"]["stdout"].split())
    assert start_time - 0.001 <= sent_time <= file_time < end_time <= time.time()
    assert len(server.requests) == 1
    assert cli("replay", "app.jsonl", "--json").json["runs"][0]["digest"] == recorded["digest"]
