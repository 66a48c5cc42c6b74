"""A recording that is terminated, or whose disk fills, loses no billed call."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from provider import Provider

import sim
from sim.recording.cassette import Cassette

AGENT_COUNT, TURN_COUNT = 3, 12
AGENTS = f"""
async def converse(run):
    text = "start"
    for _ in range({TURN_COUNT}):
        text = await run.ask("writer", text, str)

async def main(run):
    for agent in [run.agent(f"agent-{{index}}", converse, run) for index in range({AGENT_COUNT})]:
        await agent
"""
ARGUMENTS = ("scenario.toml", "--live", "--record", "calls.jsonl")


@pytest.fixture
def provider(cli, monkeypatch):
    Path("agents.py").write_text(AGENTS)
    Path("scenario.toml").write_text('topology = "agents.py:main"\n[roles.writer]\nmax_tokens = 200\n')
    with Provider(lambda body: f"reply {len(server.requests)}", latency=0.02) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def signal_recording(provider, signal_number, request_count):
    with subprocess.Popen([sys.executable, "-m", "sim", *ARGUMENTS], process_group=0) as process:
        while len(provider.requests) < request_count and process.poll() is None:
            time.sleep(0.001)
        (os.killpg if signal_number == signal.SIGKILL else os.kill)(process.pid, signal_number)
    return process.returncode


def test_killed_recording_repeats_only_pending_calls(cli, provider, path):
    for request_count in (5, 22):
        assert signal_recording(provider, signal.SIGKILL, request_count) == -signal.SIGKILL
    assert (cli(*ARGUMENTS).code, cli("replay", path).code) == (0, 0)
    assert len(Cassette.open(path)) == AGENT_COUNT * TURN_COUNT
    assert len(provider.requests) <= AGENT_COUNT * (TURN_COUNT + 2)


def test_sigterm_stores_every_sent_call(provider, path):
    assert signal_recording(provider, signal.SIGTERM, 5) == 130
    assert 5 <= len(Cassette.open(path)) == len(provider.requests) < AGENT_COUNT * TURN_COUNT


def test_failed_write_leaves_no_partial_line(path, monkeypatch):
    sim.simulate("event_bus", variant="nobody", record=path)
    original, write = path.read_bytes(), os.pwrite

    def write_partly(descriptor, data, offset):
        write(descriptor, data[:10], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", write_partly)
    with pytest.raises(sim.GaveOut, match="No space left"):
        sim.simulate("event_bus", variant="nobody", seed=1, record=path)
    assert path.read_bytes() == original
