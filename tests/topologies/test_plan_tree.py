"""The behaviour of each team. The scripted model's error rates are zero unless a test sets them."""

import pytest

import sim
from sim import events
from sim.topologies.plan_tree import rules
from sim.topologies.plan_tree.messages import Plan, Task, ToolCall

VARIANTS = ["flat", "flat_checked", "tree", "patch", "model_coordinator", "multi_tool", "parser"]
NO_ERRORS = {
    "scripted.invalid_rate": 0,
    **{f"scripted.rates.{rate}": 0 for rate in ("drift", "misquote", "needless_wait", "overlook", "overuse")},
    **{f"tools.{tool}.fail_rate": 0 for tool in ("search", "deep_research", "contacts", "registry")},
}
FREIGHT = "Brindlewick Freight"


def run_goal(variant, goal="single", overrides=None, faults="none", **options):
    overrides = NO_ERRORS | {"only": f"development.{goal}"} | (overrides or {})
    return sim.simulate("plan_tree", variant=variant, faults=faults, overrides=overrides, **options)


def list_tool_calls(result):
    return [(e.data["tool"], e.data["on"]) for e in result.of(events.Noted) if e.kind == "tool_used"]


def list_problems(result):
    return [problem.kind for problem in result.of(events.Problem)]


def test_patch_makes_fewer_calls_than_replan():
    # Only the goals in which a branch is sure to fail, to keep this quick. Every rate is as shipped.
    calls = {
        variant: sum(
            sim.simulate("plan_tree", variant=variant, seed=seed, overrides={"only": "*.list"}).model_calls
            for seed in range(1, 101)
        )
        for variant in ("patch", "tree")
    }
    assert calls["patch"] < calls["tree"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_default_faults_are_recovered(variant):
    result = run_goal(variant, overrides={"only": "*"}, faults="plan_tree_mishaps")
    assert (result.metrics["development_met"], result.metrics["held_out_met"]) == (3, 3)
    assert all(check.ok for check in result.checks.values())
    assert [(fault.target, fault.outcome) for fault in result.faults] == [
        ("development.single", "recovered"),
        ("development.list", "recovered"),
        ("development.single", "deduplicated"),
        ("held_out.list", "recovered"),
    ]


def test_only_replan_repeats_tool_calls():
    patched, replanned = list_tool_calls(run_goal("patch", "list")), list_tool_calls(run_goal("tree", "list"))
    assert len(patched) == len(set(patched)) == 13
    assert len(replanned) > len(set(replanned)) == 13


@pytest.mark.parametrize("variant", ["tree", "flat"])
def test_independent_tasks_run_concurrently(variant):
    result = run_goal(variant, overrides={"tools.search.takes": "100s", "tools.contacts.takes": "100s"})
    assert result.metrics["development_met"] == 1 and 100 < result.virtual_seconds < 200


def test_coordinator_retries_then_escalates():
    result = run_goal("patch", overrides={"tools.contacts.fail_rate": 1, "rounds": 2})
    assert list_tool_calls(result).count(("contacts", FREIGHT)) == 2 * 3
    assert "contacts failed" in result.of(events.Verdict)[0].detail
    assert not result.ok


def test_coordinator_times_out_on_crashed_agent():
    result = run_goal(
        "patch", faults={"crash": {"agent": "prospector", "restart": False}}, overrides={"rounds": 1}
    )
    assert list_problems(result) == ["timeout"] * 3
    assert [fault.outcome for fault in result.faults] == ["lost"]


def test_tree_agents_communicate_only_with_coordinator():
    edges = {(e.actor, e.subject.partition(".")[2]) for e in run_goal("tree", "*").of(events.Published)}
    assert all("coordinator" in pair or set(pair) == {"main", "manager"} for pair in edges)


def test_needless_wait_causes_peer_cycles_and_plan_rejections():
    flat, tree = (run_goal(team, "*", {"scripted.rates.needless_wait": 0.9}) for team in ("flat", "tree"))
    assert not flat.checks["no_circular_wait"].ok and "timeout" in list_problems(flat)
    assert tree.checks["no_circular_wait"].ok and tree.metrics["plans_rejected"] > 0


def test_unvalidated_plan_causes_wait_cycle(monkeypatch):
    monkeypatch.setattr(rules, "find_plan_error", lambda plan, state: "")
    plan = Plan([Task("a", "search", FREIGHT, ["b"]), Task("b", "contacts", FREIGHT, ["a"])], True)
    result = run_goal("tree", roles={"manager": lambda run, task: plan})
    assert not result.checks["no_circular_wait"].ok and not result.checks["goals_finished"].ok


def make_drifting_roles():
    companies = ["Oxmarrow Dairy"]

    def call_tool(run, task):
        company = companies.pop() if companies and task.suggested_tool == "search" else task.company
        return ToolCall(task.suggested_tool, company, " ".join(fact.text for fact in task.inputs))

    return {"agent": call_tool}


def test_code_coordinator_rejects_drift():
    metrics = run_goal("tree", roles=make_drifting_roles()).metrics
    assert (metrics["drifts"], metrics["drift_spread"], metrics["development_met"]) == (1, 0, 1)


def test_overlooked_drift_reaches_offer_and_email():
    result = run_goal(
        "model_coordinator", overrides={"scripted.rates.overlook": 1}, roles=make_drifting_roles()
    )
    assert (result.metrics["drift_spread"], result.metrics["wrong_answers"]) == (2, 1)
    assert not result.checks["drift_contained"].ok


def test_peers_check_contains_drift():
    overrides_with_drift = {"scripted.rates.drift": 0.3, "scripted.rates.overlook": 1}
    assert run_goal("flat", "*", overrides_with_drift).metrics["drift_spread"] > 0
    checked = run_goal("flat_checked", "*", overrides_with_drift).metrics
    assert checked["drifts"] > 0 and checked["drift_spread"] == 0


def test_tree_delivers_misquote():
    assert run_goal("tree", overrides={"scripted.rates.misquote": 1}).metrics["wrong_answers"] == 1


def test_overuse_requires_both_tools():
    always_overuse = {"scripted.rates.overuse": 1}
    assert ("deep_research", FREIGHT) in list_tool_calls(run_goal("multi_tool", overrides=always_overuse))
    assert ("deep_research", FREIGHT) not in list_tool_calls(run_goal("tree", overrides=always_overuse))


def count_manager_calls(result):
    return sum(call.role == "manager" for call in result.of(events.CallStarted))


def test_parser_falls_back_to_model():
    assert count_manager_calls(run_goal("parser")) == 0
    assert count_manager_calls(run_goal("parser", "explore")) == count_manager_calls(
        run_goal("tree", "explore")
    )


def test_explore_needs_one_plan_per_step():
    assert count_manager_calls(run_goal("tree", "explore")) == 3 + 1


def test_calls_per_goal_limits_model_calls():
    result = run_goal("flat", "list", {"calls_per_goal": 5})
    assert result.model_calls == 5 and not result.checks["goals_finished"].ok


def test_explain_reports_misquote_over_recovered_problems():
    overrides = {"scripted.rates.misquote": 1, "tools.search.no_record_of": [FREIGHT]}
    result = run_goal("patch", overrides=overrides, faults={"malformed": {"agent": "researcher"}})
    assert list_problems(result)[0] == "tool_failed"
    assert [finding.first_problem for finding in sim.explain(result).findings] == ["misquote"]


def test_default_command_labels_output_as_scripted(cli):
    done = cli("plan_tree")
    assert done.code == 0 and "scripted" in done.out and "held-out goals met" in done.out


@pytest.mark.parametrize("variant", ["flat", "model_coordinator"])
def test_random_fault_run_replays(variant, tmp_path):
    cassette = tmp_path / "run.jsonl"
    recorded = sim.simulate("plan_tree", variant=variant, faults="plan_tree_storm", record=cassette)
    assert [result.digest for result in sim.replay(cassette)] == [recorded.digest]
