"""FastStream and redis-py workers as services, under a crash and a partition."""

from pathlib import Path

import pytest
import tomli_w

import sim
from sim.journal.events import Delivered, FaultInjected

PROGRAMS = Path(__file__).with_name("programs")
SYSTEMS = {
    "faststream-nats": ("nats", "faststream_client.py", "faststream_worker.py"),
    "faststream-redis": ("redis", "faststream_client.py", "faststream_worker.py"),
    "redis-blocking": ("redis", "redis_client.py", "redis_worker.py"),
    "redis-asyncio": ("redis", "redis_client.py", "redis_async_worker.py"),
}
FAULTS = {
    "crash": {"agent": "worker-1", "at": "1.5s"},
    "partition": {"agent": "worker-1", "at": "1.5s", "duration": "60s"},
}


@pytest.mark.parametrize("kind", [None, *FAULTS])
@pytest.mark.parametrize("system", SYSTEMS)
def test_workers_finish_every_job(system, kind, tmp_path):
    server, client, worker = SYSTEMS[system]
    env = {"BROKER_URL": f"{server}://broker"}
    services = {
        "main": {"command": ["python", str(PROGRAMS / client)], "env": env},
        "worker": {"command": ["python", str(PROGRAMS / worker)], "env": env, "replicas": 2},
        "broker": {"builtin": server},
    }
    path = tmp_path / "scenario.toml"
    path.write_text(tomli_w.dumps({"services": services, "faults": {kind: FAULTS[kind]} if kind else {}}))
    result = sim.simulate(path)
    assert result.services["main"].stdout == "[1, 4, 9, 16, 25, 36]\n"
    assert [event.kind for event in result.events if type(event) is FaultInjected] == ([kind] if kind else [])
    deliveries = [event for event in result.events if type(event) is Delivered and event.actor != "main"]
    assert any(event.attempt > 1 for event in deliveries) == bool(kind)
    assert {event.actor for event in deliveries} == {"worker-1", "worker-2"}
    assert sim.simulate(path).digest == result.digest
