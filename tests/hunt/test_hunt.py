"""`sim.hunt` finds and shrinks known bugs, and reports none in a correct topology."""

from contextlib import suppress

import hunt_topologies
import pytest

import sim

SETTINGS = {**hunt_topologies.AT_MOST_ONCE, "roles.clerk.prompt": "List the order's items."}
CALL_FAULTS = {"rate_limited", "overloaded", "timeout", "stream_cut", "truncated", "invalid_json", "refusal"}


def get_kinds(failure):
    return sorted(fault.kind for fault in failure.result.scenario.faults.values())


def repeat_failure(main, failure, without=None):
    faults = {name: table for name, table in failure.faults.items() if name != without}
    return sim.simulate(main, seed=failure.seed, faults=faults, overrides=SETTINGS | failure.overrides)


def assert_is_minimal(main, failure):
    repeated = repeat_failure(main, failure)
    assert repeated.digest == failure.result.digest
    assert not repeated.checks[failure.check].ok
    assert failure.minimal
    for name in failure.faults:
        assert repeat_failure(main, failure, without=name).ok, name


@pytest.mark.parametrize("seed", range(5))
def test_hunt_shrinks_two_fault_bug(seed):
    [failure] = sim.hunt(hunt_topologies.deduplicate_in_memory, seed=seed, overrides=SETTINGS).failures
    assert get_kinds(failure) == ["crash", "duplicate"]
    assert_is_minimal(hunt_topologies.deduplicate_in_memory, failure)


@pytest.mark.parametrize("seed", range(5))
def test_hunt_shrinks_three_fault_bug(seed):
    [failure] = sim.hunt(hunt_topologies.skip_database_on_error, seed=seed, overrides=SETTINGS).failures
    [model_fault] = set(get_kinds(failure)) - {"crash", "duplicate"}
    assert len(failure.faults) == 3
    assert model_fault in {*CALL_FAULTS, "outage", "shared_rate_limit"}
    assert_is_minimal(hunt_topologies.skip_database_on_error, failure)


def test_max_faults_limits_plan_size():
    assert not sim.hunt(
        hunt_topologies.deduplicate_in_memory, runs=300, max_faults=1, overrides=SETTINGS
    ).failures


def test_correct_topology_passes_under_injected_faults():
    hunt = sim.hunt(hunt_topologies.deduplicate_in_database, runs=300)
    assert (hunt.failures, hunt.held, hunt.runs) == ([], ["charged_at_most_once"], 300)
    assert set(hunt.strikes) == {"malformed", "duplicate", "drop", "delay", "crash"}


def test_race_shrinks_to_schedule_without_faults():
    assert all(sim.simulate(hunt_topologies.run_race, seed=seed).ok for seed in range(20))
    [failure] = sim.hunt(hunt_topologies.run_race, overrides=SETTINGS).failures
    assert (failure.faults, failure.overrides) == ({}, {"schedule": "random"})
    assert_is_minimal(hunt_topologies.run_race, failure)


def test_failing_seed_shrinks_to_default_schedule():
    [failure] = sim.hunt(hunt_topologies.fail_on_seed).failures
    assert (failure.seed, failure.faults, failure.overrides) == (7, {}, {})


@pytest.mark.parametrize(
    ("main", "error"),
    [(hunt_topologies.wait_for_reply, sim.Deadlock), (hunt_topologies.poll_for_reply, sim.TimeLimit)],
)
def test_nontermination_is_failure(main, error):
    [failure] = sim.hunt(main, overrides=SETTINGS).failures
    assert (failure.check, failure.error) == (None, error.__name__)
    assert get_kinds(failure) in (["drop"], ["crash"])  # either loses the one message
    with pytest.raises(error):
        repeat_failure(main, failure)


def test_exception_is_failure_with_traceback():
    [failure] = sim.hunt(hunt_topologies.read_unvalidated_body, kinds="malformed", runs=50).failures
    assert failure.error == "KeyError"
    assert 'delivery.body["order"]' in failure.detail


def test_keep_going_reports_each_minimal_kind_set():
    hunt = sim.hunt(
        hunt_topologies.read_unvalidated_body, runs=300, keep_going=True, checks="charged_at_most_once"
    )
    assert hunt.runs == 300
    assert sorted(map(get_kinds, hunt.failures)) == [["crash"], ["drop"], ["duplicate"]]


def test_fatal_kinds_require_plan_or_option():
    def count_injections(**options):
        return sim.hunt(hunt_topologies.deduplicate_in_database, runs=100, **options).strikes

    assert "orphaned" not in count_injections()
    assert count_injections(faults={"orphaned": {"target": "orders"}})["orphaned"] > 1
    assert list(count_injections(kinds=["orphaned"])) == ["orphaned"]


