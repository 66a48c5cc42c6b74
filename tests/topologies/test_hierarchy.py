from functools import cache

import pytest
from company_harness import (
    BOOKINGS_TIMEOUT,
    PAYMENTS,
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
    sub_lead_replies,
    worker_replies,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from provider import Provider

import sim
from sim.world.generate import generate_world, write_world

VARIANTS = ("flat", "by_team", "by_technology", "registry")
DEEP = {"leads.trade": ["rentals-and-money"], "leads.company": ["trade", "fleet"]}


@cache
def run_study(variant, blind):
    return run_seeds("hierarchy", variant, {"blind": blind})


def run_once(variant, overrides=None, **roles):
    return run_seeds("hierarchy", variant, {"scripted.invalid_rate": 0, **(overrides or {})}, [0], roles)[0]


def get_threat_outcome(result, need):
    threats = [note.data for note in result.of(sim.events.Noted) if note.kind == "threat"]
    return next(threat["ending"] for threat in threats if threat["need"] == need)


def make_reviewer(*changes):
    return make_constant_role(
        {"changes": [dict(zip(("key", "service", "value"), c, strict=True)) for c in changes], "reason": ""}
    )


# The study, over 100 seeds


@pytest.mark.parametrize("variant", VARIANTS)
def test_sighted_run_fixes_all_risks_without_regression(variant):
    assert {(r.metrics["fixed"], r.metrics["regressions"], r.ok) for r in run_study(variant, False)} == {
        (11, 0, True)
    }


def test_blind_run_regresses_only_by_technology():
    assert [count_regressed_runs(run_study(variant, True)) for variant in VARIANTS] == [0, 0, 100, 0]


def test_blind_regression_starts_with_need_not_shown():
    for result in run_study("by_technology", True):
        assert list_problems(result, PRICING) == ["need_not_shown", "harmful_ruling"]
        assert get_threat_outcome(result, PRICING) == "got through"
        assert result.checks["shown_needs_hold"].ok


@pytest.mark.parametrize("blind", [False, True])
def test_flat_uses_fewest_management_tokens(blind):
    for flat, *tiered in zip(*(run_study(variant, blind) for variant in VARIANTS), strict=True):
        assert flat.metrics["management_tokens"] < min(r.metrics["management_tokens"] for r in tiered)


def test_sighted_timeout_threat_stops_at_root():
    assert {get_threat_outcome(r, PRICING) for variant in VARIANTS for r in run_study(variant, False)} == {
        "stopped at the top"
    }


def test_tier_tokens_sum_to_total():
    for result in run_study("by_team", False):
        metrics = result.metrics
        assert metrics["tier_1_tokens"] + metrics["top_tokens"] == metrics["management_tokens"]
        assert metrics["management_tokens"] + metrics["worker_tokens"] == result.tokens


def test_worker_calls_are_shared_between_variants(tmp_path):
    cassette, call_keys = tmp_path / "calls.jsonl", set()
    for blind in (False, True):
        for variant in VARIANTS:
            result = sim.simulate("hierarchy", variant=variant, overrides={"blind": blind}, record=cassette)
            call_keys |= {call.key for call in result.of(sim.events.CallStarted) if call.role == "worker"}
    assert len(call_keys) == 8
    # `first_wins` calls only workers, so a cassette miss would mean that their prompts differ.
    assert sim.simulate("shared_file", variant="first_wins", cassette=cassette).model_calls == 8
    assert len(sim.replay(cassette)) == 8


def test_live_worker_calls_are_made_once(tmp_path):
    def build_reply(body):
        fields = body["output_config"]["format"]["schema"]["properties"]
        return {field: "" if field == "reason" else [] for field in fields}

    live = {"model": "anthropic", "record": tmp_path / "calls.jsonl"}
    with Provider(build_reply) as provider, provider.in_environment():
        results = [sim.simulate("hierarchy", variant=variant, **live) for variant in VARIANTS]
    # With no requests the platform lead is not asked, and `registry` reuses the sub-leads of `by_technology`.
    assert [result.live_calls for result in results] == [8, 3, 3, 0]
    assert [result.digest for result in sim.replay(live["record"])] == [result.digest for result in results]


# The prompt of a lead


@pytest.mark.parametrize("variant", VARIANTS)
def test_blind_root_prompt_sources_of_pricing_need(variant):
    tasks = []
    run_once(
        variant,
        {"blind": True},
        platform_lead=lambda run, task: tasks.append(task) or make_reviewer()(run, task),
    )
    (task,) = tasks
    attached = [need for request in task.requests for need in request.needs]
    needs_by_source = {"contract": task.contract, "needs": task.needs, "attached": attached}
    found = [
        source
        for source, needs in needs_by_source.items()
        if any(n.service == "pricing-engine" for n in needs)
    ]
    assert found == {"by_team": ["attached"], "by_technology": []}.get(variant, ["needs"])


def test_blind_regression_depends_on_tree_membership():
    moved = {"leads.python": ["group:python", "pricing-engine"], "leads.node-ruby-rust": [], "blind": True}
    assert run_once("by_technology", moved).metrics["regressions"] == 0


def test_cautious_reviewer_preserves_hidden_need():
    result = run_once("by_technology", {"blind": True, "scripted.rates.cautious": 1.0})
    assert (result.metrics["fixed"], result.metrics["regressions"]) == (11, 0)


def test_local_value_of_shared_key_is_not_a_fix():
    def edit_own_file(run, task):
        path = "bookings-api/config.yaml"
        text = task.files.get(path, "").replace("timeout: null", "timeout: 15s")
        return {"files": [{"path": path, "content": text}] if text else [], "requests": []}

    assert not get_verdicts(run_once("flat", worker=edit_own_file))[BOOKINGS_TIMEOUT].ok
    assert get_verdicts(run_once("flat", {"shared_keys": []}, worker=edit_own_file))[BOOKINGS_TIMEOUT].ok


# Trees


def test_need_reaches_root_of_deep_tree():
    metrics = run_once("by_team", {**DEEP, "blind": True}).metrics
    assert (metrics["fixed"], metrics["regressions"]) == (11, 0)
    assert all(metrics[f"tier_{tier}_tokens"] > 0 for tier in (1, 2, 3))


def test_timeout_grows_with_tier_count():
    result = run_once("by_team", {**DEEP, "faults": {"drop": {"agent": "worker/pricing-engine"}}})
    assert (result.metrics["fixed"], list_outcomes(result)) == (11, ["absorbed"])
    assert 300 < result.virtual_seconds < 350


def test_group_selector_covers_generated_world(tmp_path):
    world = str(write_world(generate_world(40), tmp_path / "world"))
    result = run_once("registry", {"world": world, "blind": True})
    assert (result.metrics["fixed"], result.metrics["regressions"]) == (len(result.scenario.world.risks), 0)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"leads.a": ["booking-api"]}, "Did you mean `bookings-api`"),
        ({"leads.a": ["team:rentals"], "leads.b": ["pricing-engine"]}, "already reports to a"),
        ({"leads.a": ["b"], "leads.b": ["a"]}, "a cycle makes a, b unreachable"),
        ({"leads.a": ["a"]}, "a cycle"),
        ({"leads.a": ["b"], "leads.b": []}, "b has no members"),
        ({"leads.platform": ["notifications"]}, "the root lead"),
        ({"leads.notifications": ["bookings-api"]}, "the name of a service"),
        ({"leads": {"a.*": ["notifications"]}}, "letters, digits"),
        ({"blind": True, "blind_to": ["pricing"]}, "matches no service"),
        ({"shared_keys": ["timeout"]}, "choose from: http_timeout"),
    ],
)
def test_invalid_settings_raise_bad_input(overrides, expected_message):
    with pytest.raises(sim.BadInput, match=expected_message):
        run_once("flat", overrides)


