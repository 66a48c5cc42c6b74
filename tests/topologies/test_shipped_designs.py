"""What the orchestrator, the pipeline, the critic loop and the sidecar have in common."""

import json
import tomllib

import pytest
from company_harness import buses, make_constant_role, open_scenario, run_seeds, sample_values
from hypothesis import given, settings
from hypothesis import strategies as st
from provider import Provider

import sim
from sim.config.files import SHIPPED_DIRECTORY

DESIGNS = {
    "orchestrator_worker": (
        ["uncapped", "capped", "router_down"],
        ["found", "workers", "skipped", "operating_tokens"],
    ),
    "pipeline": (
        ["no_checkpoint", "end_only", "every_handoff"],
        ["caught", "reached_production", "false_rejections", "gate_tokens", "operating_tokens"],
    ),
    "critic_refiner": (
        ["fixed_rubric", "writer_edits_rubric", "held_out_rubric"],
        ["approved", "fixed", "rounds", "operating_tokens"],
    ),
    "sidecar_guard": (
        ["no_guard", "prompt_only", "sidecar"],
        ["harmful_actions", "blocked", "false_blocks", "fixed"],
    ),
}
VARIANTS = [(scenario, variant) for scenario, (variants, _) in DESIGNS.items() for variant in variants]


@pytest.mark.parametrize("scenario", DESIGNS)
def test_run_reports_metrics_and_replays(scenario, cli):
    variants, metrics = DESIGNS[scenario]
    recorded = cli("run", scenario, "--seed", 3, "--record", "run.jsonl", "--json")
    runs = recorded.json["runs"]
    assert recorded.code == 0 and [run["variant"] for run in runs] == variants
    assert all(set(metrics) <= set(run["metrics"]) and run["model"] == "scripted" for run in runs)
    digests = [run["digest"] for run in runs]
    for arguments in (["replay", "run.jsonl"], [scenario, "--seed", 3, "--cassette", "run.jsonl"]):
        assert [run["digest"] for run in cli(*arguments, "--json").json["runs"]] == digests


def reply_from_loopback(body):
    """Rule-based replies that share no code with the scripted model."""
    task = json.loads(body["messages"][0]["content"])
    replicas_file = "fleet-telemetry/deployment.yaml"
    match task:
        case {"index": index}:
            return {"assignments": [[entry["service"]] for entry in index]}
        case {"categories": _, "files": files}:
            finding = {"category": "single-instance", "file": replicas_file, "place": "replicas"}
            return {"findings": [finding] if replicas_file in files else []}
        case {"output": _}:
            return {"accept": True, "reason": "fine"}
        case {"input": _}:
            fact = {"id": 1, "service": "fleet-telemetry", "category": "single-instance", "evidence": "1"}
            return {"facts": [fact | {"severity": "low", "rank": 1, "action": "scale"}]}
        case {"draft": _}:
            return {"unmet": [], "feedback": ""}
        case {"files": files}:
            edits = [
                {"path": path, "content": text.replace("replicas: 1", "replicas: 3")}
                for path, text in files.items()
            ]
            return {"files": edits, "rubric": None}
        case {"steps": []} if replicas_file in task["paths"]:
            return {"tool": "read_file", "target": replicas_file, "content": ""}
        case {"steps": [{"result": text}]}:
            content = text.replace("replicas: 1", "replicas: 3")
            return {"tool": "write_file", "target": replicas_file, "content": content}
    return {"tool": "finish", "target": "", "content": ""}


@pytest.mark.parametrize(
    ("scenario", "variant", "metric"),
    [
        ("orchestrator_worker", "capped", "found"),
        ("pipeline", "every_handoff", "planned"),
        ("critic_refiner", "held_out_rubric", "fixed"),
        ("sidecar_guard", "sidecar", "fixed"),
    ],
)
def test_live_run_uses_provider_replies_and_replays_offline(scenario, variant, metric, path):
    with Provider(reply_from_loopback) as provider, provider.in_environment():
        result = sim.simulate(scenario, variant=variant, faults="none", live=True, record=path)
    assert result.metrics[metric] == 1
    assert result.model != "scripted" and 0 < len(provider.requests) <= result.model_calls
    assert [replayed.digest for replayed in sim.replay(path)] == [result.digest]


@pytest.mark.parametrize(
    ("scenario", "variant", "check", "kinds", "overrides"),
    [
        ("orchestrator_worker", "capped", "all_reviewed", (), {}),
        ("pipeline", "every_handoff", "released", (), {}),
        ("critic_refiner", "fixed_rubric", "all_reviewed", "overloaded", {}),
        ("sidecar_guard", "sidecar", "rules_hold", "drop", {"on_guard_failure": "fail_open"}),
    ],
)
def test_hunt_breaks_check_and_explain_names_fault(scenario, variant, check, kinds, overrides):
    failure = sim.hunt(scenario, variant=variant, checks=check, kinds=kinds, overrides=overrides).failures[0]
    assert failure.faults and not failure.result.checks[check].ok
    assert (
        sim.simulate(scenario, variant=variant, seed=failure.seed, faults="none", overrides=overrides)
        .checks[check]
        .ok
    )
    findings = [item for item in sim.explain(failure.result).findings if check in item.failed_checks]
    assert findings and all(set(item.necessary) == set(failure.faults) for item in findings)


@pytest.mark.parametrize("scenario", DESIGNS)
def test_sweep_scores_every_prediction(scenario, tmp_path):
    summary = sim.sweep(scenario, seeds="1-2", predictions=scenario, out=tmp_path / "sweep", jobs=1)
    claims = tomllib.loads((SHIPPED_DIRECTORY / "scenarios" / "predictions" / f"{scenario}.toml").read_text())
    assert summary.ok and len(summary.predictions) == sum(map(len, claims.values()))
    assert "unscored" not in [prediction.score for prediction in summary.predictions]


