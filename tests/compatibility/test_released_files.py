"""Cassettes and sweeps that release 0.1.0 stored open, resume and replay with their digests.

`record_fixtures.py` wrote the archives. Replies are from the scripted model or a loopback test server.
"""

import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import sim

ARCHIVE_DIRECTORY = Path(__file__).with_name("archives")


def list_files(group, suffix):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{group}.tar.xz") as archive:
        return [name.removesuffix(suffix) for name in archive.getnames() if name.endswith(suffix)]


SHIPPED_CASES = [("shipped", name) for name in list_files("shipped", ".json")]
PROGRAM_CASES = [("programs", name) for name in list_files("programs", ".json")]
SWEEPS = list_files("sweeps", "/sweep.json")


@pytest.fixture
def extract_archive(tmp_path, monkeypatch):
    """Return a function that extracts the archive of `group` into the working directory."""
    monkeypatch.chdir(tmp_path)

    def extract_group(group):
        with tarfile.open(ARCHIVE_DIRECTORY / f"{group}.tar.xz") as archive:
            archive.extractall(tmp_path)

    return extract_group


@pytest.fixture
def live_requests(monkeypatch):
    """Point the SDK at a loopback server with one fixed reply, and yield the request bodies it receives."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            message = {"id": "msg_1", "type": "message", "role": "assistant", "model": bodies[-1]["model"]}
            message |= {"content": [{"type": "text", "text": "Appended."}], "stop_reason": "end_turn"}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps(message | {"usage": {"input_tokens": 9, "output_tokens": 3}}).encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-loopback")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield bodies
        server.shutdown()


def read_json(path):
    return json.loads(Path(path).read_text())


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_digests(cassette_path):
    return [line["digest"] for line in read_json_lines(cassette_path) if line["kind"] == "run"]


def assert_runs_match(runs, expected_runs):
    """Compare the fields of `expected_runs`. Allow new fields, and a cost under a newer price table."""
    for run, expected in zip(runs, expected_runs, strict=True):
        fields = expected.keys() - {"cost", "live_calls"}
        assert {field: run[field] for field in fields} == {field: expected[field] for field in fields}


def get_runs(result):
    assert result.code in (0, 1) and result.out, result.err
    return result.json["runs"]


def assert_succeeds(result):
    assert result.code == 0, result.err
    return result


@pytest.mark.parametrize(("group", "name"), SHIPPED_CASES + PROGRAM_CASES)
def test_replay_matches_release(cli, extract_archive, group, name):
    extract_archive(group)
    runs = get_runs(assert_succeeds(cli("replay", f"{name}.jsonl", "--json")))
    assert_runs_match(runs, [run for case in read_json(f"{name}.json") for run in case["runs"]])
    assert not Path("effects.log").exists()


@pytest.mark.parametrize(
    ("group", "name"), [*SHIPPED_CASES, ("programs", "sdk_calls"), ("programs", "stream_faults")]
)
def test_scripted_run_matches_release(cli, extract_archive, group, name):
    extract_archive(group)
    for case in read_json(f"{name}.json"):
        expected_runs = case.get("scripted_runs", case["runs"])
        assert_runs_match(get_runs(cli(*case["arguments"], "--json")), expected_runs)


def test_replay_repeats_recorded_error(cli, extract_archive):
    extract_archive("programs")
    runs = get_runs(assert_succeeds(cli("replay", "error.jsonl", "--json")))
    assert [run["digest"] for run in runs] == read_digests("error.jsonl")
    assert "ValueError" in cli("cassette", "list", "error.jsonl").out


def test_replay_api_matches_release(extract_archive):
    extract_archive("programs")
    assert [run.digest for run in sim.replay("loopback.jsonl")] == read_digests("loopback.jsonl")


@pytest.mark.parametrize("option", ["--cassette", "--record"])
@pytest.mark.parametrize(
    ("group", "name"),
    [("shipped", "draws"), *(("programs", name) for name in ("sdk_calls", "effects", "repeated_effects"))],
)
def test_run_reuses_stored_calls(cli, extract_archive, group, name, option):
    extract_archive(group)
    # Recording again repeats one call, whose stored result is a ConnectionResetError.
    repeats_call = option == "--record" and "effects" in name
    for case in read_json(f"{name}.json"):
        runs = get_runs(cli(*case["arguments"], option, f"{name}.jsonl", "--json"))
        if not repeats_call:
            assert_runs_match(runs, case["runs"])
    assert not Path("effects.log").exists()
    assert_succeeds(cli("replay", f"{name}.jsonl"))


def test_record_reuses_stored_calls_with_credentials(cli, extract_archive):
    extract_archive("programs")
    assert_succeeds(cli("credentials.toml", "--seed", 1, "--cassette", "credentials.jsonl"))
    assert_succeeds(cli("credentials.toml", "--seed", 1, "--record", "credentials.jsonl"))
    assert not Path("effects.log").exists()
    assert_succeeds(cli("replay", "credentials.jsonl"))


@pytest.mark.parametrize("name", ["loopback", "loopback_usage"])
def test_record_sends_only_new_calls(cli, extract_archive, live_requests, name):
    extract_archive("programs")
    cassette_path = f"{name}.jsonl"
    old_digests = read_digests(cassette_path)
    for case in read_json(f"{name}.json"):
        assert_runs_match(
            get_runs(cli(*case["arguments"], "--record", cassette_path, "--json")), case["runs"]
        )
    assert live_requests == []

    options = ["--model", "anthropic", "--model-name", "loopback-fixture", "--record", cassette_path]
    [new_run] = get_runs(cli("refunds", "--variant", "naive", "--seed", 5, *options, "--json"))
    assert len(live_requests) == new_run["live_calls"] > 0
    runs = get_runs(assert_succeeds(cli("replay", cassette_path, "--json")))
    assert {run["digest"] for run in runs} == {*old_digests, new_run["digest"]}


@pytest.mark.parametrize("name", ["loopback", "loopback_usage", "effects", "credentials"])
def test_inspection_commands_read_cassette(cli, extract_archive, name):
    extract_archive("programs")
    cassette_path = f"{name}.jsonl"
    keys = [line["key"] for line in read_json_lines(cassette_path) if line["kind"] == "call"]
    listing = assert_succeeds(cli("cassette", "list", cassette_path)).out
    for key in keys:
        assert key[:12] in listing
        assert key in assert_succeeds(cli("cassette", "show", cassette_path, key)).out
    assert_succeeds(cli("explain", cassette_path))
    assert_succeeds(cli("diff", cassette_path, cassette_path))
    assert_succeeds(cli("report", cassette_path, "--out", "page.html"))
    assert read_digests(cassette_path)[0][:12] in Path("page.html").read_text()


def test_explain_finds_stored_fault(cli, extract_archive):
    extract_archive("shipped")
    assert "notifications/unpinned-dependency" in assert_succeeds(cli("explain", "event_bus.jsonl")).out


def test_trace_exports_stored_runs(cli, extract_archive):
    pytest.importorskip("opentelemetry.proto", reason="needs the `otel` extra")
    extract_archive("programs")
    assert_succeeds(cli("trace", "loopback.jsonl", "--out", "trace.json"))
    assert all(digest in Path("trace.json").read_text() for digest in read_digests("loopback.jsonl"))


def test_prune_keeps_remaining_runs(cli, extract_archive):
    extract_archive("programs")
    digests = read_digests("loopback.jsonl")
    assert_succeeds(cli("cassette", "prune", "loopback.jsonl", "--drop-run", 1, "--yes"))
    runs = get_runs(assert_succeeds(cli("replay", "loopback.jsonl", "--json")))
    assert [run["digest"] for run in runs] == digests[1:]


def test_prune_keeps_sweep_calls(cli, extract_archive):
    extract_archive("sweeps")
    cli("cassette", "prune", "scripted_calls.jsonl", "--yes")
    row = read_json_lines("scripted_cassette/runs.jsonl")[-1]
    assert [run["digest"] for run in get_runs(cli(*row["arguments"], "--json"))] == [row["digest"]]


@pytest.mark.parametrize("name", SWEEPS)
def test_finished_sweep_reruns_and_reports(cli, extract_archive, name):
    extract_archive("sweeps")
    rows = read_json_lines(f"{name}/runs.jsonl")
    assert len(sim.read_sweep(name).cells) == len({row["cell"] for row in rows})
    for row in rows[-3:]:
        assert sim.rerun(name, row["cell"], row["seed"]).digest == row["digest"]
    assert_succeeds(cli("report", name, "--out", "page.html"))
    assert rows[0]["scenario"] in Path("page.html").read_text()
    assert not Path("effects.log").exists()


@pytest.mark.parametrize("name", SWEEPS)
def test_interrupted_sweep_resumes(cli, extract_archive, live_requests, name):
    extract_archive("sweeps")
    rows_path = Path(name, "runs.jsonl")
    expected_rows = read_json_lines(rows_path)
    # The state after `kill -9`: a prefix of the rows, a partial row, and no derived file.
    rows_path.write_bytes(rows_path.read_bytes()[: rows_path.stat().st_size // 2])
    for file_name in ("summary.json", "runs.csv", "worst.jsonl"):
        Path(name, file_name).unlink(missing_ok=True)

    assert_succeeds(cli(*read_json("sweeps.json")[name]))
    assert_runs_match(read_json_lines(rows_path), expected_rows)
    assert live_requests == []
    assert not Path("effects.log").exists()


def test_finished_sweep_keeps_rows_and_predictions(cli, extract_archive):
    extract_archive("sweeps")
    rows = Path("matrix/runs.jsonl").read_bytes()
    result = assert_succeeds(cli(*read_json("sweeps.json")["matrix"], "--fail-on-miss"))
    assert "The platform fixes every risk" in result.out
    assert Path("matrix/runs.jsonl").read_bytes() == rows
