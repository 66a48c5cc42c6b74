import json

import pytest

import sim
from sim.codec import encode

OVERRIDES = {"investigator.enabled": True, "scripted.invalid_rate": 0}


def run_investigation(variant, investigator=None, scenario="event_bus", **overrides):
    roles = {"investigator": investigator} if investigator else None
    return sim.simulate(scenario, seed=6, variant=variant, overrides=OVERRIDES | overrides, roles=roles)


def capture_task(variant, **overrides):
    seen = []
    run_investigation(
        variant, lambda run, task: seen.append(encode(task).decode()) or {"diagnoses": []}, **overrides
    )
    return seen[0]


def make_constant_investigator(first_problem, handled):
    def diagnose_items(run, task):
        answer = {"first_problem": first_problem, "handled": handled}
        return {"diagnoses": [answer | {"item": item.item} for item in task.items]}

    return diagnose_items


def get_scores(result):
    return [
        result.metrics[name] for name in ("first_problems_named", "false_alarms", "losses_called_handled")
    ]


@pytest.mark.parametrize("variant", ["nobody", "steward", "platform"])
def test_task_excludes_faults_verdicts_and_causes(variant):
    task = capture_task(variant)
    assert not any(
        word in task for word in ("malformed", "misrouted", "orphaned", "crash", "cause", "stayed open")
    )


def test_agent_records_exclude_broker_lines():
    sources = {
        variant: {line["source"] for line in json.loads(capture_task(variant))["log"]}
        for variant in ("nobody", "steward")
    }
    assert "broker" in sources["steward"] - sources["nobody"]


def test_trace_context_controls_correlation_ids():
    assert "bookings-api/no-timeout" in capture_task("platform")
    assert "bookings-api/no-timeout" not in capture_task("platform", **{"investigator.trace_context": False})


def test_scores_count_each_error_type():
    # Six of the eleven risks match a fault, two of them the orphaned service, and four stay open.
    assert get_scores(run_investigation("nobody", make_constant_investigator("none", handled=True))) == [
        0,
        0,
        4,
    ]
    assert get_scores(run_investigation("nobody", make_constant_investigator("orphaned", handled=False))) == [
        2,
        5,
        0,
    ]


def test_scripted_investigator_diagnoses_traced_log():
    assert get_scores(run_investigation("platform")) == [6, 0, 0]


def test_tokens_are_separate_and_faults_do_not_apply():
    outage = {"faults.outage.role": "investigator"}
    plain, result = (
        run_investigation("steward", **{"investigator.enabled": False}),
        run_investigation("steward", **outage),
    )
    assert result.metrics["operating_tokens"] == plain.metrics["operating_tokens"]
    assert result.metrics["investigator_tokens"] == result.tokens - plain.tokens > 0


def test_model_error_omits_scores():
    result = run_investigation("platform", **{"scripted.context_window": 2000})
    assert result.metrics["investigator_answered"] == 0 and "false_alarms" not in result.metrics


def test_trace_context_changes_digest_but_not_faults(tmp_path):
    traced, untraced = (
        sim.simulate("investigation", variant=variant, record=tmp_path / "run.jsonl")
        for variant in ("traced", "untraced")
    )
    assert traced.faults == untraced.faults and traced.digest != untraced.digest
    assert len(sim.replay(tmp_path / "run.jsonl")) == 2
