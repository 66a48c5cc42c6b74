import os
import signal
import subprocess
import sys

import pytest
from sweep_helpers import write_scenario

from sim.errors import BadInput
from sim.workers.pool import open_local_pool
from sim.workers.processes import WorkerCrash

# Blocks in native code, where no Python signal handler runs, with no further pipe I/O.
BODY = 'print("started", flush=True)\nsum(range(10**11))'


def compute_squares(offset, indexes):
    if 13 in indexes:
        os._exit(7)
    if -1 in indexes:
        raise BadInput("negative index")
    return [offset + index**2 for index in indexes]


def test_pool_maps_task_in_order_and_isolates_crash():
    with open_local_pool(int, 2) as pool:
        results = list(pool.map(compute_squares, range(50)))
        with pytest.raises(BadInput, match="negative index"):
            list(pool.map(compute_squares, [-1]))
    assert results == [
        (index, WorkerCrash("exit code 7") if index == 13 else index**2) for index in range(50)
    ]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_busy_worker_exits_with_python_parent(tmp_path, signal_number):
    write_scenario(tmp_path, BODY)
    command = [sys.executable, "-c", "import sim; sim.sweep('team.toml', seeds=1, jobs=1, out='out')"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "started\n"
        process.send_signal(signal_number)
        process.communicate(timeout=30)  # waits for the worker, which shares the pipe
    assert process.returncode == -signal_number
