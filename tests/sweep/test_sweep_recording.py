import json
import shutil

import pytest
from provider import Provider
from sweep_helpers import read_files, read_rows, start_sweep, wait_until, write_scenario

import sim
from sim.recording.cassette import Cassette

MODEL_CALLS = """
for topic in ("shared", settings["topic"]):
    run.metric("length", len(await run.ask("writer", topic, str)))"""
SETTINGS = "roles.writer = {}\nvariants = { a = { topic = 'a' }, b = { topic = 'b' } }"
LIVE = ("sweep", "team.toml", "--seeds", "1-6", "--draws", 2, "--model", "anthropic", "--jobs", 2)


@pytest.fixture
def provider(tmp_path):
    write_scenario(tmp_path, MODEL_CALLS, SETTINGS)
    with Provider() as provider, provider.in_environment():
        yield provider


def test_recording_sends_each_distinct_call_once_and_replays(cli, provider):
    result = cli(*LIVE, "--record", "c.jsonl", "--out", "live")
    assert len(provider.requests) == 3 * 2  # three requests, two draws
    assert "24 model calls" in result.err and "6 were live" in result.err
    assert {(row["model"], row["live_calls"]) for row in read_rows("live")} == {("custom", 0)}
    cli(*LIVE, "--cassette", "c.jsonl", "--out", "replayed")
    assert read_files("replayed") == read_files("live")
    row = read_rows("live")[-1]
    assert cli(*row["arguments"], "--json").json["runs"][0]["digest"] == row["digest"]
    assert len(provider.requests) == 6


def test_resume_accepts_raised_budget(cli, provider):
    assert cli(*LIVE, "--out", "out", "--set", "budget.dollars=0.0479").code == 3
    assert 0 < len(read_rows("out")) < 12
    assert cli(*LIVE, "--out", "out", "--set", "budget.dollars=1").code == 0
    assert (len(read_rows("out")), len(provider.requests)) == (12, 6)


def test_killed_recording_repeats_only_pending_call(cli, provider, tmp_path):
    provider.latency = 0.05
    with start_sweep(*LIVE[1:], "--out", "out", cwd=tmp_path) as process:
        wait_until(lambda: len(provider.requests) >= 4)
        process.kill()
    assert cli(*LIVE, "--out", "out").code == 0
    assert [row["seed"] for row in read_rows("out")] == sorted([*range(1, 7)] * 2)
    assert len(provider.requests) <= 6 + 1


def test_dry_run_counts_missing_calls_without_writing(cli, provider, tmp_path):
    before = read_files(tmp_path)
    found = cli(*LIVE, "--dry-run", "--json", "--out", "out").json
    assert (found["runs_not_covered"], found["calls_at_least"], found["calls_estimated"]) == (12, 2, 6)
    assert 0 < found["dollars_estimated"] < 0.01
    assert (read_files(tmp_path), provider.requests) == (before, [])


def test_dry_run_excludes_recorded_calls(cli, provider):
    cli(*LIVE, "--variant", "a", "--out", "out")
    printed = cli(*LIVE, "--dry-run").out
    assert (
        "6 runs need calls" in printed and "at least 2 distinct" in printed and "tokens: 2 calls" in printed
    )


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    sim.sweep(
        "event_bus", seeds="1-2", matrix="matrix", record=directory / "c.jsonl", out=directory / "out", jobs=2
    )
    return directory


def test_recording_deduplicates_calls_across_cells(recorded):
    with Cassette.open(recorded / "c.jsonl") as cassette:
        assert 5 * len(cassette) <= sim.read_sweep(recorded / "out").model_calls
        assert not list(cassette.iter_runs())


def test_cell_with_cassette_miss_is_not_covered_until_recorded(recorded, cli, tmp_path):
    shutil.copy(recorded / "c.jsonl", tmp_path)
    arguments = ("sweep", "event_bus", "--seeds", "1-3", "--out", "out")
    result = cli(*arguments, "--cassette", "c.jsonl")
    summary = json.loads(read_files("out")["summary.json"])
    assert result.code == 1 and "not covered (1 of 3)" in result.out
    assert [row["status"] for row in read_rows("out")] == ["done"] * 6 + ["not_covered"] * 3
    assert [cell["estimates"] for cell in summary["cells"]] == [{}] * 3 and summary["comparisons"] == []
    assert cli(*arguments, "--record", "c.jsonl").code == 0
    cli(*arguments[:-1], "scripted")
    assert read_files("out") == read_files("scripted")


def test_real_effect_runs_once_across_workers(tmp_path):
    preamble = """import sim
@sim.recorded
def look_up():
    with open(__file__ + ".log", "a") as log:
        return log.write("called")"""
    scenario = write_scenario(tmp_path, 'run.metric("found", look_up())', preamble=preamble)
    summary = sim.sweep(
        scenario,
        seeds="1-9",
        draws=1,
        record=tmp_path / "c.jsonl",
        out=tmp_path / "out",
        jobs=2,
        effects="real",
    )
    assert summary.cells[0].estimates["found"].least == 6
    assert (tmp_path / "agents.py.log").read_text() == "called"


def test_recording_from_python_uses_fixed_hash_seed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    body = 'await run.ask("writer", "a", str)\nrun.note("order", names=list(set(map(str, range(50)))))'
    scenario = write_scenario(tmp_path, body, SETTINGS)
    sim.sweep(scenario, seeds="1-2", record=tmp_path / "c.jsonl", out=tmp_path / "recorded", jobs=1)
    sim.sweep(scenario, seeds="1-2", cassette=tmp_path / "c.jsonl", out=tmp_path / "replayed", jobs=1)
    assert read_files(tmp_path / "recorded") == read_files(tmp_path / "replayed")


def test_recording_rejects_process_dependent_requests(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    scenario = write_scenario(tmp_path, 'await run.ask("writer", os.getpid(), str)', SETTINGS, "import os")
    with pytest.raises(sim.BadInput, match="differ from one process to the next"):
        sim.sweep(scenario, record=tmp_path / "c.jsonl", out=tmp_path / "out", jobs=1)
    assert read_rows(tmp_path / "out") == []


def test_damaged_cassette_is_reported_before_first_row(recorded, cli, tmp_path):
    lines = (recorded / "c.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "c.jsonl").write_bytes(b"".join([*lines[:9], b"{oops\n", *lines[9:]]))
    result = cli("sweep", "event_bus", "--cassette", "c.jsonl", "--out", "out")
    assert result.code == 2 and "c.jsonl:10: damaged" in result.err and read_rows("out") == []