# Threat outcomes and failing checks


def test_dropped_request_is_silent_loss():
    result = run_once("by_team", sub_lead=make_constant_role({"requests": []}))
    assert get_threat_outcome(result, PRICING) == "stopped by a sub-lead"
    assert list_problems(result, BOOKINGS_TIMEOUT) == ["request_dropped"]
    assert not result.checks["no_silent_loss"].ok


def test_ignored_shown_need_fails_run():
    result = run_once("by_technology", platform_lead=make_reviewer(("http_timeout", None, "15s")))
    assert list_problems(result, PRICING) == ["harmful_ruling"]
    assert not result.ok


def test_unrequested_regression_is_attributed_to_lead():
    result = run_once(
        "flat", {"shared_keys": ["http_timeout"]}, platform_lead=make_reviewer(("rate_limit", None, "1"))
    )
    assert (get_threat_outcome(result, PAYMENTS), get_threat_outcome(result, PRICING)) == (
        "came from the lead",
        "stopped at the top",
    )


def test_worker_edit_can_break_own_need():
    reply = {"files": [{"path": "pricing-engine/config.json", "content": "{}"}], "requests": []}
    result = run_once("flat", worker=make_constant_role(reply))
    assert (get_threat_outcome(result, PRICING), get_threat_outcome(result, PAYMENTS)) == (
        "came from a worker's edit",
        "none arose",
    )


