import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from sim.recording.cassette import Cassette
from sim.recording.redaction import Redactor
from sim.runtime.redaction import encode_return_value

SCENARIO = 'topology = "agents.py:main"\n[roles.writer]\n'
AGENTS = "async def main(run):\n    await run.ask('writer', {task!r}, str)\n    return {result!r}\n"


@pytest.fixture
def recorded(cli, path):
    for seed in (1, 2):
        assert cli("event_bus", "--variant", "nobody", "--seed", seed, "--record", path).code == 0


def write_project(task="first", result="approved"):
    Path("scenario.toml").write_text(SCENARIO)
    Path("agents.py").write_text(AGENTS.format(task=task, result=result))


def get_draws(path):
    return {call.draw for call in Cassette.open(path).iter_calls()}


def remove_last_lines(path, line_count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-line_count]))


def test_list_shows_source_runs_and_calls(cli, recorded, path):
    listing = cli("cassette", "list", path).out
    assert "Model: scripted" in listing
    assert "run 2: event_bus, nobody, seed 2" in listing
    assert all(key[:12] in listing for key in Cassette.open(path).keys())  # noqa: SIM118


def test_show_finds_call_by_number_or_key(cli, recorded, path):
    call = list(Cassette.open(path).iter_calls())[1]
    text = cli("cassette", "show", path, 2).out
    assert text == cli("cassette", "show", path, call.key[:12].upper()).out
    files = json.loads(call.request["messages"][0]["content"])["files"]
    assert call.request["system"] in text
    assert all(f"| {line}\n" in text for content in files.values() for line in content.splitlines())
    assert cli("cassette", "show", path, 2, "--json").json["request"] == call.request
    assert "0 calls match" in cli("cassette", "show", path, "zzz").err


def test_prune_keeps_interrupted_recording_unless_told(cli, recorded, path):
    remove_last_lines(path, 2)
    original = path.read_bytes()
    assert "--drop-unused" in cli("cassette", "prune", path, "--yes").out
    assert "Add --yes" in cli("cassette", "prune", path, "--drop-unused").out
    assert path.read_bytes() == original
    cli("cassette", "prune", path, "--drop-unused", "--yes")
    assert get_draws(path) == {1}
    assert cli("replay", path).code == 0
    assert list(path.parent.iterdir()) == [path]


def test_prune_drops_run_with_its_calls(cli, recorded, path):
    assert "has no run 3" in cli("cassette", "prune", path, "--drop-run", 3, "--yes").err
    cli("cassette", "prune", path, "--drop-run", 1, "--yes")
    assert get_draws(path) == {2}
    assert "1 of 1 runs match" in cli("replay", path).out


def test_prune_keeps_calls_that_sweep_shares_with_dropped_run(cli, recorded, path):
    sweep = ("sweep", "event_bus", "--variant", "nobody", "--seeds", 1, "--jobs", 1)
    assert cli(*sweep, "--record", path, "--out", "first").code == 0
    for _ in range(2):
        cli("cassette", "prune", path, "--drop-run", 1, "--yes")
    assert cli(*sweep, "--cassette", path, "--out", "second").code == 0


def test_prune_is_refused_during_recording(cli, recorded, path):
    with Cassette.open_for_writing(path, "scripted"):
        assert "another process" in cli("cassette", "prune", path, "--drop-run", 1, "--yes").err


def test_new_recording_supersedes_run_of_older_code(cli, path):
    for task in ("first", "second", "first", "third"):
        write_project(task)
        assert cli("scenario.toml", "--record", path).code == 0
        assert "1 of 1 runs match" in cli("replay", path).out
    assert "Calls deleted: 2. Runs deleted: 3." in cli("cassette", "prune", path, "--yes").out
    assert cli("replay", path).code == 0


def test_recording_unchanged_run_appends_nothing(cli, recorded, path):
    original = path.read_bytes()
    cli("event_bus", "--variant", "nobody", "--seed", 1, "--record", path)
    assert path.read_bytes() == original


def test_replay_compares_return_value(cli, path):
    write_project()
    cli("scenario.toml", "--record", path)
    write_project(result="rejected")
    result = cli("replay", path)
    assert result.code == 1
    assert 'returned "approved" in the recording, and "rejected"' in result.err


@pytest.mark.parametrize(
    "build_value", [lambda n: {(1, 2): n}, lambda n: SimpleNamespace(rows=[n], lock=object())]
)
def test_return_value_encoding_covers_values_that_are_not_json(build_value):
    first, same, other = (encode_return_value(build_value(n), Redactor()) for n in (1, 1, 2))
    assert first == same != other


def test_replay_reports_truncation_after_any_line(cli, path):
    cli("event_bus", "--record", path)
    lines = path.read_bytes().splitlines(keepends=True)
    run_indexes = [index for index, line in enumerate(lines) if line.startswith(b'{"kind":"run"')]
    for end in (run_indexes[0] + 1, run_indexes[1], run_indexes[2] + 1):
        path.write_bytes(b"".join(lines[:end]))
        result = cli("replay", path)
        assert (result.code, "is truncated" in result.err) == (1, True)
    cli("event_bus", "--record", path)
    assert cli("replay", path).code == 0
