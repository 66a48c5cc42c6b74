"""Derives a tree of work from a journal's causes and messages, with each node's state and model cost.

If the agents only report upward, each to one other agent, a node is an agent. Otherwise a node is a task: a
message, a request or a spawn, under the task that caused it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from math import fsum
from typing import Any

from sim.analysis.calls import iter_billed_calls
from sim.codec import encode
from sim.journal import events as e
from sim.llm.pricing import compute_call_cost
from sim.runtime.result import RunResult
from sim.scenario.services import MAIN

_INFRASTRUCTURE = ("bus", "faults")
_SUMMARY_DEPTH = 2  # the levels of a message's body that name its task
_MAX_DEPTH = 64  # a longer chain of hand-offs continues among siblings


@dataclass(eq=False)
class Node:
    """The work of `agent`. `subjects` are the correlation ids that its parent lacks."""

    agent: str
    parent: Node | None = None
    subjects: Sequence[str] = ()
    task: Any = None  # the body of the message, or the line of the request
    events: list[int] = field(default_factory=list)
    state: str = "done"
    has_failed: bool = False
    incidents: dict[str, None] = field(default_factory=dict)  # the kinds of its faults and problems
    costs: list[float | None] = field(
        default_factory=list
    )  # of each model call, also those of its descendants

    @property
    def cost(self) -> float | None:
        """The dollars of `costs`, or None if a model has no known price."""
        return None if None in self.costs else round(fsum(filter(None, self.costs)), 6)

    def iter_path(self) -> Iterator[Node]:
        """Yield this node, and then its ancestors."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def set_state(self, state: str, has_failed: bool) -> None:
        """Set `state` and `has_failed`."""
        self.state, self.has_failed = state, has_failed


def build_tree(result: RunResult) -> list[Node]:
    """Return the nodes of `result`, each after its parent, or none if no agent gave work to another."""
    events = result.events
    builder = _TreeBuilder(events, _find_supervisors(events))
    nodes_by_event = builder.nodes_by_event
    start_indexes = {event.call: index for index, event in enumerate(events) if type(event) is e.CallStarted}
    for start, end in iter_billed_calls(events):
        cost = compute_call_cost(start.model, end, result.scenario.prices)
        for node in nodes_by_event[start_indexes[start.call]].iter_path():
            node.costs.append(cost)
    for node in builder.nodes if result.error else ():
        if node.state == "done" and node not in builder.acknowledged:
            node.state = "unfinished"
    _apply_verdicts(events, builder.nodes, nodes_by_event)
    parents = {node.parent for node in builder.nodes}
    nodes = [
        node for node in builder.nodes if node.parent or node in parents or node.costs or node.has_failed
    ]
    return nodes if any(node.parent for node in nodes) else []


def _find_supervisors(events: Sequence[e.Event]) -> dict[str, str]:
    """Return the agent to which each agent reports, or nothing unless the messages form such a hierarchy."""
    senders = {
        event.message: event.actor
        for event in events
        if type(event) is e.Published and event.actor not in (MAIN, *_INFRASTRUCTURE) and not event.sent_as
    }
    receivers: dict[str, set[str]] = defaultdict(set)
    for event in events:
        if type(event) is e.Delivered and event.message in senders and event.actor != MAIN:
            receivers[senders[event.message]].add(event.actor)
    supervisors = {sender: min(names) for sender, names in receivers.items() if len(names) == 1}
    try:
        TopologicalSorter(receivers).prepare()
    except CycleError:
        return {}
    has_fan_in = len(set(supervisors.values())) < len(supervisors)
    return supervisors if has_fan_in and len(supervisors) == len(receivers) else {}


