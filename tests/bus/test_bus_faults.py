import asyncio

import pytest
from bus_harness import run_jobs, run_script

from sim.journal.context import current_actor
from sim.journal.events import AgentCrashed, Published, Settled


def make_fault(kind, **fields):
    return {kind: {"kind": kind, **fields}}


def run_teams(faults, seed=0, candidates=None):
    """The consumers start only after the messages are published, in the same instant."""

    async def run_steps(harness):
        for team in "abcdef":
            harness.start_worker(team, f"risk.{team}", f"risk.{team}2")
        harness.start_worker("audit", "risk.*")
        for team in "abc":
            harness.bus.publish(f"risk.{team}", {"service": team})

    return run_script(run_steps, faults=faults, seed=seed, candidates=candidates)


def find_published(harness, number):
    return next(event for event in harness.get_events(Published) if event.message == number)


def test_malformed_retains_only_kept_fields():
    harness = run_jobs(faults=make_fault("malformed", keep=["n"]))
    assert harness.deliveries[0][0].body == {"n": 0}
    assert harness.list_causes(harness.events[-1]) == ["FaultInjected", "Published", "Delivered", "Settled"]


@pytest.mark.parametrize(
    ("faults", "settings"),
    [
        (make_fault("malformed", keep=["n", "what"]), {}),
        (make_fault("misrouted"), {}),
        (make_fault("misrouted", to="job"), {}),
        (make_fault("drop", what="ack"), {"delivery": "at_most_once"}),
        (make_fault("crash", when="during_call"), {}),
        (make_fault("orphaned", target="job", start=10), {}),
        (make_fault("orphaned", target="job"), {"workers": 0}),
    ],
)
def test_no_op_fault_is_not_journalled(faults, settings):
    assert run_jobs(faults=faults, **settings).list_faults() == []


def test_misroute_picks_other_group_and_skips_excepted_subjects():
    candidate_settings = {"count": 3, "except_subjects": ["risk.f*"]}
    faults = make_fault("misrouted", target="risk.a", field="service")
    misrouted = [find_published(run_teams(faults, seed, candidate_settings), 1) for seed in range(80)]
    assert {event.subject[5] for event in misrouted} == set("bcde")
    assert all(event.subject == f"risk.{event.body['service']}" for event in misrouted)


def test_misroute_is_independent_of_other_faults():
    misroute = make_fault("misrouted", target="risk.c")
    others = make_fault("duplicate") | make_fault("orphaned", target="risk.f")
    for seed in range(20):
        baseline = find_published(run_teams(misroute, seed), 3).subject
        assert (
            baseline == "risk.f" or find_published(run_teams(others | misroute, seed), 3).subject == baseline
        )


@pytest.mark.parametrize(
    ("by", "settings", "second"),
    [
        ("producer", {}, "acked"),
        ("producer", {"dedup_window": 60}, "duplicate"),
        ("producer", {"dedup_window": 5}, "acked"),
        ("broker", {"dedup_window": 60}, "acked"),
        ("broker", {"dedup_at_receiver": True}, "duplicate"),
    ],
)
def test_duplicate_is_rejected_by_matching_dedup_mode(by, settings, second):
    harness = run_jobs(faults=make_fault("duplicate", by=by, after=10), **settings)
    assert (harness.list_states(), harness.list_faults()) == (["acked", second], [("duplicate", 2)])


def test_drop_loses_message_at_most_once():
    harness = run_jobs(faults=make_fault("drop"), delivery="at_most_once")
    assert (harness.deliveries, harness.list_causes(harness.events[-1])) == (
        [[]],
        ["Published", "FaultInjected", "Settled"],
    )
    assert harness.list_states() == ["dropped"]


def test_drop_costs_lease_and_attempt_at_least_once():
    harness = run_jobs(faults=make_fault("drop"))
    assert (harness.list_delivery_times(), harness.deliveries[0][0].attempt, harness.list_states()) == (
        [30],
        2,
        ["acked"],
    )


@pytest.mark.parametrize(("dedup_at_receiver", "times"), [(False, 2), (True, 1)])
def test_dropped_ack_repeats_work_without_receiver_dedup(dedup_at_receiver, times):
    harness = run_jobs(faults=make_fault("drop", what="ack"), dedup_at_receiver=dedup_at_receiver)
    assert (len(harness.deliveries[0]), harness.list_states()) == (times, ["acked"])
    assert "FaultInjected" in harness.list_causes(harness.events[-1])


