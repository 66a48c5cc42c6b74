"""Scripted replies for the stages and the gate. They depend only on the prompt, the playbook and the rates."""

from collections.abc import Callable

from msgspec.structs import replace

import sim
from sim.topologies._common.scan import ScanTask, detect_risks
from sim.topologies.pipeline.messages import Fact, GateReply, GateTask, Stage, StageOutput, StageTask

_HIGH_SEVERITY_CATEGORIES = ("hard-coded-secret", "open-to-internet", "no-backup")


def respond_as_gate(prompt: sim.Prompt) -> GateReply:
    """Reject the output in `prompt` if it lacks a fact of the input, unless the rates say otherwise."""
    task = prompt.task(GateTask)
    if task.input.sources:
        expected_facts = _extract_facts(prompt, task.input.sources)
    else:  # a later stage may have moved a fact to the service that its evidence names
        evidence = {fact.evidence for fact in task.output.facts}
        expected_facts = [fact for fact in task.input.facts if fact.evidence not in evidence]
    output_keys = {fact.key for fact in task.output.facts}
    for fact in expected_facts:
        if fact.key not in output_keys and not prompt.chance("overlook", fact.key):
            return GateReply(False, f"{fact.service} should have a {fact.category} fact")
    if prompt.chance("false_alarm" if task.contract else "false_alarm_without_contract"):
        return GateReply(False, "the output is not what this stage should produce")
    return GateReply(True, "the output agrees with the input")


def _extract_facts(prompt: sim.Prompt, sources: ScanTask) -> list[Fact]:
    return [
        Fact(number, finding.file.partition("/")[0], finding.category, f"{finding.file} has {finding.place}")
        for number, finding in enumerate(detect_risks(prompt, sources), 1)
    ]


def _read_facts(prompt: sim.Prompt) -> list[Fact]:
    """At the rate `repair`, a stage notices that a fact's evidence names another service."""
    return [
        replace(fact, service=fact.evidence.partition("/")[0])
        if prompt.chance("repair", str(fact.id))
        else fact
        for fact in prompt.task(StageTask).input.facts
    ]


def _respond_as_extract(prompt: sim.Prompt) -> StageOutput:
    sources = prompt.task(StageTask).input.sources
    return StageOutput(_extract_facts(prompt, sources) if sources else [])


def _respond_as_classify(prompt: sim.Prompt) -> StageOutput:
    return StageOutput(
        [
            replace(fact, severity="high" if fact.category in _HIGH_SEVERITY_CATEGORIES else "medium")
            for fact in _read_facts(prompt)
        ]
    )


def _respond_as_prioritise(prompt: sim.Prompt) -> StageOutput:
    facts = sorted(_read_facts(prompt), key=lambda fact: fact.severity != "high")
    return StageOutput([replace(fact, rank=rank) for rank, fact in enumerate(facts, 1)])


def _respond_as_plan(prompt: sim.Prompt) -> StageOutput:
    facts = _read_facts(prompt)
    return StageOutput([replace(fact, action=f"Fix {fact.category} in {fact.service}.") for fact in facts])


RESPONDERS: dict[Stage, Callable[[sim.Prompt], StageOutput]] = {
    "extract": _respond_as_extract,
    "classify": _respond_as_classify,
    "prioritise": _respond_as_prioritise,
    "plan": _respond_as_plan,
}
