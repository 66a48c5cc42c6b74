"""Journal invariants under random settings, faults and consumer behaviour."""

import asyncio
from collections import Counter
from itertools import cycle

from bus_harness import run_script
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.bus import DEAD_LETTER
from sim.journal import compute_digest
from sim.journal.events import AgentCrashed, Delivered, FaultInjected, Noted, Published, Returned, Settled

one_of = st.sampled_from
GROUPS = {"a": ("job.a",), "b": ("job.b",), "all": ("job.*", DEAD_LETTER)}

bus_settings = st.fixed_dictionaries(
    {
        "delivery": one_of(["at_least_once", "at_least_once", "at_most_once"]),
        "transit": one_of([[0, 0], [1, 1], [0, 20]]),
        "lease": one_of([2, 30]),
        "backoff": one_of([[], [1, 8]]),
        "max_deliveries": one_of([1, 2, 4]),
        "prefetch": one_of([1, 3]),
        "max_pending": one_of(["unlimited", 1, 2]),
        "late_answers": one_of(["count", "ignore"]),
        "on_disconnect": one_of(["requeue", "wait"]),
        "validate": st.booleans(),
        "dedup_window": one_of([0, 5]),
        "dedup_at_receiver": st.booleans(),
        "park": st.booleans(),
    }
)
selectors = one_of([{}, {"count": 3}, {"rate": 0.4}, {"target": "job.a"}, {"slot": 0}])
kinds = one_of(
    [
        {"kind": "malformed"},
        {"kind": "misrouted"},
        {"kind": "duplicate"},
        {"kind": "duplicate", "by": "broker", "after": 7},
        {"kind": "drop"},
        {"kind": "drop", "what": "ack"},
        {"kind": "delay", "by": 9},
        {"kind": "crash"},
        {"kind": "crash", "when": "after_work", "times": 2},
        {"kind": "crash", "restart": False},
        {"kind": "orphaned", "target": "job.b"},
    ]
)
behaviours = st.lists(
    st.tuples(one_of([0, 2, 5]), one_of(["ack", "ack", "nak", "later", "decline", "extend", "forget"])),
    min_size=1,
    max_size=5,
)
cases = st.fixed_dictionaries(
    {
        "bus": bus_settings,
        "faults": st.lists(st.builds(lambda selector, kind: selector | kind, selectors, kinds), max_size=5),
        "behaviours": behaviours,
        "messages": st.lists(st.tuples(one_of(["job.a", "job.b", "stray"]), one_of([None, "x"])), min_size=1),
        "close_after_s": one_of([None, None, None, 0, 3]),
        "schedule": one_of(["fifo", "random"]),
        "seed": st.integers(0, 99),
    }
)


def run_case(case):
    async def run_steps(harness):
        async def consume(group):
            harness.journal.add(Noted("started"))
            behaviour = cycle(case["behaviours"])
            async for delivery in harness.bus.subscribe(*GROUPS[group], group=group):
                work_s, answer = next(behaviour)
                try:
                    await asyncio.sleep(work_s)
                finally:
                    if answer == "later":
                        delivery.nak(delay=4)
                    elif answer != "forget":
                        getattr(delivery, answer)()

        harness.bus.declare("job.*", dict[str, int] | None)
        for name in ("a.1", "a.2", "b.1", "all.1"):
            harness.spawn(name, lambda name=name: consume(name.partition(".")[0]))
        for n, (subject, id) in enumerate(case["messages"]):
            harness.bus.publish(subject, {"n": n if n % 5 != 4 else "invalid"}, id=id)
        if case["close_after_s"] is not None:
            await asyncio.sleep(case["close_after_s"])
            harness.bus.close()

    faults = {f"f{n}": fault for n, fault in enumerate(case["faults"])}
    candidate_settings = {"count": len(case["messages"])}
    return run_script(
        run_steps,
        faults=faults,
        candidates=candidate_settings,
        seed=case["seed"],
        schedule=case["schedule"],
        **case["bus"],
    )


