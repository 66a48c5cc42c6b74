"""The compatibility table: unchanged programs record against loopback servers, and replay with them stopped."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from loopback_servers import run_servers

PROGRAMS = Path(__file__).parent / "programs"
ENVIRONMENTS = Path(os.environ.get("FRAMEWORK_ENVIRONMENTS", Path(__file__).parents[2] / ".venv/frameworks"))
REPLAY_COUNT = int(os.environ.get("FRAMEWORK_REPLAY_COUNT", 20))
COLD_REPLAY_COUNT = 2
KEYS = {name: f"dummy-{name}-value" for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")}
WARM_REPLAYS = """
import json, sys, sim
for _ in range(int(sys.argv[1])):
    [result] = sim.replay("app.jsonl")
    print(json.dumps([result.digest, result.services["main"].stdout]))
"""


class Row(NamedTuple):
    command: str
    expected_text: str = "6 degrees in Lisbon"  # in the output only if the program's calls did their work
    needs_only_model: bool = True
    extra: str | None = None  # the extra that has its own environment


ROWS = {
    "anthropic": Row("anthropic_app.py"),
    "openai_chat": Row("openai_chat_app.py"),
    "openai_responses": Row("openai_responses_app.py"),
    "gemini": Row("gemini_app.py"),
    "litellm": Row("litellm_app.py"),
    "langgraph": Row("langgraph_app.py"),
    "pydantic_ai": Row("pydantic_ai_app.py", needs_only_model=False),
    "openai_agents": Row("openai_agents_app.py"),
    "crewai": Row("crewai_app.py", extra="crewai"),
    "adk": Row("adk_app.py", extra="adk"),
    "mcp_stdio": Row("mcp_app.py stdio", needs_only_model=False),
    "mcp_http": Row("mcp_app.py http", needs_only_model=False),
    "fastapi": Row("fastapi_app.py"),
    "httpx": Row("httpx_app.py httpx", "umbrella", needs_only_model=False),
    "httpx2": Row("httpx_app.py httpx2", "umbrella", needs_only_model=False),
    "requests": Row("requests_app.py", "umbrella", needs_only_model=False),
    "urllib": Row("urllib_app.py", "umbrella", needs_only_model=False),
    "aiohttp": Row("aiohttp_app.py", "umbrella", needs_only_model=False),
}


class Workspace:
    """A directory with a copy of a row's program. It is also the home directory, where frameworks keep state."""

    def __init__(self, row, directory):
        self.python = ENVIRONMENTS / row.extra / "bin/python" if row.extra else Path(sys.executable)
        if not self.python.exists():
            pytest.skip(f"{self.python} does not exist: run .ci/environments")
        self.command = row.command.split()
        self.directory = directory
        directory.mkdir()
        shutil.copy(PROGRAMS / self.command[0], directory)

    def run_python(self, *arguments, environment):
        process = subprocess.run(
            [self.python, *arguments],
            cwd=self.directory,
            env=os.environ | {"HOME": str(self.directory)} | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def run_sim(self, *arguments, environment):
        [run] = json.loads(self.run_python("-m", "sim", *arguments, environment=environment))["runs"]
        return run

    def run_program(self, *options, environment):
        return self.run_sim("run", "--json", *options, "--", "python", *self.command, environment=environment)


def get_outcome(run):
    return [run["digest"], run["services"]["main"]["stdout"]]


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_program_records_and_replays(row, tmp_path):
    native, simulated = Workspace(row, tmp_path / "native"), Workspace(row, tmp_path / "simulated")
    with run_servers(tmp_path) as addresses:
        native_output = native.run_python(*native.command, environment=addresses | KEYS)
    assert row.expected_text in native_output

    with run_servers(tmp_path) as addresses:
        recorded = simulated.run_program("--live", "--record", "app.jsonl", environment=addresses | KEYS)
    assert recorded["services"]["main"]["stdout"] == native_output
    cassette = (simulated.directory / "app.jsonl").read_text()
    assert not [key for key in KEYS.values() if key in cassette]

    outcomes = [
        get_outcome(simulated.run_sim("replay", "app.jsonl", "--json", environment=addresses))
        for _ in range(COLD_REPLAY_COUNT)
    ]
    warm_output = simulated.run_python(
        "-c",
        WARM_REPLAYS,
        str(REPLAY_COUNT - COLD_REPLAY_COUNT),
        environment=addresses | {"PYTHONHASHSEED": "0"},
    )
    outcomes += map(json.loads, warm_output.splitlines())
    assert outcomes == [get_outcome(recorded)] * REPLAY_COUNT


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.needs_only_model])
def test_program_runs_under_scripted_model_without_key(name, tmp_path):
    with run_servers(tmp_path) as addresses:
        pass  # the base URLs now name closed loopback ports
    run = Workspace(ROWS[name], tmp_path / "scripted").run_program(environment=addresses)
    assert (run["model"], run["live_calls"], run["services"]["main"]["exit_code"]) == ("scripted", 0, 0)
    assert run["model_calls"] >= 2