def test_hunt_is_deterministic():
    first, second = (
        sim.hunt(hunt_topologies.deduplicate_in_memory, seed=9, overrides=SETTINGS) for _ in range(2)
    )
    assert (first.runs, first.shrink_runs, first.strikes) == (second.runs, second.shrink_runs, second.strikes)
    assert first.failures[0].result.digest == second.failures[0].result.digest


def test_explain_accepts_counterexample():
    [failure] = sim.hunt(hunt_topologies.deduplicate_in_memory, overrides=SETTINGS).failures
    [finding] = sim.explain(failure.result).findings
    assert sorted(finding.necessary) == ["crash", "duplicate"]


def test_hunt_never_calls_real_function():
    real_calls = []

    @sim.recorded(stand_in="a receipt")
    def charge():
        real_calls.append(1)

    async def main(run):
        run.check("has_receipt", charge() == "a receipt")

    assert sim.hunt(main, runs=5, kinds="slow_reply").held == ["has_receipt"]
    assert not real_calls


@pytest.mark.parametrize(
    ("variant", "check", "kinds"),
    [
        ("steward", "processed_once", ["duplicate"]),
        ("steward", "no_silent_loss", ["crash", "crash"]),
        ("platform", "processed_once", ["crash"]),
    ],
)
def test_event_bus_failures_match_docs(variant, check, kinds):
    [failure] = sim.hunt("event_bus", variant=variant, checks=check).failures
    assert get_kinds(failure) == kinds


@pytest.mark.parametrize("limit", [{"max_faults": 0}, {"kinds": ["delay"]}])
def test_options_limit_scenario_plan(limit):
    hunt = sim.hunt("event_bus", variant="steward", runs=20, **limit)
    assert set(hunt.strikes) == set(limit.get("kinds", ()))


def test_exception_before_hunted_check_is_inconclusive():
    async def main(run):
        assert run.seed % 2 == 0
        run.check("fine", True)

    with pytest.raises(sim.Inconclusive, match=r"(?s)without --check.*AssertionError") as raised:
        sim.hunt(main, checks=["fine"], runs=40)
    assert 10 < raised.value.result.stopped < 30
    with pytest.raises(sim.Inconclusive, match="No run evaluated the check `fine`"):
        sim.hunt(main, checks=["fine"], runs=1, seed=1)


def test_deadlock_before_hunted_check_is_inconclusive():
    async def main(run):
        await hunt_topologies.wait_for_reply(run)
        run.check("replied", True)

    with pytest.raises(sim.Inconclusive, match="not judged") as raised:
        sim.hunt(main, checks="replied", kinds="drop", runs=10, overrides=SETTINGS)
    assert raised.value.result.stopped


def test_unevaluated_check_is_not_reported_as_held():
    checks = ["seed_is_not_7", "absent"]
    hunt = sim.hunt(hunt_topologies.fail_on_seed, checks=checks, runs=20)
    assert (len(hunt.failures), hunt.held, hunt.not_evaluated) == (1, [], ["absent"])
    with pytest.raises(sim.Inconclusive, match="`absent`") as raised:
        sim.hunt(hunt_topologies.fail_on_seed, checks=checks, runs=3)
    assert raised.value.result.held == ["seed_is_not_7"]


def test_caught_cassette_miss_is_inconclusive():
    @sim.recorded
    def charge():
        pytest.fail("the real function was called")

    async def main(run):
        if run.seed:
            with suppress(Exception):
                charge()
        run.check("fine", True)

    with pytest.raises(sim.Inconclusive, match="stand_in"):
        sim.hunt(main, runs=5)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, sim.GaveOut])
def test_abort_during_shrinking_keeps_every_failure_of_the_run(error_type):
    failed_runs = []

    async def main(run):
        if failed_runs:
            raise error_type
        await hunt_topologies.deduplicate_in_memory(run)
        if any(type(event) is sim.events.Checked and not event.ok for event in run.events):
            run.check("second", False)
            failed_runs.append(run.seed)

    with pytest.raises(error_type) as raised:
        sim.hunt(main, overrides=SETTINGS)
    hunt = raised.value.result
    assert [failure.check for failure in hunt.failures] == ["charged_at_most_once", "second"]
    assert hunt.aborted is not None
    assert "charged_at_most_once" in "".join(raised.value.__notes__)
    for failure in hunt.failures:
        failed_runs.clear()
        assert not failure.minimal
        assert repeat_failure(main, failure).digest == failure.result.digest
