import asyncio
from dataclasses import dataclass

import msgspec
import pydantic
import pytest
from bus_harness import run_jobs, run_script
from hypothesis import given
from hypothesis import strategies as st

from sim.bus.subjects import SubjectIndex
from sim.journal.events import Assigned, Published


def matches(pattern, subject):
    if not pattern or not subject:
        return pattern == subject
    return pattern[0] == ">" or (pattern[0] in ("*", subject[0]) and matches(pattern[1:], subject[1:]))


tokens = st.lists(st.sampled_from("ab"), min_size=1, max_size=4)
patterns = st.builds(
    lambda head, last: [*head, last], st.lists(st.sampled_from("ab*"), max_size=3), st.sampled_from("ab*>")
)


@given(st.lists(patterns), tokens)
def test_subject_index_matches_reference_implementation(patterns, subject):
    index = SubjectIndex()
    for number, pattern in enumerate(patterns):
        index.add(".".join(pattern), number)
    expected = [number for number, pattern in enumerate(patterns) if matches(pattern, subject)]
    assert sorted(index.match(".".join(subject))) == expected


@pytest.mark.parametrize(
    ("subject", "expected_message"),
    [("a.*", "name one subject"), ("a..b", "empty token"), ("a.>.b", "only end")],
)
def test_publish_rejects_invalid_subject(subject, expected_message):
    async def run_steps(harness):
        with pytest.raises(ValueError, match=expected_message):
            harness.bus.publish(subject, 1)

    assert run_script(run_steps).events == []


def test_overlapping_patterns_deliver_once_per_group():
    async def run_steps(harness):
        harness.start_worker("billing", "order.new", "order.*")
        harness.start_worker("audit", ">")
        harness.start_worker("other", "refund.*")
        harness.bus.publish("order.new", 1)

    assert run_script(run_steps).list_settlements() == [(1, "billing", "acked"), (1, "audit", "acked")]


def test_group_members_share_messages():
    harness = run_jobs(jobs=6, workers=3, work_s=1)
    assert [[delivery.body["n"] for delivery in deliveries] for deliveries in harness.deliveries] == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_new_subscriber_receives_only_later_messages():
    async def run_steps(harness):
        harness.start_worker("early", "job.*")
        harness.bus.publish("job.a", 1)
        await harness.bus.quiet()
        harness.start_worker("late", "job.>")
        harness.bus.publish("job.a", 2)

    assert sorted(run_script(run_steps).list_settlements()) == [
        (1, "early", "acked"),
        (2, "early", "acked"),
        (2, "late", "acked"),
    ]


def test_subscriptions_of_one_agent_are_separate():
    async def run_steps(harness):
        jobs, replies = harness.bus.subscribe("job"), harness.bus.subscribe("reply")
        harness.bus.publish("job", 1)
        harness.bus.publish("reply", 2)
        assert [(await replies.next()).body, (await jobs.next()).body] == [2, 1]
        assert [jobs.group, replies.group] == ["main", "main:reply"]

    run_script(run_steps)


def test_message_without_subscriber_is_unroutable():
    assert run_jobs(workers=0).list_settlements() == [(1, None, "unroutable")]


def test_assign_routes_later_messages():
    async def run_steps(harness):
        harness.start_worker("fleet", "own")
        harness.bus.publish("stray", 1)
        await harness.bus.quiet()
        harness.bus.assign("stray", "fleet")
        harness.bus.publish("stray", 2)

    harness = run_script(run_steps)
    assert harness.list_states() == ["unroutable", "acked"]
    assert [(event.subject, event.group) for event in harness.get_events(Assigned)] == [("stray", "fleet")]
    assert (harness.bus.readers("stray"), harness.bus.subjects_of("fleet")) == (("fleet",), ("own", "stray"))


def test_transit_is_bounded_and_reorders():
    harness = run_jobs(jobs=20, transit=[1, 2])
    order = [delivery.body["n"] for delivery in harness.deliveries[0]]
    assert all(1 <= time <= 2 for time in harness.list_delivery_times())
    assert order != sorted(order) == list(range(20))


def test_transit_is_independent_of_other_senders():
    def get_arrival_times(others):
        async def run_steps(harness):
            async def publish_noise():
                for n in range(others):
                    harness.bus.publish("noise", n)

            harness.start_worker("w", "job")
            harness.spawn("chatter", publish_noise)
            await asyncio.sleep(0)
            harness.bus.publish("job", 1)

        return run_script(run_steps, transit=[1, 2]).list_delivery_times()

    assert get_arrival_times(0) == get_arrival_times(5)


def test_body_is_copied_for_each_receiver():
    async def run_steps(harness):
        first, second = harness.bus.subscribe("job", group="a"), harness.bus.subscribe("job", group="b")
        body = {"items": [1]}
        harness.bus.publish("job", body)
        body["items"].append("sender")
        (await first.next()).body["items"].append("receiver")
        assert (await second.next()).body == {"items": [1]}

    assert run_script(run_steps).get_events(Published)[0].body == {"items": [1]}


class AsStruct(msgspec.Struct):
    n: int


@dataclass
class AsDataclass:
    n: int


class AsModel(pydantic.BaseModel):
    n: int


@pytest.mark.parametrize("kind", [AsStruct, AsDataclass, AsModel])
def test_read_returns_typed_body_or_names_invalid_field(kind):
    async def run_steps(harness):
        harness.deliveries = harness.start_worker("w", "job")
        harness.bus.publish("job", kind(n=1))
        harness.bus.publish("job", {"n": "many"})

    good, bad = run_script(run_steps).deliveries
    assert good.read(kind) == kind(n=1)
    with pytest.raises(msgspec.ValidationError, match=r"at `\$\.n`$"):
        bad.read(kind)
