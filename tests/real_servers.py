"""Starts a real server on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest


@contextmanager
def start_real_server(name, directory):
    """Yield the URL of a new `name`-server that stores its files in `directory`."""
    program = shutil.which(f"{name}-server") or shutil.which(f"{name}-server", path="/usr/sbin")
    if program is None:
        pytest.skip(f"{name}-server is not installed (on Debian: apt-get install {name}-server)")
    log = directory / "log"
    if name == "nats":
        options = ["--jetstream", "--addr", "127.0.0.1", "--port", "-1", "--log", log]
        options += ["--store_dir", directory, "--ports_file_dir", directory]
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--dir",
            directory,
            "--logfile",
            log,
        ]

    def find_url():
        if name == "redis":
            return log.exists() and "Ready to accept" in log.read_text() and f"redis://127.0.0.1:{port}"
        ports = "".join(path.read_text() for path in directory.glob("*.ports"))
        return ports and json.loads(ports)["nats"][0]

    with subprocess.Popen([program, *options]) as server:
        try:
            deadline = time.monotonic() + 60
            while not (url := find_url()):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{name}-server did not start: see {log}")
                time.sleep(0.01)
            yield url
        finally:
            server.kill()