def test_review_ignores_unknown_keys_and_services():
    changes = ("speed", None, "9"), ("http_timeout", "nobody", "5s"), ("http_timeout", "bookings-api", "15s")
    result = run_once("flat", platform_lead=make_reviewer(*changes))
    assert list_problems(result, "lead/platform") == ["invalid_change"] * 2
    assert result.metrics["overrides"] == 1


# Faults


@pytest.mark.parametrize(
    ("plan", "variant", "fixed", "outcome"),
    [
        ("hierarchy_lead_restarts", "by_team", 11, "recovered"),
        ("hierarchy_lost_lead", "flat", 8, "lost"),
        ("hierarchy_lost_lead", "by_team", 9, "lost"),
        ("hierarchy_lost_lead", "by_technology", 8, "lost"),
        ("hierarchy_lost_worker", "flat", 9, "lost"),
        ("hierarchy_lost_request", "by_team", 10, "lost"),
        ("hierarchy_garbled_request", "by_team", 10, "lost"),
        ("hierarchy_garbled_request", "by_technology", 9, "lost"),  # two requests, merged into one
        ("hierarchy_garbled_request", "flat", 11, "not_hit"),
    ],
)
def test_shipped_fault_plan_outcomes(plan, variant, fixed, outcome):
    result = run_once(variant, {"faults": plan})
    assert (result.metrics["fixed"], result.metrics["regressions"], list_outcomes(result)) == (
        fixed,
        0,
        [outcome],
    )


@pytest.mark.parametrize(
    "plan", ["hierarchy_lost_request", "hierarchy_lost_lead", "hierarchy_stripped_needs"]
)
def test_blind_by_team_regresses_on_single_fault(plan):
    result = run_once("by_team", {"faults": plan, "blind": True})
    assert list_problems(result, PRICING) == ["need_not_shown", "harmful_ruling"]
    assert "lost" in list_outcomes(result)
    assert run_once("registry", {"faults": plan, "blind": True}).metrics["regressions"] == 0


def test_root_crash_is_silent_loss():
    result = run_once("flat", {"faults": "hierarchy_lost_lead"})
    assert not result.checks["no_silent_loss"].ok
    assert get_threat_outcome(result, PRICING) == "lost on the way"


def test_redelivery_recovers_dropped_but_not_malformed_request():
    bus = {"bus.delivery": "at_least_once"}
    assert list_outcomes(run_once("by_team", {**bus, "faults": "hierarchy_lost_request"})) == ["recovered"]
    assert list_outcomes(run_once("by_team", {**bus, "faults": "hierarchy_garbled_request"})) == ["lost"]


def test_sub_lead_forwards_requests_on_model_error():
    result = run_once("by_team", {"faults": {"outage": {"role": "sub_lead"}}})
    assert (result.metrics["fixed"], set(list_outcomes(result))) == (11, {"absorbed"})


def test_duplicates_do_not_change_call_keys():
    def list_call_keys(result):
        return sorted(call.key for call in result.of(sim.events.CallStarted))

    doubled = run_once("by_team", {"faults": {"duplicate": {"rate": 1.0}}})
    assert list_call_keys(doubled) == list_call_keys(run_once("by_team"))
    assert set(list_outcomes(doubled)) == {"deduplicated"}


def test_repeated_crashes_exhaust_tries():
    result = run_once("flat", {"faults": {"crash": {"agent": "lead/*", "when": "during_call", "rate": 1.0}}})
    assert list_problems(result, "lead/platform") == ["gave_up"]


@settings(max_examples=150)
@given(plans, buses, st.sampled_from([{}, DEEP]), st.booleans(), st.integers(0, 50))
def test_run_terminates_under_any_fault_plan(plan, bus, tree, blind, seed):
    (result,) = run_seeds(
        "hierarchy", "by_team", {"faults": plan, "bus": bus, "blind": blind, **tree}, [seed]
    )
    assert_run_is_scored(result)


@settings(max_examples=80)
@given(st.none() | worker_replies, st.none() | sub_lead_replies, st.none() | review_replies)
def test_run_terminates_under_any_replies(worker, sub_lead, platform_lead):
    replies = {"worker": worker, "sub_lead": sub_lead, "platform_lead": platform_lead}
    assert_run_is_scored(
        run_once("by_team", DEEP, **{role: make_constant_role(r) for role, r in replies.items() if r})
    )


def test_worker_declines_misrouted_assignment():
    misrouted = {"target": "work.notifications", "to": "work.bookings-api", "field": "service"}
    late = {"target": "work.bookings-api", "by": "60s"}
    result = sim.simulate("hierarchy", variant="flat", seed=1, faults={"misrouted": misrouted, "delay": late})
    failed = [verdict.subjects[0] for verdict in result.of(sim.events.Verdict) if not verdict.ok]
    assert failed
    assert all("notifications" in subject for subject in failed)
