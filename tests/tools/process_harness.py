"""Records a topology, and replays it where no real process can start."""

import json
import subprocess
import sys
from unittest.mock import patch

import sim
from sim.exchange.registry import get_current_gateway
from sim.journal.events import FaultInjected


def forbid_real_processes():
    return patch(
        "sim.tools.process.real_process.RealProcess.start", side_effect=AssertionError("real process")
    )


def record_and_replay(function, cassette, before_replay=lambda: None):
    """Return the result of the topology `function`, after checking that a replay repeats it."""
    values = []

    async def main(run):
        values.append(await function(run))

    recorded = sim.simulate(main, record=cassette)
    recorded_value = values[-1]
    before_replay()
    with forbid_real_processes():
        replayed = sim.simulate(main, cassette=cassette)
    assert replayed.digest == recorded.digest
    assert values[-1] == recorded_value
    return recorded_value


def mark_fault():
    """Journal a fault, which puts the run under the rules for calls after a fault."""
    get_current_gateway().journal.add_as(FaultInjected("test", "crash", "main"), "faults", None, ())


def run_sim(directory, *arguments):
    result = subprocess.run(
        [sys.executable, "-m", "sim", *arguments], cwd=directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr + result.stdout
    return json.loads(result.stdout)["runs"][0]
