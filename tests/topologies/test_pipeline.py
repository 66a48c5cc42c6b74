from functools import partial

import pytest
from company_harness import list_outcomes, make_constant_role, run_seeds
from msgspec.structs import replace

import sim
from sim.topologies._common.scan import ScanTask
from sim.topologies.pipeline.messages import STAGES, Fact, StageInput, find_contract_violation

SEEDS = range(1, 21)
NO_ERRORS = {f"scripted.rates.{name}": 0 for name in ("overlook", "repair", "false_alarm")} | {
    "scripted.invalid_rate": 0
}
run_variant = partial(run_seeds, "pipeline", seeds=[2])


def sum_metric(results, name):
    return sum(result.metrics[name] for result in results)


def list_roles(result):
    return [call.role for call in result.of(sim.events.CallStarted) if call.role != "gate"]


def test_every_handoff_stops_more_faults_for_more_tokens():
    unchecked, checked = (run_variant(name, seeds=SEEDS) for name in ("no_checkpoint", "every_handoff"))
    assert sum_metric(checked, "reached_production") < sum_metric(unchecked, "reached_production")
    assert sum_metric(checked, "operating_tokens") > sum_metric(unchecked, "operating_tokens")
    assert sum_metric(unchecked, "gate_tokens") == sum_metric(unchecked, "caught") == 0


@pytest.mark.parametrize(("variant", "caught"), [("no_checkpoint", 0), ("end_only", 0), ("every_handoff", 2)])
def test_only_first_gate_can_catch_stage_one_faults(variant, caught):
    [result] = run_variant(variant, NO_ERRORS)
    metrics = result.metrics
    assert (metrics["caught"], metrics["reached_production"], metrics["planned"]) == (
        caught,
        2 - caught,
        9 + caught,
    )
    assert list_outcomes(result) == ["recovered" if caught else "lost"] * 2
    assert result.checks["plan_complete"].ok == bool(caught) and metrics["false_rejections"] == 0


def test_later_stage_repairs_moved_fact_but_not_dropped_one():
    [result] = run_variant("no_checkpoint", NO_ERRORS | {"scripted.rates.repair": 1})
    assert {fault.name: fault.outcome for fault in result.faults} == {"moved": "absorbed", "dropped": "lost"}


def test_rejection_without_retries_stops_pipeline():
    [result] = run_variant("every_handoff", NO_ERRORS | {"retries": 0})
    assert list_roles(result) == ["extract"] and not result.checks["released"].ok
    assert (result.metrics["caught"], result.metrics["reached_production"]) == (2, 0)


def test_false_rejection_of_last_stage_catches_no_earlier_fault():
    [result] = run_variant("end_only", NO_ERRORS | {"scripted.rates.false_alarm": 1})
    assert list_roles(result) == [*STAGES, "plan", "plan"]
    assert (result.metrics["false_rejections"], result.metrics["caught"]) == (3, 0)


@pytest.mark.parametrize("sees_contract", [True, False])
def test_gate_sees_only_input_output_and_contract(sees_contract):
    tasks = []

    def accept_output(run, task):
        tasks.append(task)
        return {"accept": True, "reason": ""}

    [result] = run_variant(
        "every_handoff", {"gate_sees_contract": sees_contract}, roles={"gate": accept_output}
    )
    contracts = result.scenario.settings["contracts"]
    assert [task.contract for task in tasks] == [
        contracts[stage] if sees_contract else None for stage in STAGES
    ]
    assert tasks[0].__struct_fields__ == ("contract", "input", "output")
    assert [task.input for task in tasks[1:]] == [StageInput(facts=task.output.facts) for task in tasks[:-1]]


@pytest.mark.parametrize(
    ("variant", "repeated_stages"),
    [("no_checkpoint", STAGES), ("end_only", STAGES), ("every_handoff", ["plan"])],
)
@pytest.mark.parametrize(
    "crash", [{"agent": "plan", "when": "during_call"}, {"agent": "runner", "when": "before_work", "skip": 3}]
)
def test_crash_resumes_from_last_checkpoint(variant, repeated_stages, crash):
    if "skip" in crash and variant == "every_handoff":
        crash = crash | {"skip": 6}  # the runner also receives three replies from the gate
    [result] = run_variant(variant, NO_ERRORS | {"faults": {"crash": crash}})
    assert list_roles(result) == [*STAGES, *repeated_stages]
    assert (result.metrics["resumes"], result.metrics["planned"]) == (1, 11)


def test_code_rejects_unknown_service_without_calling_gate():
    extract = make_constant_role(
        {"facts": [{"id": 1, "service": "a.* >", "category": "no-owner", "evidence": "x"}]}
    )
    [result] = run_variant("every_handoff", roles={"extract": extract})
    assert (
        not result.checks["released"].ok
        and result.metrics["gate_tokens"] == result.metrics["false_rejections"] == 0
    )


FACT = Fact(1, "shop", "no-owner", "owner: null", "low", 1, "Name an owner.")


@pytest.mark.parametrize(
    ("stage", "facts", "expected_message"),
    [
        ("extract", [replace(FACT, category="typo")], "unknown service or category"),
        ("classify", [replace(FACT, severity=None)], "has no severity"),
        ("classify", [], "exactly once"),
        ("plan", [FACT, FACT], "exactly once"),
        ("prioritise", [replace(FACT, rank=2)], "ranks are not 1 to 1"),
    ],
)
def test_find_contract_violation_reports_invalid_output(stage, facts, expected_message):
    sources = ScanTask(["no-owner"], {"shop/service.yaml": ""})
    stage_input = StageInput(sources) if stage == "extract" else StageInput(facts=[FACT])
    assert find_contract_violation(stage, stage_input, [FACT]) is None
    assert expected_message in find_contract_violation(stage, stage_input, facts)
