import json
import os
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Tests and their subprocesses must not see a real credential or send telemetry.
for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")):
        del os.environ[name]
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)


def pytest_xdist_auto_num_workers(config):
    """Use one process per core for the whole suite, and no worker process when paths are given."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else None


def pytest_sessionstart():
    """A shell starts a background job with SIGINT ignored, which the interrupt tests' processes would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionfinish(session):
    """Fail the session if a test was skipped and FORBID_SKIPS is set."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FORBID_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs `sim` with `arguments` in this process, in an empty working directory."""
    from sim.cli import main

    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        return CommandResult(code, *capsys.readouterr())

    return run_cli


@pytest.fixture
def command(tmp_path):
    """Return a function that runs `sim` with `arguments` in a subprocess, with `environment` added."""

    def run_command(*arguments, cwd=tmp_path, **environment):
        process = subprocess.run(
            [sys.executable, "-m", "sim", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture
def path(tmp_path):
    """Return the path of a cassette that does not exist yet."""
    return tmp_path / "calls.jsonl"
