import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from sweep_helpers import get_file_size, read_files, read_rows, wait_until, write_scenario

import sim
from sim.experiments.sweep import driver

dask = pytest.importorskip("dask")
inproc = pytest.importorskip("distributed.comm.inproc")

BODY = """
from tools.sizes import size
import helper
run.metric("length", size(await run.ask("writer", helper.TOPIC, str)))
run.note("order", names=list(set("abcdefgh")))
assert run.seed != 3, __file__"""


class Cluster:
    def __init__(self, directory, stack):
        self.directory, self._stack, self.processes = directory, stack, []
        self.address = self.start().stdout.readline().strip()

    def start(self, *arguments):
        """Start a node with a separate directory and a different hash seed."""
        directory = self.directory / str(len(self.processes))
        directory.mkdir()
        process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("loopback_dask.py"), *arguments],
            cwd=directory,
            env=os.environ | {"TMPDIR": str(directory), "PYTHONHASHSEED": "6640"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self.processes.append(process)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    inproc.global_manager._ip = "127.0.0.1"
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        for worker in [cluster.start(cluster.address) for _ in range(2)]:
            assert worker.stdout.readline().startswith("tcp://127.0.0.1:")
        yield cluster


def test_cluster_receives_code_and_cassette_and_matches_local_output(cluster, tmp_path, monkeypatch):
    project = tmp_path / "project"
    scenario = write_scenario(project, BODY, "roles.writer = {}")
    (project / "tools").mkdir()
    (project / "tools/sizes.py").write_text("size = len")
    (project / "helper.py").write_text('TOPIC = "bikes"')
    sim.sweep(scenario, seeds="1-12", record=project / "c.jsonl", out=tmp_path / "here", jobs=1)

    # The project is moved after it is bundled, so a worker that read it directly would fail.
    def hide_project(*arguments, real=driver._verify_stored_rows):
        project.rename(tmp_path / "hidden")
        real(*arguments)

    monkeypatch.setattr(driver, "_verify_stored_rows", hide_project)
    sim.sweep(
        scenario, seeds="1-12", cassette=project / "c.jsonl", out=tmp_path / "there", cluster=cluster.address
    )
    assert read_files(tmp_path / "there") == read_files(tmp_path / "here")
    assert [row["status"] for row in read_rows(tmp_path / "there")].count("done") == 11
    wait_until(lambda: not list(cluster.directory.glob("*/topology-sim-*")))


def test_cluster_tolerates_worker_crash(cluster, tmp_path, cli, monkeypatch):
    def kill_worker(directory, line, real=driver.OutputDirectory.append_row):
        real(directory, line)
        if directory.row_count == 20:
            cluster.processes[-1].kill()

    sim.sweep("event_bus", seeds="1-60", out=tmp_path / "here")
    monkeypatch.setattr(driver.OutputDirectory, "append_row", kill_worker)
    assert (
        cli("sweep", "event_bus", "--seeds", "1-60", "--cluster", cluster.address, "--out", "there").code == 0
    )
    assert read_files("there") == read_files("here") and cluster.processes[-1].wait(5) == -9


def test_cluster_rejects_recording(cli):
    result = cli("sweep", "event_bus", "--cluster", "127.0.0.1:1", "--record", "c.jsonl", "--out", "out")
    assert result.code == 2 and "only replays" in result.err and not get_file_size("c.jsonl")


def test_cluster_reports_unreachable_scheduler(cli):
    with socket.socket() as unused_socket, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        unused_socket.bind(("127.0.0.1", 0))
        result = cli(
            "sweep", "event_bus", "--cluster", f"127.0.0.1:{unused_socket.getsockname()[1]}", "--out", "out"
        )
    assert result.code == 3 and "cannot connect to a Dask scheduler" in result.err


@pytest.mark.parametrize("address", ["127.0.0.1", "http://127.0.0.1:1", "tcp://127.0.0.1:abc"])
def test_cluster_rejects_invalid_address(command, address):
    result = command("sweep", "event_bus", "--seeds", 1, "--out", "out", "--cluster", address)
    assert result.code == 2
    assert "tcp://HOST:PORT" in result.err


def test_hunt_on_cluster_matches_one_job(cluster, tmp_path):
    body = """await run.ask("writer", "bikes", str)
run.check("has_one_attempt", len(run.events) < 4)"""
    scenario = write_scenario(tmp_path, body, "roles.writer = {}")
    local, remote = (
        sim.hunt(scenario, runs=12, kinds="overloaded", **options)
        for options in ({}, {"cluster": cluster.address})
    )
    assert (local.runs, local.coverage, local.strikes) == (remote.runs, remote.coverage, remote.strikes)
    assert [each.to_json() for each in local.failures] == [each.to_json() for each in remote.failures] != []
