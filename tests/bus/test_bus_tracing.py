"""Ids, correlation, history and causes."""

import pytest
from bus_harness import run_jobs, run_script

from sim.journal.events import Noted, Published, Settled


def run_relay(**options):
    async def run_steps(harness):
        async def forward():
            async for delivery in harness.bus.subscribe("first"):
                harness.journal.add(Noted("thought"))
                harness.bus.publish("second", delivery.body, **options)
                delivery.ack()

        harness.spawn("relay", forward)
        harness.deliveries = harness.start_worker("end", "second")
        harness.bus.publish("first", 1, correlation="order-7")

    return run_script(run_steps)


def format_history(message):
    return [f"{hop.actor} {hop.action} {hop.place}" for hop in message.history]


def test_consumer_events_are_caused_by_delivery():
    harness = run_relay()
    assert harness.list_causes(harness.get_events(Noted)[0]) == ["Published", "Delivered", "Noted"]
    assert {event.subjects for event in harness.events} == {("order-7",)}


def test_history_spans_one_correlation():
    assert format_history(run_relay().deliveries[0].message) == [
        "main published first",
        "relay delivered relay",
        "relay published second",
        "end delivered end",
    ]


def test_new_correlation_starts_new_history():
    assert format_history(run_relay(correlation="other").deliveries[0].message) == [
        "relay published second",
        "end delivered end",
    ]


@pytest.mark.parametrize("by_number", [False, True])
def test_correction_inherits_correlation_and_history(by_number):
    async def run_steps(harness):
        harness.start_worker("wrong", "a", answer="decline")
        harness.deliveries = harness.start_worker("right", "b")
        harness.bus.publish("a", 1, correlation="order-7")
        await harness.bus.quiet()
        message = harness.bus.parked[0].message
        harness.bus.publish("b", message.body, corrects=message.number if by_number else message)

    message = run_script(run_steps, park=True).deliveries[0].message
    assert (message.correlation, message.corrects, message.id) == ("order-7", 1, "main-2")
    assert format_history(message)[2:] == [
        "wrong declined wrong",
        "main published b",
        "right delivered right",
    ]


def test_default_ids_continue_after_restart():
    async def run_steps(harness):
        async def consume():
            async for delivery in harness.bus.subscribe("job"):
                harness.bus.publish("done", 1)
                delivery.ack()

        harness.spawn("w", consume)
        harness.bus.publish("job", 1)

    harness = run_script(run_steps, faults={"crash": {"kind": "crash", "when": "after_work"}})
    assert [event.id for event in harness.get_events(Published)] == ["main-1", "w-1", "w-2"]


def test_answer_is_caused_by_its_own_delivery():
    async def run_steps(harness):
        subscription = harness.bus.subscribe("job")
        harness.bus.publish("job", 1)
        harness.bus.publish("job", 2)
        for delivery in [await subscription.next(), await subscription.next()]:
            delivery.ack()

    harness = run_script(run_steps, prefetch=2)
    assert [harness.events[end.cause].message for end in harness.get_events(Settled)] == [1, 2]


def test_history_shows_crash_as_disconnect():
    message = run_jobs(faults={"crash": {"kind": "crash"}}).deliveries[0][0].message
    assert [hop.action for hop in message.history] == ["published", "delivered", "disconnected", "delivered"]
