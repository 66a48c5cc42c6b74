"""A FastStream application on each built-in server."""

import asyncio

import pytest
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.redis import RedisBroker, StreamSub
from server_harness import run_harness

from sim.journal.events import Published

TRANSPORTS = {
    "nats-core": (NatsBroker, {"subject": "jobs", "queue": "q"}, {"subject": "jobs"}),
    "nats-push": (
        NatsBroker,
        {"subject": "jobs", "stream": JStream("S")},
        {"subject": "jobs", "stream": "S"},
    ),
    "nats-pull": (
        NatsBroker,
        {"subject": "jobs", "stream": JStream("S"), "durable": "d", "pull_sub": PullSub()},
        {"subject": "jobs", "stream": "S"},
    ),
    "redis-channel": (RedisBroker, {"channel": "jobs"}, {"channel": "jobs"}),
    "redis-list": (RedisBroker, {"list": "jobs"}, {"list": "jobs"}),
    "redis-stream": (RedisBroker, {"stream": StreamSub("jobs", group="g", consumer="c")}, {"stream": "jobs"}),
}


@pytest.mark.parametrize("name", TRANSPORTS)
def test_application_processes_messages_under_fault(name):
    broker_class, source, destination = TRANSPORTS[name]

    async def run_application(harness):
        broker, results = broker_class(await harness.listen(), logger=None), []

        @broker.subscriber(**source)
        @broker.publisher("results")
        async def double(n: int, unit: str = "missing"):
            return {"n": 2 * n, "unit": unit}

        @broker.subscriber("results")
        async def collect(n: int, unit: str):
            results.append((n, unit))

        await broker.start()
        for number in (1, 2):
            await broker.publish({"n": number, "unit": "kg"}, correlation_id=f"job-{number}", **destination)
            await asyncio.sleep(2)
        await broker.stop()
        return results

    faults = {"f": {"kind": "malformed", "target": "job-2", "count": 1, "keep": ["n"]}}
    harness = run_harness(name.partition("-")[0], run_application, faults)
    assert harness.returned == [(2, "kg"), (4, "missing")]
    assert [(event.subjects, event.body) for event in harness.get_events(Published)][:2] == [
        (("job-1",), {"n": 1, "unit": "kg"}),
        (("job-1",), {"n": 2, "unit": "kg"}),
    ]
    assert harness.list_states() == ["acked"] * 4
