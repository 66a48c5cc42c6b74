import asyncio
from functools import cache

import pytest
from company_harness import (
    BOOKINGS_TIMEOUT,
    PRICING,
    assert_run_is_scored,
    buses,
    count_regressed_runs,
    get_verdicts,
    list_outcomes,
    list_problems,
    make_constant_role,
    plans,
    review_replies,
    run_seeds,
    worker_replies,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import sim

VARIANTS = ("first_wins", "supervisor", "owner")
PLAN = "shared_file_lost_worker"


@cache
def run_study(variant, plan):
    return run_seeds("shared_file", variant, {"faults": plan})


def run_once(variant, overrides=None, **roles):
    clean = {"scripted.invalid_rate": 0, "faults": "none"}
    return run_seeds("shared_file", variant, clean | (overrides or {}), [0], roles)[0]


def make_timeout_writer(**timeouts):
    """Return a worker role that only writes `timeouts`, in keyword order."""

    async def write_timeout(run, task):
        name = task.service.partition("-")[0]
        if name not in timeouts:
            return {"files": [], "requests": []}
        await asyncio.sleep(10 * list(timeouts).index(name))
        return {"files": [], "requests": [{"key": "http_timeout", "value": timeouts[name], "reason": ""}]}

    return write_timeout


@pytest.mark.parametrize("plan", [PLAN, "none"])
def test_regressions_decrease_with_review(plan):
    first_wins, supervisor, owner = (count_regressed_runs(run_study(variant, plan)) for variant in VARIANTS)
    assert first_wins == 100 > supervisor > owner == 0


def test_supervisor_protects_timeout_only_on_conflict():
    for result in run_study("supervisor", PLAN):
        assert get_verdicts(result)[PRICING].ok == (result.metrics["conflicts"] == 1)


def test_default_plan_passes_checks():
    assert all(result.ok for variant in VARIANTS for result in run_study(variant, PLAN))


def test_same_worker_crashes_in_every_variant():
    lost = set()
    for results in zip(*(run_study(variant, PLAN) for variant in VARIANTS), strict=True):
        (worker,) = {crash.agent for result in results for crash in result.of(sim.events.AgentCrashed)}
        assert all(list_problems(result, worker) == ["no_report"] for result in results)
        lost.add(worker)
    assert len(lost) == 8


def test_first_write_wins():
    early = run_once("first_wins", worker=make_timeout_writer(bookings="15s", notifications="5s"))
    late = run_once("first_wins", worker=make_timeout_writer(notifications="5s", bookings="15s"))
    assert (get_verdicts(early)[BOOKINGS_TIMEOUT].ok, get_verdicts(late)[BOOKINGS_TIMEOUT].ok) == (
        True,
        False,
    )
    assert list_problems(late, BOOKINGS_TIMEOUT) == ["write_dropped"]
    assert list_problems(late, PRICING) == ["unreviewed_write"]


def test_equivalent_values_do_not_conflict():
    result = run_once("supervisor", worker=make_timeout_writer(bookings="15s", notifications="15"))
    assert (result.metrics["conflicts"], result.model_calls, result.metrics["regressions"]) == (0, 0, 1)


def test_seconds_broken_spans_first_write_to_review():
    overrides = {"scripted.latency": ["4s", "4s"], "bus.transit": [0, 0]}
    worker = make_timeout_writer(bookings="15s", notifications="5s")
    supervised, owned = (run_once(variant, overrides, worker=worker) for variant in ("supervisor", "owner"))
    assert (supervised.metrics["seconds_broken"], get_verdicts(supervised)[PRICING].outcome) == (
        14,
        "was mended",
    )
    assert (owned.metrics["seconds_broken"], get_verdicts(owned)[PRICING].outcome) == (0, "held")


def test_late_write_hides_conflict():
    overrides, worker = (
        {"faults": "shared_file_slow_write"},
        make_timeout_writer(bookings="15s", notifications="5s"),
    )
    result = run_once("supervisor", overrides, worker=worker)
    assert (result.metrics["conflicts"], get_verdicts(result)[PRICING].ok) == (0, False)
    assert list_outcomes(result) == ["lost"]  # its own risk was fixed by the other write
    assert [end.note for end in result.of(sim.events.Settled) if end.state == "declined"] == [
        "it came too late"
    ]


def test_empty_shared_keys_leave_shared_file_unchanged():
    result = run_once("first_wins", {"shared_keys": []})
    assert (result.metrics["fixed"], result.metrics["regressions"]) == (11, 0)
    assert "platform.yaml" not in [edit.path for edit in result.of(sim.events.FileEdited)]


def test_ignored_shown_need_fails_check():
    reviewer, worker = (
        make_constant_role({"changes": [], "reason": ""}),
        make_timeout_writer(bookings="15s", notifications="5s"),
    )
    assert not run_once("supervisor", worker=worker, reviewer=reviewer).checks["shown_needs_hold"].ok


def test_keeper_retains_writes_across_restart():
    crashed = run_once("owner", {"faults": {"crash": {"agent": "keeper", "when": "during_call"}}})
    assert (crashed.metrics["fixed"], crashed.metrics["regressions"], list_outcomes(crashed)) == (
        11,
        0,
        ["recovered"],
    )


@settings(max_examples=100)
@given(plans, buses, st.sampled_from(VARIANTS), st.integers(0, 50))
def test_run_terminates_under_any_fault_plan(plan, bus, variant, seed):
    (result,) = run_seeds("shared_file", variant, {"faults": plan, "bus": bus}, [seed])
    assert_run_is_scored(result)
    assert variant != "owner" or result.metrics["seconds_broken"] == 0


@settings(max_examples=60)
@given(
    st.sampled_from(VARIANTS), st.lists(worker_replies, min_size=2, max_size=2), st.none() | review_replies
)
def test_run_terminates_under_any_replies(variant, replies, ruling):
    roles = {"reviewer": make_constant_role(ruling)} if ruling else {}
    assert_run_is_scored(run_once(variant, worker=lambda run, task: replies[len(task.service) % 2], **roles))
