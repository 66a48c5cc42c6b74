from functools import cache
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim import events
from sim.exchange.source import Source
from sim.runtime.program import Program
from sim.runtime.runner import execute_run
from sim.scenario.loading import ScenarioFile, make_layer
from sim.topologies.event_bus.messages import Action, ChangedFile, ConsumerReply, OwnerReply
from sim.world.generate import generate_world, write_world

VARIANTS = ["nobody", "steward", "platform"]
RELIABLE = {"scripted.invalid_rate": 0}


@cache
def run_study(variant, faults="study"):
    program = Program.from_file(
        ScenarioFile.open("event_bus"), variant, [make_layer({"faults": faults}, "test")]
    )
    return [execute_run(program, seed, Source()) for seed in range(1, 101)]


def exclude_invalid_replies(results):
    clean = [r for r in results if not any(p.kind == "invalid_reply" for p in r.of(events.Problem))]
    assert len(clean) >= 85
    return clean


def get_outcomes(result):
    return {fault.name: fault.outcome for fault in result.faults}


def run_once(variant, faults=None, roles=None, **overrides):
    return sim.simulate(
        "event_bus", seed=6, variant=variant, faults=faults, roles=roles, overrides=RELIABLE | overrides
    )


def test_nobody_fixes_six_or_seven_and_no_orphaned_risk():
    assert {r.metrics["fixed"] for r in exclude_invalid_replies(run_study("nobody"))} == {6, 7}
    for result in run_study("nobody"):
        assert not any(edit.path.startswith("fleet-telemetry/") for edit in result.of(events.FileEdited))


@pytest.mark.parametrize("variant", ["steward", "platform"])
def test_owner_recovers_all_faults(variant):
    for result in exclude_invalid_replies(run_study(variant)):
        assert result.metrics["fixed"] == 11
        assert {get_outcomes(result)[name] for name in ("malformed", "misrouted", "crash", "orphaned")} == {
            "recovered"
        }


@pytest.mark.parametrize(
    ("variant", "outcome"),
    [("nobody", "processed_twice"), ("steward", "processed_twice"), ("platform", "deduplicated")],
)
def test_only_platform_deduplicates(variant, outcome):
    assert {get_outcomes(r)["duplicate"] for r in exclude_invalid_replies(run_study(variant))} == {outcome}


def test_operating_tokens_rank_nobody_platform_steward():
    nobody, steward, platform = (mean(r.metrics["operating_tokens"] for r in run_study(v)) for v in VARIANTS)
    assert nobody < platform < steward


@pytest.mark.parametrize("variant", VARIANTS)
def test_fault_free_run_fixes_all_risks(variant):
    assert {r.metrics["fixed"] for r in exclude_invalid_replies(run_study(variant, "none"))} == {11}


def test_variants_share_five_distinct_fault_targets():
    for results in zip(*map(run_study, VARIANTS), strict=True):
        (targets,) = {tuple(fault.target for fault in result.faults) for result in results}
        assert len(set(targets)) == 5
        assert not any(target.startswith("fleet-telemetry") for target in targets)


@pytest.mark.parametrize("disabled", ["malformed", "misrouted", "crash", "duplicate", "orphaned"])
def test_disabling_fault_leaves_others_unchanged(disabled):
    def list_other_faults(result):
        return [(e.name, e.target, e.detail) for e in result.of(events.FaultInjected) if e.name != disabled]

    assert sorted(list_other_faults(run_once("platform"))) == sorted(
        list_other_faults(run_once("platform", **{f"faults.{disabled}.enabled": False}))
    )


@pytest.mark.parametrize(
    ("when", "nobody", "platform"),
    [
        ("before_work", "lost", "recovered"),
        ("during_call", "lost", "recovered"),
        ("after_work", "recovered", "processed_twice"),
    ],
)
def test_crash_outcome_depends_on_timing(when, nobody, platform):
    plan = {"crash": {"when": when, "target": "customer-profiles/no-backup"}}
    assert [get_outcomes(run_once(variant, plan))["crash"] for variant in ("nobody", "platform")] == [
        nobody,
        platform,
    ]


def test_compound_faults_need_more_owner_rounds():
    target = {"target": "fleet-telemetry/no-owner"}
    plan = {"malformed": target | {"keep": ["service"]}, "orphaned": {"target": "risks.fleet-telemetry"}}
    plan["crash"] = target | {"corrective": True, "count": 1}
    assert run_once("steward", plan).metrics["fixed"] == 11
    assert run_once("steward", plan, owner_rounds=1).metrics["fixed"] == 10


