from functools import partial

import pytest
from company_harness import get_verdicts, list_outcomes, list_problems, make_constant_role, run_seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from provider import Provider, Reply

import sim
from sim.topologies.orchestrator_worker import routing

run_variant = partial(run_seeds, "orchestrator_worker", seeds=[1])
SEEDS = range(1, 21)
SERVICES = list("abcdefgh")


def get_note(result, kind):
    return next(note.data for note in result.of(sim.events.Noted) if note.kind == kind)


def test_cap_saves_tokens_and_skips_nothing():
    for uncapped, capped in zip(
        *(run_variant(name, seeds=SEEDS) for name in ("uncapped", "capped")), strict=True
    ):
        assert capped.metrics["operating_tokens"] < uncapped.metrics["operating_tokens"]
        assert capped.metrics["workers"] == 2 < uncapped.metrics["workers"]
        assert capped.metrics["skipped"] == 0 and capped.ok


@settings(derandomize=True, database=None)
@given(st.lists(st.lists(st.sampled_from([*SERVICES, "unknown"]))), st.none() | st.integers(1, 10))
def test_any_plan_assigns_each_service_once_within_cap(assignments, max_count):
    repaired = routing.repair_plan(routing.RoutingPlan(assignments), SERVICES)
    for groups in (repaired, routing.split_alphabetically(SERVICES, len(assignments) + 1)):
        capped = routing.cap_assignments(groups, max_count)
        assert sorted(name for names in capped for name in names) == SERVICES
        assert all(capped) and len(capped) == min(len(groups), max_count or len(groups))


def test_cap_merges_round_robin():
    assert routing.cap_assignments([["a"], ["b"], ["c"], ["d"], ["e"]], 2) == [["a", "c", "e"], ["b", "d"]]


@pytest.mark.parametrize(
    ("variant", "faults", "outcomes"),
    [("router_down", {}, set()), ("capped", {"outage": {"role": "router"}}, {"absorbed"})],
)
def test_fallback_replaces_failed_router(variant, faults, outcomes):
    [result] = run_variant(variant, {"faults": faults, "fallback_workers": 2})
    names = sorted(result.scenario.world.services)
    assert get_note(result, "assigned") == {"assignments": [names[:4], names[4:]], "is_fallback": True}
    assert result.ok and result.metrics["router_tokens"] == 0
    assert set(list_outcomes(result)) == outcomes


@pytest.mark.parametrize(("ceiling", "skipped_count"), [(1, 8), (2500, 5), (3500, 0)])
def test_ceiling_holds_and_names_skipped_services(ceiling, skipped_count):
    [result] = run_variant("capped", {"token_ceiling": ceiling}, seeds=[0])
    skipped = get_note(result, "result")["result"]["skipped"]
    assert result.tokens <= ceiling and len(skipped) == result.metrics["skipped"] == skipped_count
    for service in skipped:
        assert service in result.checks["all_reviewed"].detail
        assert "token_ceiling" in get_verdicts(result)[service].detail
    assert result.checks["no_silent_loss"].ok


def test_within_ceiling_fails_if_provider_bills_more_than_reserved(path):
    reply = Reply('{"findings": []}', output_tokens=15_000)
    with Provider(lambda body: reply) as provider, provider.in_environment():
        result = sim.simulate("orchestrator_worker", variant="router_down", live=True, record=path)
    assert not result.checks["within_ceiling"].ok


@pytest.mark.parametrize(("count", "is_reviewed"), [(1, True), (2, False)])
def test_invalid_reply_is_retried_once(count, is_reviewed):
    [result] = run_variant("capped", {"faults": {"invalid_json": {"agent": "worker/1", "count": count}}})
    assert result.checks["all_reviewed"].ok == is_reviewed
    assert len(result.of(sim.events.CallStarted)) == 4 and result.checks["no_silent_loss"].ok
    assert set(list_outcomes(result)) == {"recovered" if is_reviewed else "lost"}


@pytest.mark.parametrize(
    ("category", "file"), [("no-owner", "platform.yaml"), ("typo", "admin-console/service.yaml")]
)
def test_report_outside_contract_is_rejected(category, file):
    worker = make_constant_role({"findings": [{"category": category, "file": file, "place": ""}]})
    [result] = run_variant("capped", {"max_workers": 1}, roles={"worker": worker})
    assert list_problems(result, "worker/1") == ["invalid_report"] * 2
    assert result.metrics["false_findings"] == 0 and not result.checks["all_reviewed"].ok


@pytest.mark.parametrize("restart", [True, False])
def test_lead_crash_loses_result_only_without_restart(restart):
    [result] = run_variant("capped", {"faults": {"crash": {"agent": "lead", "at": 10, "restart": restart}}})
    assert result.checks["no_silent_loss"].ok == result.checks["all_reviewed"].ok == restart
    assert [call.role for call in result.of(sim.events.CallStarted)].count("router") == 1
