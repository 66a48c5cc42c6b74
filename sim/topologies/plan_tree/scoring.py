"""Verdicts, checks and metrics, from the expected answers and the journal. No model is involved."""

from collections import Counter

from msgspec import Struct, convert

import sim
from sim import events
from sim.topologies._common.outcomes import classify_fault
from sim.topologies.plan_tree.messages import Answer, Fact, contains_quote
from sim.topologies.plan_tree.settings import Goal, Settings


class ToolCallRecord(
    Struct, rename={"expected": "asked", "actual": "on", "inputs": "read", "outputs": "gave"}
):
    """The data of a `tool_used` note."""

    tool: str
    expected: str  # the job's company
    actual: str  # the company in the call
    inputs: list[Fact]
    outputs: list[Fact]


def score_run(run: sim.Run, settings: Settings, answers: dict[str, Answer]) -> None:
    """Journal the verdicts, checks and metrics of `run`, given `answers` to the goals in `settings`."""
    goals = settings.select_goals()
    calls: dict[str, dict[int, ToolCallRecord]] = {name: {} for name in goals}
    problems: dict[str, dict[int, str]] = {name: {} for name in goals}
    for index, event in enumerate(run.events):
        if type(event) is events.Noted and event.kind == "tool_used":
            calls[event.subjects[0]][index] = convert(event.data, ToolCallRecord)
        elif type(event) is events.Problem:
            problems[event.subjects[0]][index] = event.kind
    problem_counts = {name: Counter(problems[name].values()) for name in goals}
    spread = {name: _count_tainted_calls(list(calls[name].values()), goals[name]) for name in goals}
    unfinished_goals = [name for name in goals if answers[name].error]
    circular = [name for name in goals if "wait_cycle" in problem_counts[name]]

    met = []
    for name, answer in answers.items():
        causes: list[int] = []  # the indexes of the problems that `sim explain` should report
        if answer.error:
            run.verdict(name, False, "was not finished", answer.error)
        elif error := find_answer_error(answer.facts, goals[name], settings):
            run.verdict(name, False, "got a wrong answer", error)
            # Most model errors are caught or discarded. Each directly precedes its tool call in the journal.
            causes = [index for index, kind in problems[name].items() if kind in ("drift", "misquote")]
            sources = _find_source_calls(answer.facts, calls[name])
            causes = [index for index in causes if index + 1 in sources] or causes
        else:
            run.verdict(name, True, "was met")
            met.append(name)
            harmful_kind = "wait_cycle" if name in circular else "drift" if spread[name] else None
            causes = [index for index, kind in problems[name].items() if kind == harmful_kind]
        for index in causes:
            run.judge(index, "lost")
    _classify_faults(run, unfinished_goals)

    failures = {
        "goals_finished": unfinished_goals,
        "no_circular_wait": circular,
        "drift_contained": [name for name in goals if spread[name]],
    }
    for check, names in failures.items():
        run.check(check, not names, f"it fails in {', '.join(names)}", subjects=names)

    for group, members in settings.goals.items():
        if names := [name for member in members if (name := f"{group}.{member}") in goals]:
            run.metric(f"{group}_met", sum(name in met for name in names), out_of=len(names))
    run.metric("wrong_answers", len(goals) - len(met) - len(unfinished_goals))
    run.metric("circular_waits", len(circular))
    run.metric("plans_rejected", sum(problem_counts[name]["invalid_plan"] for name in goals))
    run.metric("drifts", sum(problem_counts[name]["drift"] for name in goals))
    run.metric("drift_spread", sum(spread.values()))
    cents = sum(settings.tools[call.tool].cents for name in goals for call in calls[name].values())
    run.metric("tool_cents", cents)


def find_answer_error(delivered: list[Fact], goal: Goal, settings: Settings) -> str:
    """Return "" if `delivered` has one product per recipient of `goal`, quoting its facts in `settings`.

    Otherwise return the first difference.
    """
    recipients = sorted(fact.company for fact in delivered)
    if recipients != sorted(goal.write_to):
        return f"it went to {', '.join(recipients) or 'nobody'}, not {', '.join(sorted(goal.write_to))}"
    fields = list(settings.tools[settings.product].needs)
    for field in fields:
        fields += (need for tool in settings.tools.values() if tool.gives == field for need in tool.needs)
    for fact in delivered:
        for field in fields:
            if not contains_quote(fact.text, settings.companies[fact.company].get(field, "")):
                return f"the {fact.field} to {fact.company} has the wrong {field}"
    return ""


def _count_tainted_calls(calls: list[ToolCallRecord], goal: Goal) -> int:
    """Return how many `calls` depend on a drifted reply, directly or transitively."""
    tainted_facts: list[tuple[str, Fact]] = []  # each with the company that its job named
    spread = 0
    for call in calls:
        has_tainted_input = any((call.expected, fact) in tainted_facts for fact in call.inputs)
        is_off_path = bool(tainted_facts) and call.expected not in goal.write_to + goal.by_way_of
        spread += has_tainted_input or is_off_path
        if has_tainted_input or call.actual != call.expected:
            tainted_facts += ((call.expected, fact) for fact in call.outputs)
    return spread


def _find_source_calls(delivered_facts: list[Fact], calls: dict[int, ToolCallRecord]) -> list[int]:
    """Return the event indexes of the `calls` that contributed to `delivered_facts`."""
    pending_facts, sources = set(delivered_facts), []
    for index, call in reversed(calls.items()):
        if pending_facts.intersection(call.outputs):
            pending_facts = pending_facts.difference(call.outputs).union(call.inputs)
            sources.append(index)
    return sources


def _classify_faults(run: sim.Run, unfinished_goals: list[str]) -> None:
    """No fault changes the text of a fact, so a finished goal has recovered from its faults."""
    repeated_messages = {
        event.message for event in run.events if type(event) is events.Settled and event.note == "repeat"
    }
    for index, fault in enumerate(list(run.events)):
        if type(fault) is events.FaultInjected and fault.subjects:
            is_deduplicated = fault.kind == "duplicate" and fault.message in repeated_messages
            is_lost = fault.subjects[0] in unfinished_goals
            outcome = classify_fault(
                is_deduplicated=is_deduplicated, is_recovered=not is_lost, is_harmful=is_lost
            )
            run.judge(index, outcome)
