"""Helpers for the sweep tests."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def read_rows(directory):
    return [json.loads(line) for line in Path(directory, "runs.jsonl").read_bytes().splitlines()]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def write_scenario(directory, body, settings="", preamble="", name="team.toml"):
    """Write a scenario whose `main(run, settings)` has `body` into `directory`, and return its path."""
    directory.mkdir(exist_ok=True)
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    (directory / "agents.py").write_text(f"{preamble}\nasync def main(run, settings):\n{lines}", "utf-8")
    (directory / name).write_text(f'topology = "agents.py:main"\n{settings}', "utf-8")
    return directory / name


def start_sweep(*arguments, cwd, **options):
    command = [sys.executable, "-m", "sim", "sweep", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def get_file_size(path):
    return os.path.getsize(path) if os.path.exists(path) else 0  # noqa: PTH110, PTH202
