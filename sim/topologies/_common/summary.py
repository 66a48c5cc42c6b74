"""Summarizes a journal for scoring."""

from collections.abc import Sequence

import msgspec

from sim import events
from sim.topologies._common.messages import DUPLICATE_NOTE, Request

# The problems that an agent can detect and log. Only the checker detects the others.
_LOGGED_KINDS = ("no_report", "request_missing", "gave_up", "write_dropped")


class JournalSummary:
    def __init__(self, journal: Sequence[events.Event]) -> None:
        self.sent_requests: dict[str, tuple[str, Request]] = {}  # message id -> sender and request
        self.received_requests: dict[str, dict[str, Request]] = {}  # by agent, then by message id
        self.finished_agents: set[str] = set()  # their model replied, or they needed no model call
        self.logged_errors: dict[str, str] = {}  # subject -> detail of its first logged problem
        self.shown_needs: set[str] = set()  # the ids of the needs in the reviewer's prompt
        self.reviewed_keys: set[str] = set()
        self.break_causes: dict[str, str] = {}  # need id -> kind of the last problem that broke it
        self.broken_ns = 0  # total time with at least one broken need, up to the last event
        self.ack_counts: dict[str, int] = {}  # message id -> copies that were processed as new
        self.message_ids: dict[int, str] = {}  # by message number
        self.faults: dict[int, events.FaultInjected] = {}  # by event index
        self.agents_by_fault: dict[int, str] = {}  # for crashes and provider faults
        self._timed_out_agents: set[str] = set()
        self._callers: dict[int, str] = {}
        self._broken_count = previous_ns = 0
        for index, event in enumerate(journal):
            if self._broken_count:
                self.broken_ns += event.time_ns - previous_ns
            previous_ns = event.time_ns
            self._add_event(index, event)

    def has_completed(self, agent: str) -> bool:
        """Return True if `agent` finished, and no lead timed out waiting for its report."""
        return agent in self.finished_agents and agent not in self._timed_out_agents

    def _add_event(self, index: int, event: events.Event) -> None:
        match event:
            case events.Noted():
                self._add_note(event)
            case events.Published():
                self.message_ids[event.message] = event.id
            case events.Settled(state="acked"):
                id_ = self.message_ids[event.message]
                self.ack_counts[id_] = self.ack_counts.get(id_, 0) + (event.note != DUPLICATE_NOTE)
            case events.CallStarted():
                self._callers[event.call] = event.actor
            case events.FaultInjected():
                self.faults[index] = event
                if event.call in self._callers:  # a crash can precede its call
                    self.agents_by_fault[index] = self._callers[event.call]
            case events.AgentCrashed() if event.cause is not None:
                self.agents_by_fault[event.cause] = event.agent
            case events.Problem() if event.kind in _LOGGED_KINDS:
                for subject in event.subjects:
                    self.logged_errors.setdefault(subject, event.detail)
                if event.kind == "no_report":
                    self._timed_out_agents.add(event.subjects[0])

    def _add_note(self, note: events.Noted) -> None:
        data = note.data
        match note.kind:
            case "sent":
                self.sent_requests[data["id"]] = note.actor, msgspec.convert(data["request"], Request)
            case "heard":
                self.received_requests[note.actor] = msgspec.convert(data["requests"], dict[str, Request])
            case "finished":
                self.finished_agents.add(note.actor)
            case "shown":
                self.shown_needs, self.reviewed_keys = set(data["needs"]), set(data["keys"])
            case "need_broken":
                self.break_causes[data["need"]] = data["by"]
                self._broken_count += 1
            case "need_mended":
                self._broken_count -= 1