class _TreeBuilder:
    def __init__(self, events: Sequence[e.Event], supervisors: dict[str, str]) -> None:
        self.nodes: list[Node] = []
        self.nodes_by_event: list[Node] = []
        self._events = events
        self._supervisors = supervisors
        self._agents: dict[str, Node] = {}
        self._tasks: dict[tuple[Node, str, object], Node] = {}
        self._published: dict[int, int] = {}  # the event of each message
        self._handlers: dict[tuple[int, str | None], Node] = {}  # of a message in a group, if it is a task
        self._consumers: dict[str | None, str] = {
            event.group: event.actor for event in events if type(event) is e.Delivered
        }
        self.acknowledged: set[Node] = set()
        for index, event in enumerate(events):
            node = self._find_node(index, event)
            node.events.append(index)
            self.nodes_by_event.append(node)
            self._update_state(node, event)

    def _find_node(self, index: int, event: e.Event) -> Node:
        origin = None if event.cause is None else self.nodes_by_event[event.cause]
        if type(event) is e.Published:
            self._published[event.message] = index
        if not self._supervisors:
            match event:
                case e.Delivered():
                    return self._find_handler(event, event.actor)
                case e.Settled() | e.Returned():
                    return self._find_handler(event, self._consumers.get(event.group, event.group or "bus"))
                case e.ServiceRequest():
                    sender = self._find_own_node(origin, event.actor)
                    line = f"{event.method} {event.path}"
                    node = self._add_task(sender, event.server, index, event.subjects, line)
                    node.set_state("no response", True)
                    return node
                case e.ServiceResponse():
                    return self.nodes_by_event[event.request]
                case e.AgentStarted(life=1) if origin and origin.agent != event.agent:
                    self._agents[event.agent] = self._add_task(origin, event.agent, index, event.subjects)
                    return self._agents[event.agent]
        if type(event) is e.AgentCrashed:
            return self._find_own_node(origin, event.agent)
        return (
            origin if origin and event.actor in _INFRASTRUCTURE else self._find_own_node(origin, event.actor)
        )

    def _find_own_node(self, origin: Node | None, agent: str) -> Node:
        path = origin.iter_path() if origin else ()
        return next((node for node in path if node.agent == agent), None) or self._get_agent_node(agent)

    def _get_agent_node(self, agent: str) -> Node:
        missing = []
        name: str | None = agent
        while name is not None and name not in self._agents:
            missing.append(name)
            name = self._supervisors.get(name)
        for name in reversed(missing):
            self._agents[name] = Node(name, self._agents.get(self._supervisors.get(name, "")))
            self.nodes.append(self._agents[name])
        return self._agents[agent]

    def _find_handler(self, event: e.Delivered | e.Settled | e.Returned, agent: str) -> Node:
        """A message to an ancestor is a reply, and one with the same body as an earlier one is a retry."""
        index = self._published[event.message]
        sender, published = self.nodes_by_event[index], self._events[index]
        assert isinstance(published, e.Published)
        if handler := self._handlers.get((event.message, event.group)):
            return handler
        if ancestor := next((node for node in sender.iter_path() if node.agent == agent), None):
            return ancestor
        body = published.sent_as[1] if published.sent_as else published.body
        node = self._add_task(sender, agent, (published.subjects, encode(body)), published.subjects, body)
        self._handlers[event.message, event.group] = node
        return node

    def _add_task(
        self, parent: Node, agent: str, key: object, subjects: Sequence[str], task: Any = None
    ) -> Node:
        if (parent, agent, key) not in self._tasks:
            path = list(parent.iter_path())
            new_subjects = [name for name in subjects if all(name not in node.subjects for node in path)]
            self.nodes.append(Node(agent, path[len(path) > _MAX_DEPTH], new_subjects, task))
            self._tasks[parent, agent, key] = self.nodes[-1]
        return self._tasks[parent, agent, key]

    def _update_state(self, node: Node, event: e.Event) -> None:
        match event:
            case e.FaultInjected() | e.Problem():
                node.incidents[event.kind.replace("_", " ")] = None
            case e.Settled() if (
                event.message,
                event.group,
            ) in self._handlers and node not in self.acknowledged:
                if event.state == "acked":
                    self.acknowledged.add(node)
                    node.set_state("done", False)
                else:
                    node.set_state(event.state, event.state != "duplicate")
            case e.ServiceResponse():
                node.set_state(f"status {event.status}", event.status >= 400)
            case e.ServiceExited() if event.exit_code:
                self._get_agent_node(event.actor).set_state(f"exit code {event.exit_code}", True)
            case e.AgentCrashed():
                self._get_agent_node(event.agent).set_state("crashed", True)
            case e.AgentStarted() if event.life > 1:
                self._get_agent_node(event.agent).set_state("restarted", False)


def _apply_verdicts(events: Sequence[e.Event], nodes: Sequence[Node], nodes_by_event: Sequence[Node]) -> None:
    """Give each verdict to the last task for its subject alone, or else to the first node that worked on it."""
    tasks = {
        node.subjects[0]: node for node in nodes if len(node.subjects) == 1 and node.state != "duplicate"
    }
    workers: dict[str, Node] = {}
    for event, node in zip(events, nodes_by_event, strict=True):
        if isinstance(event, e.Delivered | e.Settled | e.CallStarted | e.ServiceRequest):
            for subject in event.subjects:
                workers.setdefault(subject, node)
    for index, event in enumerate(events):
        if type(event) is not e.Verdict:
            continue
        subject = event.subjects[0]
        if owner := tasks.get(subject) or workers.get(subject):
            owner.events.append(index)
            if not event.ok:
                owner.incidents |= {owner.state: None} if owner.has_failed else {}
                owner.set_state(event.outcome if subject in tasks else f"{subject} {event.outcome}", True)
            elif subject in tasks and not owner.has_failed:
                owner.set_state(event.outcome, False)


def summarize_task(node: Node, redact: Callable[[dict[str, Any]], dict[str, Any]]) -> str:
    """Return the distinct strings in the task of `node`, after `redact`, that its path does not already name."""
    known = {name for each in node.iter_path() for name in (each.agent, *each.subjects)}
    known.update(_iter_strings(node.parent and node.parent.task, _SUMMARY_DEPTH))
    strings = dict.fromkeys(_iter_strings(redact({"task": node.task})["task"], _SUMMARY_DEPTH))
    return ", ".join(text for text in strings if text and text not in known)


def _iter_strings(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item, depth - 1)