def test_unmatched_fault_is_not_hit():
    assert get_outcomes(run_once("nobody", {"drop": {"target": "no-such-risk"}})) == {"drop": "not_hit"}


def test_consumer_cannot_edit_other_teams_files():
    def edit_other_service(run, task):
        return ConsumerReply("fixed", [ChangedFile("admin-console/notes.txt", task.team)], "")

    result = run_once("nobody", "none", {"consumer": edit_other_service})
    assert {edit.actor for edit in result.of(events.FileEdited)} == {"ops-tools"}
    assert sum(problem.kind == "edit_refused" for problem in result.of(events.Problem)) == 10


def test_false_fix_claim_is_silent_loss():
    result = run_once(
        "platform", "none", {"consumer": lambda run, task: ConsumerReply("fixed", [], "trust me")}
    )
    assert (result.metrics["fixed"], result.checks["no_silent_loss"].ok, result.ok) == (0, False, False)


def test_invalid_owner_actions_are_journalled():
    actions = [Action(0, "redeliver", ""), Action(1, "route", "mars"), Action(1, "assign_owner", "martians")]
    result = run_once("platform", roles={"owner": lambda run, task: OwnerReply(actions)})
    assert [problem.kind for problem in result.of(events.Problem)] == ["invalid_action"] * 3


def test_owner_batch_avoids_context_overflow(tmp_path):
    large = {"world": str(write_world(generate_world(80), tmp_path)), "scripted.context_window": 6_000}
    whole, batched = run_once("steward", **large), run_once("steward", **large, owner_batch=10)
    assert any(problem.actor == "owner" for problem in whole.of(events.Problem))
    assert get_outcomes(whole)["crash"] == "lost"
    assert get_outcomes(batched)["crash"] == "recovered"


KINDS = [
    "malformed",
    "misrouted",
    "duplicate",
    "drop",
    "delay",
    "crash",
    "overloaded",
    "truncated",
    "refusal",
]
faults = st.fixed_dictionaries(
    {"kind": st.sampled_from(KINDS), "rate": st.sampled_from([0.1, 0.5, 1.0]), "corrective": st.booleans()}
) | st.fixed_dictionaries(
    {
        "kind": st.just("crash"),
        "rate": st.just(0.3),
        "when": st.sampled_from(["during_call", "after_work"]),
        "restart": st.booleans(),
    },
    optional={"agent": st.sampled_from(["owner", "rentals", "*"])},
)
buses = st.fixed_dictionaries(
    {
        "bus.lease": st.sampled_from([2, 30]),
        "bus.prefetch": st.integers(1, 3),
        "bus.max_deliveries": st.integers(1, 3),
        "schedule": st.sampled_from(["fifo", "random"]),
    }
)


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    return [str(write_world(generate_world(8 + n, n), tmp_path_factory.mktemp("world"))) for n in range(4)]


@settings(max_examples=40)
@given(st.sampled_from(VARIANTS), st.lists(faults, max_size=4), buses, st.integers(0, 99))
def test_invariants_hold_for_any_world_and_plan(worlds, tmp_path_factory, variant, plan, bus, seed):
    cassette = tmp_path_factory.mktemp("run") / "run.jsonl"
    result = sim.simulate(
        "event_bus",
        seed=seed,
        variant=variant,
        faults={f"fault{number}": fault for number, fault in enumerate(plan)},
        overrides=bus | {"world": worlds[seed % len(worlds)]},
        record=cassette,
    )
    times = [event.time_ns for event in result.events]
    assert times == sorted(times)
    assert all(e.cause is None or e.cause < index for index, e in enumerate(result.events))
    published = [event.message for event in result.of(events.Published)]
    assert sorted(event.message for event in result.of(events.Settled)) == sorted(published)
    crashed = set()
    for event in result.events:
        if isinstance(event, events.AgentCrashed):
            crashed.add(event.agent)
        elif isinstance(event, events.AgentStarted):
            crashed.discard(event.agent)
        elif event.actor in crashed:
            assert isinstance(event, events.CallFinished) and event.unheard
    assert [replayed.digest for replayed in sim.replay(cassette)] == [result.digest]
