"""The event bus study, recorded live from the command line."""

import json
import random
import signal
import subprocess
import sys
import time

import pytest
from provider import KEY

from sim.cli import main
from sim.recording.cassette import Cassette

CRASH_IN_CALL = ["--set", "faults.crash.when=during_call"]


@pytest.fixture
def random_provider(provider, tmp_path, monkeypatch):
    """Random latencies and random replies, some of them invalid."""
    generator = random.Random(0)

    def build_reply(body):
        if generator.random() < 0.1:
            return "Not JSON."
        if "actions" in body["output_config"]["format"]["schema"]["properties"]:
            return {"actions": [], "reason": str(generator.random())}
        return {
            "answer": generator.choice(["not_mine", "cannot_fix"]),
            "files": [],
            "reason": str(generator.random()),
        }

    provider.reply, provider.latency = build_reply, lambda body: generator.uniform(0, 0.005)
    monkeypatch.chdir(tmp_path)
    return provider


def test_live_run_records_shows_cost_and_replays(random_provider, tmp_path, capsys):
    assert main(["event_bus", "--model", "anthropic", "--json", *CRASH_IN_CALL]) in (0, 1)
    live = capsys.readouterr()
    runs = json.loads(live.out)["runs"]
    assert sum(run["live_calls"] for run in runs) == len(random_provider.requests) > 0
    assert {run["model"] for run in runs} == {"custom"}
    assert "$" in live.err

    (cassette,) = tmp_path.iterdir()
    random_provider.__exit__()
    assert main(["replay", str(cassette), "--json"]) == 0
    assert [run["digest"] for run in json.loads(capsys.readouterr().out)["runs"]] == [
        r["digest"] for r in runs
    ]
    assert KEY not in live.out + live.err + cassette.read_text()


def test_exhausted_budget_exits_3(random_provider, capsys):
    assert main(["event_bus", "--model", "anthropic", "--set", "budget.dollars=0.001"]) == 3
    assert "budget.dollars" in capsys.readouterr().err
    assert random_provider.requests == []


def test_interrupt_stores_pending_calls(random_provider, path):
    random_provider.latency = 0.5
    command = [sys.executable, "-m", "sim", "event_bus", "--model", "anthropic", "--record", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
        while not random_provider.requests and recorder.poll() is None:
            time.sleep(0.005)
        recorder.send_signal(signal.SIGINT)
        assert "Traceback" not in recorder.stderr.read()
    assert (recorder.returncode, len(Cassette.open(path))) == (130, len(random_provider.requests))