def check_settled_once_per_group(harness, case):
    settle_counts = Counter((end.message, end.group) for end in harness.get_events(Settled))
    assert set(settle_counts.values()) == {1}
    assert sorted(event.message for event in harness.get_events(Published)) == sorted(
        {number for number, _ in settle_counts}
    )
    for event in harness.get_events(Published):
        groups = {group for number, group in settle_counts if number == event.message}
        assert groups in ({None}, set(harness.bus.readers(event.subject)))


def check_no_concurrent_or_late_delivery(harness, case):
    in_flight, ended = set(), set()
    for event in harness.get_events(Delivered | Returned | Settled):
        key = (event.message, event.group)
        assert key not in ended
        if isinstance(event, Delivered):
            assert key not in in_flight
            in_flight.add(key)
        else:
            in_flight.discard(key)
            ended |= {key} if isinstance(event, Settled) else set()


def check_limits(harness, case):
    bus, pending = case["bus"], {group: set() for group in (*GROUPS, None)}
    for event in harness.get_events(Delivered | Settled):
        if isinstance(event, Settled):
            pending[event.group].discard(event.message)
            continue
        pending[event.group].add(event.message)
        assert event.attempt <= (bus["max_deliveries"] if bus["delivery"] == "at_least_once" else 1)
        assert bus["max_pending"] == "unlimited" or len(pending[event.group]) <= bus["max_pending"]


def check_crashed_agents_are_fenced(harness, case):
    crashed = set()
    for event in harness.events:
        if isinstance(event, Noted):
            crashed.discard(event.actor)
        assert event.actor not in crashed
        if isinstance(event, AgentCrashed):
            crashed.add(event.agent)


def check_event_order(harness, case):
    times = [event.time_ns for event in harness.events]
    assert times == sorted(times)
    assert all(event.cause is None or event.cause < index for index, event in enumerate(harness.events))


def check_idle_bus_has_no_pending_message(harness, case):
    if case["close_after_s"] is None and all(fault.get("restart", True) for fault in case["faults"]):
        assert "pending" not in harness.list_states()


def check_parked_matches_journal(harness, case):
    journalled = [(end.message, end.state, end.group) for end in harness.get_events(Settled) if end.parked]
    assert [(entry.message.number, entry.state, entry.group) for entry in harness.bus.parked] == journalled


def check_faults_have_effects(harness, case):
    causes = {event.cause for event in harness.events}
    late = {end.message for end in harness.get_events(Settled) if end.state != "pending"}
    for index, event in enumerate(harness.events):
        if isinstance(event, FaultInjected):
            # A late answer to an earlier delivery may settle a message before a drop has cost it anything.
            assert index in causes or (event.kind == "drop" and event.message in late)


def check_determinism(harness, case):
    assert compute_digest(run_case(case).events) == compute_digest(harness.events)


INVARIANTS = [
    check_settled_once_per_group,
    check_no_concurrent_or_late_delivery,
    check_limits,
    check_crashed_agents_are_fenced,
    check_event_order,
    check_idle_bus_has_no_pending_message,
    check_parked_matches_journal,
    check_faults_have_effects,
    check_determinism,
]


def test_invariants_hold_in_every_end_state():
    reached = set()

    @settings(max_examples=400)
    @given(cases)
    def check_invariants(case):
        harness = run_case(case)
        for invariant in INVARIANTS:
            invariant(harness, case)
        reached.update(
            harness.list_states(),
            dict(harness.list_faults()),
            (event.why for event in harness.get_events(Returned)),
        )

    check_invariants()
    assert reached == {
        *(
            "acked",
            "declined",
            "exhausted",
            "unroutable",
            "invalid",
            "duplicate",
            "dropped",
            "lost",
            "pending",
        ),
        *("malformed", "misrouted", "drop", "delay", "crash", "orphaned"),
        *("nak", "lease_expired", "disconnected"),
    }
