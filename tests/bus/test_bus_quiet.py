import asyncio

import pytest
from bus_harness import run_jobs, run_script

from sim.bus import DEAD_LETTER

MODES = ["at_least_once", "at_most_once"]


def test_quiet_waits_for_transit_and_processing():
    assert run_jobs(jobs=2, work_s=3, transit=[1, 1]).idle_time_s == 7


def test_quiet_waits_for_publish_after_ack():
    async def run_steps(harness):
        async def count_down():
            async for delivery in harness.bus.subscribe("n"):
                delivery.ack()
                if delivery.body:
                    harness.bus.publish("n", delivery.body - 1)

        harness.spawn("w", count_down)
        harness.bus.publish("n", 3)

    assert run_script(run_steps, transit=[1, 1]).idle_time_s == 4


def test_quiet_waits_for_consumer_sleeping_between_messages():
    async def run_steps(harness):
        async def consume_slowly():
            async for delivery in harness.bus.subscribe("job"):
                delivery.ack()
                await asyncio.sleep(10)

        harness.spawn("w", consume_slowly)
        harness.bus.publish("job", 1)
        harness.bus.publish("job", 2)

    assert run_script(run_steps).idle_time_s == 10


def test_quiet_waits_for_nak_delay_until_late_ack():
    async def run_steps(harness):
        subscription = harness.bus.subscribe("job")
        harness.bus.publish("job", 1)
        first, second = await subscription.next(), await subscription.next()
        second.nak(delay="1h")
        harness.loop.call_later(5, first.ack)

    assert run_script(run_steps).idle_time_s == 35


def test_quiet_waits_for_restart():
    harness = run_jobs(faults={"crash": {"kind": "crash", "restart_after": 90}})
    assert (harness.idle_time_s, harness.list_states()) == (90, ["acked"])


def test_quiet_ignores_agent_without_restart():
    harness = run_jobs(jobs=2, faults={"crash": {"kind": "crash", "restart": False}})
    assert (harness.idle_time_s, harness.list_states()) == (0, ["pending", "pending"])


@pytest.mark.parametrize(("mode", "first"), [("at_least_once", "pending"), ("at_most_once", "lost")])
def test_quiet_ignores_finished_agent(mode, first):
    async def run_steps(harness):
        harness.spawn("w", lambda: take_one(harness))
        harness.bus.publish("job", 1)
        harness.bus.publish("job", 2)

    async def take_one(harness):
        await harness.bus.subscribe("job").next()

    assert run_script(run_steps, delivery=mode).list_states() == [first, "pending"]


@pytest.mark.parametrize("mode", MODES)
def test_quiet_ignores_subscription_of_caller(mode):
    async def run_steps(harness):
        dead_letters = harness.bus.subscribe(DEAD_LETTER)
        harness.bus.publish("nowhere", 1)
        harness.bus.publish("nowhere", 2)
        await harness.bus.quiet()
        harness.first = await dead_letters.next()

    assert run_script(run_steps, park=True, delivery=mode).first.body["body"] == 1


def test_close_settles_remaining_messages_and_ignores_later_calls():
    async def run_steps(harness):
        harness.start_worker("w", "job", work_s=5)
        harness.bus.publish("job", "unacknowledged")
        harness.bus.publish("job", "queued")
        await asyncio.sleep(2)
        harness.bus.publish("job", "in transit")
        harness.bus.close()
        harness.event_count_at_close = len(harness.events)
        harness.bus.publish("job", "too late")
        await asyncio.sleep(100)

    harness = run_script(run_steps, transit=[1, 1])
    assert harness.list_settlements() == [(3, None, "pending"), (1, "w", "pending"), (2, "w", "pending")]
    assert len(harness.events) == harness.event_count_at_close


def test_quiet_returns_after_last_message_is_dropped():
    faults = {
        "crash": {"kind": "crash", "agent": "w0", "count": 1},
        "drop": {"kind": "drop", "agent": "main", "skip": 1},
    }
    harness = run_jobs(jobs=2, delivery="at_most_once", faults=faults)
    assert (harness.list_states(), harness.idle_time_s) == (["lost", "dropped"], 2)