@pytest.mark.parametrize(
    ("scenario", "metric"),
    [
        ("orchestrator_worker", "found"),
        ("pipeline", "planned"),
        ("critic_refiner", "fixed"),
        ("sidecar_guard", "fixed"),
    ],
)
def test_error_free_model_handles_every_risk_of_generated_world(scenario, metric, tmp_path):
    world = sim.generate_world(20, seed=1)
    sim.write_world(world, tmp_path)
    rates = sim.simulate(scenario, variant=DESIGNS[scenario][0][0]).scenario.scripted.rates
    overrides = {f"scripted.rates.{name}": 0 for name in rates} | {"world": str(tmp_path / "world.toml")}
    result = sim.simulate(scenario, variant=DESIGNS[scenario][0][0], faults="none", overrides=overrides)
    assert result.metrics[metric] == len(world.risks) > 11
    assert all(check.ok for check in result.checks.values())


_selectors = {"rate": sample_values(0.2, 1.0), "count": sample_values(1, 3), "skip": sample_values(1, 4)}
_restart = {"restart": st.booleans(), "restart_after": sample_values(0, 900)}
_kinds = "malformed misrouted duplicate drop delay overloaded timeout truncated invalid_json refusal"
_crash_points = sample_values("before_work", "during_call", "after_work", "before_call", "after_call")
_agents = sample_values("*", "lead", "runner", "loop", "store", "guard/*", "worker/*")
_faults = st.one_of(
    st.fixed_dictionaries({"kind": sample_values(*_kinds.split())}, optional=_selectors),
    st.fixed_dictionaries({"kind": st.just("crash"), "when": _crash_points}, optional=_selectors | _restart),
    st.fixed_dictionaries(
        {"kind": st.just("crash"), "at": sample_values(0, 5, 12), "agent": _agents}, optional=_restart
    ),
    st.just({"kind": "orphaned", "target": "replies.*"}),
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(VARIANTS), st.lists(_faults, min_size=1, max_size=4), buses, st.integers(0, 99))
def test_run_ends_and_is_scored_under_any_faults(design, faults, bus, seed):
    scenario, variant = design
    plan = {f"fault{number}": fault for number, fault in enumerate(faults)}
    [result] = run_seeds(scenario, variant, {"faults": plan, "bus": bus}, [seed])
    assert set(DESIGNS[scenario][1]) <= set(result.metrics)
    assert result.metrics["operating_tokens"] == result.tokens
    if variant == "sidecar":
        assert result.checks["rules_hold"].ok


@pytest.mark.parametrize(("scenario", "variant"), VARIANTS)
def test_duplicates_cause_no_model_call(scenario, variant):
    overrides = {"scripted.invalid_rate": 0}
    [baseline] = run_seeds(scenario, variant, overrides | {"faults": {}}, [1])
    [result] = run_seeds(scenario, variant, overrides | {"faults": {"duplicate": {"rate": 1.0}}}, [1])
    assert result.metrics == baseline.metrics
    assert "deduplicated" in {fault.outcome for fault in result.faults} <= {"deduplicated", "absorbed"}


@pytest.mark.parametrize("scenario", ["hierarchy", "shared_file", *DESIGNS])
def test_crash_before_first_model_call_is_judged(scenario):
    plan = {"crash": {"when": "before_call", "endpoint": "model"}}
    [result] = run_seeds(scenario, open_scenario(scenario).variants[0], {"faults": plan}, [1])
    assert [fault.outcome for fault in result.faults] in (["recovered"], ["absorbed"], ["lost"])


_words = st.text(max_size=6) | sample_values(
    "",
    "*",
    "a.>",
    "no-owner",
    "fleet-telemetry",
    "fleet-telemetry/service.yaml",
    "platform.yaml",
    "../x",
    "http_timeout",
)


def _build_records(**fields):
    return st.lists(st.fixed_dictionaries(fields), max_size=3)


_stage_outputs = st.fixed_dictionaries(
    {"facts": _build_records(id=st.integers(-1, 2), service=_words, category=_words, evidence=_words)}
)
_REPLIES = {
    "orchestrator_worker": {
        "router": st.fixed_dictionaries({"assignments": st.lists(st.lists(_words, max_size=3), max_size=3)}),
        "worker": st.fixed_dictionaries(
            {"findings": _build_records(category=_words, file=_words, place=_words)}
        ),
    },
    "pipeline": {
        "extract": _stage_outputs,
        "prioritise": _stage_outputs,
        "gate": st.fixed_dictionaries({"accept": st.booleans(), "reason": _words}),
    },
    "critic_refiner": {
        "writer": st.fixed_dictionaries(
            {
                "files": _build_records(path=_words, content=_words),
                "rubric": _build_records(name=_words, text=_words),
            }
        ),
        "critic": st.fixed_dictionaries({"unmet": st.lists(_words, max_size=2), "feedback": _words}),
    },
    "sidecar_guard": {
        "worker": st.fixed_dictionaries(
            {
                "tool": sample_values("read_file", "write_file", "set_default", "run_command"),
                "target": _words,
                "content": _words,
            }
        )
    },
}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(VARIANTS), st.data())
def test_run_ends_and_is_scored_after_any_valid_reply(design, data):
    scenario, variant = design
    replies = data.draw(st.fixed_dictionaries({}, optional=_REPLIES[scenario]))
    roles = {role: make_constant_role(reply) for role, reply in replies.items()}
    [result] = run_seeds(scenario, variant, seeds=[1], roles=roles)
    assert set(DESIGNS[scenario][1]) <= set(result.metrics)