def test_drop_affects_one_group():
    harness = run_teams(make_fault("drop"))
    assert (harness.list_faults(), sorted(harness.list_delivery_times())) == (
        [("drop", 1)],
        [0, 0, 0, 0, 0, 30],
    )


def test_delay_reorders_messages():
    harness = run_jobs(jobs=2, faults=make_fault("delay", by=45))
    assert ([delivery.body["n"] for delivery in harness.deliveries[0]], harness.list_delivery_times()) == (
        [1, 0],
        [0, 45],
    )


def test_orphaned_subject_is_unroutable_until_assigned():
    async def run_steps(harness):
        harness.start_worker("fleet", "job", "other")
        harness.bus.publish("job", 1)
        harness.bus.publish("job", 2)
        await harness.bus.quiet()
        assert (harness.bus.readers("job"), harness.bus.subjects_of("fleet")) == ((), ("other",))
        harness.bus.assign("job", "fleet")
        harness.bus.publish("job", 3)

    harness = run_script(run_steps, faults=make_fault("orphaned", target="job"))
    assert harness.list_states() == ["unroutable", "unroutable", "acked"]
    assert harness.list_faults() == [("orphaned", 1), ("orphaned", 2)]


@pytest.mark.parametrize(("when", "times"), [("before_work", 1), ("after_work", 2)])
def test_only_crash_after_work_repeats_work(when, times):
    harness = run_jobs(faults=make_fault("crash", when=when))
    assert (len(harness.deliveries[0]), harness.list_states()) == (times, ["acked"])
    assert harness.list_causes(harness.events[-1])[2:] == [
        "FaultInjected",
        "AgentCrashed",
        "Returned",
        "Delivered",
        "Settled",
    ]


def test_crash_loses_only_current_message_at_most_once():
    assert run_jobs(jobs=2, faults=make_fault("crash"), delivery="at_most_once").list_states() == [
        "lost",
        "acked",
    ]


def test_crash_during_call_applies_only_to_its_delivery():
    async def run_steps(harness):
        async def consume():
            async for delivery in harness.bus.subscribe("job"):
                if delivery.body == "calls" and current_actor.get().pending_call_crash:
                    current_actor.get().pending_call_crash()
                    await asyncio.sleep(1)
                delivery.ack()

        harness.spawn("w", consume)
        harness.bus.publish("job", "makes no call", correlation="targeted")
        harness.bus.publish("job", "calls", correlation="other")
        harness.bus.publish("job", "calls", correlation="targeted")

    harness = run_script(run_steps, faults=make_fault("crash", when="during_call", target="targeted"))
    assert (harness.list_faults(), harness.list_states()) == ([("crash", 3)], ["acked"] * 3)


def test_poison_message_crashes_consumers_until_exhausted():
    harness = run_jobs(workers=2, faults=make_fault("crash", times=99), max_deliveries=3)
    assert ([event.agent for event in harness.get_events(AgentCrashed)], harness.list_states()) == (
        ["w0", "w1", "w0"],
        ["exhausted"],
    )


def test_crashed_agent_is_fenced():
    async def run_steps(harness):
        async def consume():
            delivery = await harness.bus.subscribe("job").next()
            try:
                delivery.ack()
            finally:
                delivery.ack()
                harness.bus.publish("after_crash", 1)
                harness.bus.assign("more", "w")
                harness.bus.subscribe("yet_more")

        harness.spawn("w", consume)
        harness.bus.publish("job", 1)

    harness = run_script(run_steps, faults=make_fault("crash", when="after_work", restart=False))
    assert ([end.state for end in harness.get_events(Settled)], harness.bus.subjects_of("w")) == (
        ["pending"],
        ("job",),
    )


def test_subscription_survives_restart():
    async def run_steps(harness):
        subscription = harness.bus.subscribe("job")

        async def consume():
            async for delivery in subscription:
                delivery.ack()

        harness.spawn("w", consume)
        harness.bus.publish("job", 1)

    harness = run_script(run_steps, faults=make_fault("crash"))
    assert (harness.list_delivery_times(), harness.list_states()) == ([0, 2], ["acked"])


def test_faults_in_one_slot_combine():
    faults = make_fault("malformed", slot=0) | make_fault("duplicate", slot=0) | make_fault("crash", slot=0)
    harness = run_jobs(jobs=5, faults=faults, candidates={"count": 5})
    injected = dict(harness.list_faults())
    assert injected["malformed"] == injected["crash"]
    assert find_published(harness, injected["duplicate"]).body == {}
