"""Delivery semantics outside the conformance suite: at-most-once, prefetch, and late answers."""

import asyncio

import msgspec
import pytest
from bus_harness import run_jobs, run_script

from sim.bus.settings import BusSettings
from sim.codec import from_plain
from sim.errors import RunFailed
from sim.journal.events import Problem, Returned, Settled


@pytest.mark.parametrize(
    ("answer", "state"), [("ack", "acked"), ("decline", "declined"), ("nak", "exhausted"), (None, "lost")]
)
def test_at_most_once_never_redelivers(answer, state):
    harness = run_jobs(answer=answer, delivery="at_most_once")
    assert (len(harness.deliveries[0]), harness.list_states()) == (1, [state])


def test_at_most_once_has_no_lease_during_processing():
    assert run_jobs(work_s=500, delivery="at_most_once").list_states() == ["acked"]


def test_next_does_not_ack_previous_delivery():
    harness = run_jobs(jobs=2, answer=None, max_deliveries=2)
    assert (harness.list_delivery_times(), harness.list_states()) == (
        [0, 30, 60, 90],
        ["exhausted", "exhausted"],
    )


@pytest.mark.parametrize(("mode", "idle_time_s"), [("at_least_once", 15), ("at_most_once", 5)])
def test_delivery_accepts_answer_from_other_task(mode, idle_time_s):
    async def run_steps(harness):
        async def handle(delivery):
            await asyncio.sleep(5)
            delivery.ack()

        async def consume():
            async with asyncio.TaskGroup() as handlers:
                async for delivery in harness.bus.subscribe("job"):
                    handlers.create_task(handle(delivery))

        harness.spawn("w", consume)
        for n in range(6):
            harness.bus.publish("job", n)

    harness = run_script(run_steps, delivery=mode, prefetch=2)
    assert (harness.list_states(), harness.idle_time_s) == (["acked"] * 6, idle_time_s)


def test_subscription_supports_concurrent_readers():
    async def run_steps(harness):
        async def consume(subscription):
            async for delivery in subscription:
                await asyncio.sleep(5)
                delivery.ack()

        shared = harness.bus.subscribe("job")
        harness.tasks += [asyncio.create_task(consume(shared)) for _ in range(3)]
        for n in range(6):
            harness.bus.publish("job", n)

    harness = run_script(run_steps, prefetch=3)
    assert (harness.list_states(), harness.idle_time_s) == (["acked"] * 6, 10)


def test_lease_starts_at_prefetch():
    harness = run_jobs(jobs=4, work_s=12, prefetch=3)
    assert [(event.message, event.time_ns / 1e9) for event in harness.get_events(Returned)] == [(4, 42)]


def test_cancelled_next_loses_no_message():
    async def run_steps(harness):
        subscription = harness.bus.subscribe("job")
        harness.bus.publish("job", 1)
        for timeout_s in (0.5, 0.5, 0.5):
            try:
                async with asyncio.timeout(timeout_s):
                    (await subscription.next()).ack()
            except TimeoutError:
                continue

    harness = run_script(run_steps, transit=[1, 1])
    assert (harness.list_states(), len(harness.list_delivery_times())) == (["acked"], 1)


@pytest.mark.parametrize(
    ("late_answers", "state", "times"), [("count", "acked", 1), ("ignore", "exhausted", 5)]
)
def test_ignored_late_ack_causes_redelivery(late_answers, state, times):
    harness = run_jobs(work_s=40, late_answers=late_answers)
    assert (harness.list_states(), len(harness.deliveries[0])) == ([state], times)


def test_ack_of_settled_message_is_journalled_as_late():
    harness = run_jobs(workers=2, work_s=40)
    assert [(problem.kind, problem.actor) for problem in harness.get_events(Problem)] == [
        ("late_answer", "w1")
    ]
    assert harness.idle_time_s == 70


def test_nak_loop_yields_to_other_tasks():
    async def run_steps(harness):
        async def refuse():
            async for delivery in harness.bus.subscribe("job"):
                assert delivery.attempt < 1000
                delivery.nak()

        harness.spawn("w", refuse)
        harness.bus.publish("job", 1)
        while len(harness.get_events(Returned)) < 10:
            await asyncio.sleep(0)
        harness.bus.close()

    assert run_script(run_steps, max_deliveries="unlimited").list_states() == ["pending"]


@pytest.mark.parametrize("answer", ["nak", None])
def test_unbounded_redelivery_aborts_run(answer):
    with pytest.raises(RunFailed, match="'main-1' was delivered to g 50,000 times"):
        run_jobs(answer=answer, max_deliveries="unlimited")


def test_delivery_ignores_answers_after_first():
    async def run_steps(harness):
        subscription = harness.bus.subscribe("job")
        harness.bus.publish("job", 1)
        delivery = await subscription.next()
        delivery.decline("no")
        delivery.ack()
        delivery.nak()
        delivery.extend()

    end = run_script(run_steps).events[-1]
    assert (type(end), end.state, end.note) == (Settled, "declined", "no")


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [({"transit": [2, 1]}, "swap"), ({"lease": 0}, "longer"), ({"backoff": [1, 0]}, "longer")],
)
def test_bus_settings_reject_invalid_values(table, expected_message):
    with pytest.raises(msgspec.ValidationError, match=expected_message):
        from_plain(table, BusSettings)
