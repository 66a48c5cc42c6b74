"""Names the cause of each bad outcome, and selects the events that lead to it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from msgspec import Struct

from sim.analysis.incidents import BadOutcome, Incident, IncidentIndex, select_probable_causes
from sim.errors import SimError
from sim.experiments.explain.counterfactual import (
    RUN_SUBJECT,
    Counterfactuals,
    Rerun,
    RerunEvidence,
    get_bad_outcomes,
    get_error_name,
    index_incidents,
)
from sim.experiments.explain.story import StoryLine, build_story
from sim.journal.events import FaultInjected, Problem, Settled
from sim.journal.formatting import truncate_line
from sim.runtime.result import RunResult

UNEXPLAINED = "unexplained"
_LOSSLESS_KINDS = ("duplicate", "delay")  # neither loses a message
_MAX_CAUSE_DEPTH = 100  # a chain of causes can span the whole journal
_OUTCOME_FORMATS = {
    "verdict": "{}",
    "check": "failed the check {}",
    "message": "has a message that was {} and never handled",
    "error": "stopped with {}",
}


class Finding(Struct, frozen=True):
    """One subject that ended badly or, under `Explanation.repaired`, one that recovered."""

    variant: str
    seed: int
    model: str
    subject: str
    outcome: str
    first_problem: str
    story: list[StoryLine]
    lines_left_out: int = 0
    failed_checks: list[str] = []  # those that name this subject
    fault: str | None = None  # the first problem's name in the plan, if it was injected
    necessary: list[str] | None = None  # without any one of these faults, it does not happen
    minimal_set: list[str] | None = None  # these faults cause it, and no subset of them does
    unanswered: str | None = None  # why the reruns were inconclusive


class Explanation(Struct, frozen=True):
    """The result of `sim.explain`."""

    findings: list[Finding]
    repaired: list[Finding]  # a message was lost or parked, and its subject ended well
    reruns: int = 0

    @classmethod
    def combine(cls, runs: Sequence[Explanation]) -> Explanation:
        """Return one explanation that contains all those in `runs`."""
        return cls(
            [finding for run in runs for finding in run.findings],
            [finding for run in runs for finding in run.repaired],
            sum(run.reruns for run in runs),
        )


def explain_run(
    result: RunResult,
    rerun: Rerun | None = None,
    *,
    reruns: int | None = None,
    error: str | None = None,
    only: Collection[str] = (),
) -> Explanation:
    """Return the explanation of `result`, confirmed by up to `reruns` calls of `rerun` if it is given.

    `error` is the name of the error that stopped a stored run. `only` restricts the subjects.
    """
    incident_index = index_incidents(result)
    analysis = _RunAnalysis(result, incident_index)
    counterfactuals = Counterfactuals(result, rerun, reruns) if rerun and result.scenario.faults else None
    bad_outcomes = get_bad_outcomes(incident_index, error or get_error_name(result))
    findings = [
        analysis.explain_outcome(subject, outcomes, counterfactuals)
        for subject, outcomes in bad_outcomes.items()
        if subject in only or not only
    ]
    repaired = [
        analysis.explain_recovery(subject, incidents)
        for subject, incidents in incident_index.incidents.items()
        if (subject in only or not only)
        and subject not in bad_outcomes
        and any(type(result.events[each.event]) is Settled for each in incidents)
    ]
    return Explanation(findings, repaired, counterfactuals.rerun_count if counterfactuals else 0)


class _RunAnalysis:
    def __init__(self, result: RunResult, incident_index: IncidentIndex) -> None:
        self._index = incident_index
        self._result = result
        self._events = incident_index.events
        self._events_by_subject: dict[str, list[int]] = defaultdict(list)
        self._upstream: list[int | None] = []  # the nearest fault or problem among each event's causes
        self._first_injections: dict[str, Incident] = {}
        for index, event in enumerate(self._events):
            for subject in event.subjects:
                self._events_by_subject[subject].append(index)
            upstream = None if event.cause is None else self._upstream[event.cause]
            self._upstream.append(index if isinstance(event, FaultInjected | Problem) else upstream)
            if type(event) is FaultInjected:
                self._first_injections.setdefault(event.name, Incident(event.kind, index, event.name))

    def explain_outcome(
        self, subject: str, outcomes: list[BadOutcome], counterfactuals: Counterfactuals | None
    ) -> Finding:
        """Return the finding for the first of the `outcomes` of `subject`, confirmed by any `counterfactuals`."""
        outcome = outcomes[0]
        is_run_level = subject == RUN_SUBJECT or subject in self._index.run_level_subjects
        incidents = self._run_level_suspects if is_run_level else self._list_suspects(subject)
        first = next((incident for incident in incidents if not incident.repaired), None)
        evidence = RerunEvidence()
        if counterfactuals:
            suspects = [
                each.fault for each in sorted(incidents, key=lambda each: each.repaired) if each.fault
            ]
            evidence = counterfactuals.collect_evidence((subject, outcome.type, outcome.name), suspects)
            first, incidents = self._apply_evidence(first, incidents, evidence, is_run_level)
        if not is_run_level and first:
            incidents = self._select_related(
                [first, *_select_needed(incidents, first, evidence.minimal)], incidents
            )
        indexes = (
            range(len(self._events)) if is_run_level and not incidents else self._events_by_subject[subject]
        )
        story, omitted_count = build_story(self._index, indexes, incidents, first, outcome.event)
        if outcome.type == "error":
            story.append(
                StoryLine(len(self._events), self._result.virtual_seconds, self._describe_error(outcome.name))
            )
        return Finding(
            self._result.variant,
            self._result.seed,
            self._result.model,
            subject,
            "failed"
            if is_run_level and outcome.type == "check"
            else _OUTCOME_FORMATS[outcome.type].format(outcome.name),
            first.kind if first else UNEXPLAINED,
            story,
            omitted_count,
            [each.name for each in outcomes if each.type == "check"],
            first.fault if first else None,
            *evidence,
        )

    def explain_recovery(self, subject: str, incidents: list[Incident]) -> Finding:
        """Return the finding for a `subject` that ended well despite its `incidents`."""
        losses = [incident for incident in incidents if type(self._events[incident.event]) is Settled]
        is_repaired = all(incident.repaired_by is not None for incident in losses)
        incidents = [
            each
            for each in self._select_related(losses, incidents)
            if type(self._events[each.event]) is not Problem
        ]
        first = next(each for each in incidents if each in losses or each.kind not in _LOSSLESS_KINDS)
        verdict = self._index.verdicts.get(subject)
        story, omitted_count = build_story(
            self._index, self._events_by_subject[subject], incidents, None, verdict
        )
        return Finding(
            self._result.variant,
            self._result.seed,
            self._result.model,
            subject,
            "was repaired" if is_repaired else "ended well without a message that went astray",
            first.kind,
            story,
            omitted_count,
            fault=first.fault,
        )

    def _list_suspects(self, subject: str) -> list[Incident]:
        incidents = self._index.incidents.get(subject, [])
        if all(incident.repaired for incident in incidents):
            return _sort_by_event(incidents + self._find_inherited_incidents(subject))
        return _sort_by_event(incidents + self._find_agent_incidents(incidents))

    @cached_property
    def _run_level_suspects(self) -> list[Incident]:
        """The suspects for a run-level outcome: one incident of each fault and problem, unrepaired if any."""
        incidents = chain.from_iterable(self._index.incidents.values())
        suspects: dict[str, Incident] = {}
        for incident in sorted(incidents, key=lambda each: (each.repaired, not each.is_lossless, each.event)):
            suspects.setdefault(incident.fault or incident.kind, incident)
        if any(not incident.repaired for incident in suspects.values()):
            return _sort_by_event(list(suspects.values()))
        causes = select_probable_causes(list(suspects.values()))
        return _sort_by_event([replace(each, repaired=each not in causes) for each in suspects.values()])

    def _describe_error(self, error: str) -> str:
        if get_error_name(self._result) != error:  # a cassette keeps only the name
            return f"the run stopped with {error}"
        line = truncate_line(self._result.error_line or "")
        return (
            line.removeprefix(f"{error}: ")
            if isinstance(self._result.error, SimError)
            else f"{line} was raised"
        )

    def _select_related(self, chosen: list[Incident], incidents: list[Incident]) -> list[Incident]:
        """Return those of `incidents` that are in `chosen` or affect the same messages."""
        get_family = self._index.recoveries.get_family
        events = {incident.event for incident in chosen}
        families = {get_family(incident.reference.message) for incident in chosen if incident.reference}
        return [
            each
            for each in incidents
            if each.event in events or (each.reference and get_family(each.reference.message) in families)
        ]

    def _find_agent_incidents(self, incidents: list[Incident]) -> list[Incident]:
        """Return the earlier incidents of any agent that the first unrepaired problem names."""
        first = next(incident for incident in incidents if not incident.repaired)
        event, seen_events = self._events[first.event], {incident.event for incident in incidents}
        agents = self._index.agents.intersection(event.subjects) if type(event) is Problem else ()
        agent_incidents = (incident for agent in agents for incident in self._index.incidents[agent])
        return [
            each
            for each in agent_incidents
            if each.event < first.event and not each.repaired and each.event not in seen_events
        ]

    def _find_inherited_incidents(self, subject: str) -> list[Incident]:
        """Return the unrepaired incidents of other subjects among the causes of the events of `subject`."""
        seen_events = {incident.event for incident in self._index.incidents.get(subject, [])}
        inherited = []
        for index in dict.fromkeys(self._upstream[index] for index in self._events_by_subject[subject]):
            event = None if index is None or index in seen_events else self._events[index]
            if index is not None and isinstance(event, FaultInjected | Problem):
                incident = Incident(event.kind, index, event.name if type(event) is FaultInjected else None)
                inherited += [incident] if index in self._unrepaired else []
        return inherited

    @cached_property
    def _unrepaired(self) -> set[int]:
        incidents = chain.from_iterable(self._index.incidents.values())
        return {each.event for each in incidents if each.repaired_by is None}

    def _find_injection(self, name: str, problem: Incident | None) -> Incident:
        """Return the injection of the fault `name` nearest among the causes of `problem`, or else its first."""
        index = problem.event if problem else None
        for _ in range(_MAX_CAUSE_DEPTH):
            if problem is None or index is None:
                break
            for subject in self._events[index].subjects:
                for each in self._index.incidents.get(subject, ()):
                    if each.fault == name and each.event < problem.event:
                        return Incident(each.kind, each.event, name)
            index = self._events[index].cause
        return self._first_injections[name]

    def _apply_evidence(
        self, first: Incident | None, incidents: list[Incident], evidence: RerunEvidence, is_run_level: bool
    ) -> tuple[Incident | None, list[Incident]]:
        """Return the first problem and the incidents to show, without the faults that `evidence` rules out."""
        if evidence.minimal is None and not evidence.necessary:
            return first, incidents
        names = evidence.minimal if evidence.minimal is not None else evidence.necessary or []
        needed = [incident for incident in incidents if incident.fault in names]
        absent = set(names) - {incident.fault for incident in needed}
        elsewhere = [self._find_injection(name, first) for name in self._first_injections if name in absent]
        if not needed and not elsewhere:
            # It happens without faults too. A fault remains the cause only if it ended the work this time.
            remaining = [each for each in incidents if not each.repaired and not each.is_lossless]
            problems = [each for each in remaining if type(self._events[each.event]) is Problem]
            return next(iter(problems or ([] if is_run_level else remaining)), None), incidents
        shown = _sort_by_event([*(needed if is_run_level else incidents), *elsewhere])
        if first and not first.fault and not is_run_level and type(self._events[first.event]) is not Settled:
            needed = _sort_by_event([*needed, first])
        # A fault on other work may only have moved the timing, so the subject's incidents come first.
        unrepaired = [incident for incident in needed if incident.is_lossless or not incident.repaired]
        return (unrepaired or elsewhere or needed)[0], shown


def _select_needed(incidents: list[Incident], first: Incident, minimal: list[str] | None) -> list[Incident]:
    """Return the incidents that a story needs: the faults in `minimal`, and the unrepaired problems."""
    if minimal is None:
        return [each for each in incidents if each.is_lossless or not each.repaired]
    return [
        each
        for each in incidents
        if each.fault in minimal or not (each.fault or each.repaired or each.event < first.event)
    ]


def _sort_by_event(incidents: list[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda incident: incident.event)
