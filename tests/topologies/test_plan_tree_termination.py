"""Every run ends with a verdict for each goal, whatever the faults and whatever the model replies."""

from itertools import cycle

from company_harness import sample_values
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim import events
from sim.topologies.plan_tree.messages import Decision, PeerReply, PeerRequest, Plan, Task, ToolCall

TREES = ["tree", "patch", "model_coordinator", "multi_tool", "parser"]
AGENTS = ["manager", "coordinator", "researcher", "prospector", "pitcher", "writer", "clerk"]
PROVIDER_FAULTS = [
    "rate_limited",
    "overloaded",
    "timeout",
    "stream_cut",
    "truncated",
    "invalid_json",
    "refusal",
]


def build_fault_strategy(kind, **fields):
    selectors = {} if "agent" in fields or kind == "orphaned" else {"agent": sample_values(*AGENTS)}
    return st.fixed_dictionaries(
        {"kind": st.just(kind), "rate": sample_values(0.05, 0.3, 1.0), **fields}, optional=selectors
    )


FAULTS = st.one_of(
    build_fault_strategy("malformed", keep=st.lists(sample_values("id", "to", "job", "answer"), max_size=3)),
    build_fault_strategy("misrouted"),
    build_fault_strategy("misrouted", field=sample_values("to", "id", "job")),
    build_fault_strategy(
        "duplicate", by=sample_values("producer", "broker"), after=sample_values("0s", "30s", "25m")
    ),
    build_fault_strategy("drop", what=sample_values("delivery", "ack")),
    build_fault_strategy("delay", by=sample_values("1s", "6m", "2h")),
    build_fault_strategy(
        "crash", when=sample_values("before_work", "during_call", "after_work"), restart=st.booleans()
    ),
    build_fault_strategy(
        "crash",
        agent=sample_values(*AGENTS, "*"),
        at=sample_values("0s", "15s", "40s"),
        restart=st.booleans(),
    ),
    build_fault_strategy("orphaned", target=sample_values("work.writer", "work.coordinator", "answers.*")),
    build_fault_strategy("outage", until=sample_values("1m", "1h")),
    build_fault_strategy("shared_rate_limit", requests=sample_values(1, 5)),
    sample_values(*PROVIDER_FAULTS).flatmap(build_fault_strategy),
)


def assert_ended(result, goals):
    assert len(result.of(events.Verdict)) == goals and result.of(events.Ended)


@settings(max_examples=100)
@given(
    variant=sample_values("flat", "flat_checked", *TREES),
    faults=st.lists(FAULTS, min_size=1, max_size=4),
    goal=sample_values("*.single", "*.list", "*.explore"),
    delivery=sample_values("at_most_once", "at_least_once"),
    schedule=sample_values("fifo", "random"),
    seed=st.integers(0, 999),
)
def test_run_terminates_under_any_fault_plan(variant, faults, goal, delivery, schedule, seed):
    plan = {f"fault{number}": table for number, table in enumerate(faults)}
    overrides = {"only": goal, "bus.delivery": delivery, "schedule": schedule, "deadline": "8m"}
    assert_ended(sim.simulate("plan_tree", variant=variant, seed=seed, faults=plan, overrides=overrides), 2)


TOOLS = sample_values("search", "contacts", "catalogue", "draft", "registry", "deep_research", "", "a.*")
COMPANIES = sample_values("Brindlewick Freight", "Ternhollow Cycles", "Quillfen Mill", "", "{x}")
IDS = sample_values("a", "b", "c", "")
CALLS = st.builds(ToolCall, TOOLS, COMPANIES, COMPANIES | st.text(max_size=5))
REPLIES = {
    "manager": st.builds(
        Plan,
        st.lists(st.builds(Task, IDS, TOOLS, COMPANIES, st.lists(IDS, max_size=2)), max_size=3),
        st.booleans(),
    ),
    "coordinator": st.builds(
        Decision, sample_values("send", "accept", "escalate"), sample_values(*AGENTS, "main", "", ">")
    ),
    "agent": CALLS,
    "peer": st.builds(
        PeerReply,
        st.lists(st.builds(PeerRequest, TOOLS, COMPANIES), max_size=4),
        st.none() | CALLS,
        st.lists(COMPANIES, max_size=2),
    ),
}


@settings(max_examples=120)
@given(role=sample_values(*REPLIES), data=st.data())
def test_run_terminates_under_any_well_typed_replies(role, data):
    variants = {"peer": ["flat", "flat_checked"], "coordinator": ["model_coordinator"]}.get(role, TREES)
    replies = cycle(data.draw(st.lists(REPLIES[role], min_size=1, max_size=7)))
    result = sim.simulate(
        "plan_tree",
        variant=data.draw(sample_values(*variants)),
        faults="none",
        overrides={"only": "development.[se]*", "calls_per_goal": 60},
        roles={role: lambda run, task: next(replies)},
    )
    assert_ended(result, 2)
