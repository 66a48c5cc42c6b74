"""Enumerates each fault that applies to each call and message in a journal."""

import glob
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args
from urllib.parse import urlsplit

from msgspec.structs import replace

from sim.analysis.attempts import Attempt, find_polls, list_attempts
from sim.duration import SECOND_NS, Duration
from sim.experiments.hunt.service_faults import iter_service_faults, list_crashable_services
from sim.faults import kinds
from sim.faults.kinds import AnyFault
from sim.journal.events import (
    AgentStarted,
    CallFinished,
    CallStarted,
    Delivered,
    FaultInjected,
    Published,
)
from sim.llm.faults import list_applicable_kinds
from sim.recording.redaction import REDACTED
from sim.runtime.result import RunResult

_CLASSES: dict[str, Any] = {kind.__struct_config__.tag: kind for kind in get_args(AnyFault)}
_SDK_ATTEMPT_COUNT = 3  # with the default retries of the providers' SDKs
_OCCURRENCE_PRIORITY = 4  # a repeat of a call is likely to run the same code as the first
# A program has few handlers: for an exception, an error status, a timeout, and an unexpected value. An outage reaches
# each retry of a handler as well as its first branch, so one outage for each handler comes before any variation.
# Each fault has its rank when it is injected once, and as an outage.
_TOOL_FAULTS: tuple[tuple[kinds.ToolFault, int, int], ...] = (
    (kinds.ReplyLost(), 4, 0),
    (kinds.HttpError(), 5, 0),
    (kinds.ConnectionReset(), 5, 2),
    (kinds.NoReply(), 2, 9),
    (kinds.SlowReply(), 6, 8),
    (kinds.EmptyReply(), 5, 9),
    (kinds.HttpError(status=504, after_effect=True), 7, 4),
    (kinds.HttpError(status=429, retry_after=Duration(2)), 7, 4),
    (kinds.WrongShape(), 6, 10),
    (kinds.TruncatedBody(), 8, 11),
    (kinds.HttpError(status=500), 8, 11),
    (kinds.ConnectionRefused(), 8, 11),
)
_MODEL_RANKS: frozendict[str, tuple[int, int | None]] = frozendict(
    early_stream_end=(0, None),
    rate_limited=(9, 1),
    refusal=(2, 9),
    empty_reply=(7, 5),
    truncated=(3, 9),
    invalid_json=(3, 9),
    overloaded=(8, 4),
    timeout=(8, 9),
)
_DEFAULT_MODEL_RANK = 5
_POLL_TIME_FACTOR = 1.25  # leaves room for a long polling interval


class SingleFault(NamedTuple):
    fault: AnyFault
    event_index: int  # of the event that it matches
    priority: int  # lower is tried earlier


class CallSite(NamedTuple):
    attempt: Attempt
    occurrence: int  # the number of earlier attempts by its caller at its endpoint
    priority: int  # grows with the number of those that also came after the same endpoint

    def build_selectors(self) -> dict[str, Any]:
        """Return the fields with which a tool fault or a crash matches only this attempt."""
        agent, endpoint = escape_pattern(self.attempt.start.actor), escape_pattern(self.attempt.endpoint)
        return {"agent": agent, "endpoint": endpoint, "skip": self.occurrence}


def escape_pattern(name: str) -> str:
    """Return a pattern that matches `name`, with a wildcard for each redacted credential."""
    return glob.escape(name.replace(REDACTED, "\0")).replace("\0", "*")


def list_crashable_agents(result: RunResult) -> set[str]:
    """Return the names of the agents or services in `result` that a hunt crashes."""
    return set(list_crashable_services(result) or (event.agent for event in result.of(AgentStarted)))


def list_call_sites(result: RunResult) -> list[CallSite]:
    """Return the calls in `result` that a fault can match."""
    counts: Counter[tuple[str, str]] = Counter()
    edge_counts: Counter[tuple[str, str, str]] = Counter()
    last_endpoints: dict[str, str] = {}
    sites = []
    for attempt in list_attempts(result.events):
        # No fault is injected into MCP's discovery, since the client would fall back to an unrecorded handshake.
        is_tool = hasattr(attempt.start, "protocol") and not attempt.endpoint.startswith("server/discover ")
        if is_tool or _list_model_kinds(attempt):
            actor, endpoint = attempt.start.actor, attempt.endpoint
            edge = actor, last_endpoints.get(actor, endpoint), endpoint
            sites.append(CallSite(attempt, counts[actor, endpoint], _OCCURRENCE_PRIORITY * edge_counts[edge]))
            counts[actor, endpoint] += 1
            edge_counts[edge] += 1
            last_endpoints[actor] = endpoint
    return sites


def list_single_faults(result: RunResult, is_endless: bool = False) -> list[SingleFault]:
    """Return every fault that applies to a call or a message in `result`, and every crash point.

    An outage lasts until the end of the run if `is_endless`.
    """
    sites = list_call_sites(result)
    agents = list_crashable_agents(result)
    call_counts = Counter(site.attempt.endpoint for site in sites)
    max_attempts = result.scenario.checks.max_attempts
    faults = list(_iter_message_faults(result, agents))
    faults += [SingleFault(fault, len(result.events), rank) for rank, fault in iter_service_faults(result)]
    faults += _iter_stuck_polls(sites, result.scenario.checks.max_poll_time)
    hosts: set[str] = set()
    for site in sites:
        attempt = site.attempt
        # An outage outlasts the limit of `bounded_retries`, and then ends, so that an endless loop is a short run.
        outage_count = max_attempts * call_counts[attempt.endpoint] + 2
        if isinstance(attempt.start, CallStarted):
            ranked = list(_iter_model_faults(site, outage_count))
        else:
            ranked = list(_iter_tool_faults(site, outage_count))
        if attempt.start.actor in agents:
            ranked += [
                (0 if attempt.is_write else 2, kinds.Crash(when="after_call", **site.build_selectors())),
                (3, kinds.Crash(when="before_call", **site.build_selectors())),
            ]
        if getattr(attempt.start, "protocol", "") == "http" and (host := _get_host(attempt)) not in hosts:
            hosts.add(host)
            endpoint = f"connect {escape_pattern(host)}:*"
            ranked += [
                (5, kinds.ConnectionRefused(endpoint=endpoint)),
                (6, kinds.ConnectionRefused(endpoint=endpoint, count=max_attempts * len(sites) + 2)),
            ]
        if is_endless:
            ranked = [
                (rank, replace(fault, count=None, rate=1.0) if (fault.count or 0) > max_attempts else fault)
                for rank, fault in ranked
            ]
        faults += [SingleFault(fault, attempt.index, site.priority + rank) for rank, fault in ranked]
    return faults


def _get_host(attempt: Attempt) -> str:
    return urlsplit(f"//{attempt.endpoint.partition(' ')[2]}").hostname or "*"


def _list_model_kinds(attempt: Attempt) -> list[str]:
    if not isinstance(attempt.start, CallStarted):
        return []
    return list_applicable_kinds(
        attempt.start, attempt.end if isinstance(attempt.end, CallFinished) else None
    )


def _iter_model_faults(site: CallSite, outage_count: int) -> Iterator[tuple[int, AnyFault]]:
    selectors = site.build_selectors()
    yield 2, kinds.NoReply(**selectors)
    yield 6, kinds.SlowReply(**selectors)
    for kind in _list_model_kinds(site.attempt):
        fault = _CLASSES[kind](
            **{key: value for key, value in selectors.items() if hasattr(_CLASSES[kind], key)}
        )
        rank, outage_rank = _MODEL_RANKS.get(kind, (_DEFAULT_MODEL_RANK, None))
        yield rank, fault
        if outage_rank is not None:
            yield outage_rank, replace(fault, count=outage_count)
        if (
            kind == "overloaded"
        ):  # a client's SDK retries, so one rejection rarely reaches the program's own code
            yield 1, replace(fault, count=_SDK_ATTEMPT_COUNT)


def _iter_tool_faults(site: CallSite, outage_count: int) -> Iterator[tuple[int, AnyFault]]:
    protocol = getattr(site.attempt.start, "protocol", "")
    offset = 0 if site.attempt.is_write else 1
    for fault, rank, outage_rank in _TOOL_FAULTS:
        if protocol in fault.protocols and (protocol != "mcp" or _applies_to_mcp(fault, site)):
            once: Any = replace(fault, **site.build_selectors())
            yield rank + offset, once
            yield outage_rank + offset, replace(once, count=outage_count)


def _applies_to_mcp(fault: kinds.ToolFault, site: CallSite) -> bool:
    match fault:
        case kinds.HttpError():  # an error result has no status
            return fault.status == kinds.HttpError().status
        case kinds.EmptyReply() | kinds.WrongShape():  # only a tool's result has a value to corrupt
            return getattr(site.attempt.start, "is_effect", False)
    return True


def _iter_stuck_polls(sites: list[CallSite], poll_time: Duration) -> Iterator[SingleFault]:
    """Yield a fault that outlasts `poll_time` for each endpoint that its caller reads until the reply changes."""
    for index in find_polls([site.attempt for site in sites]).values():
        site = sites[index]
        until = Duration(
            site.attempt.start.time_ns // SECOND_NS + round(_POLL_TIME_FACTOR * poll_time.seconds)
        )
        fault = kinds.StaleReply(rate=1.0, until=until, **site.build_selectors())
        yield SingleFault(fault, site.attempt.index, site.priority)


def _iter_message_faults(result: RunResult, agents: set[str]) -> Iterator[SingleFault]:
    unmatched = {event.message for event in result.of(Published) if event.corrects}
    copies = {event.message for event in result.of(FaultInjected) if event.kind == "duplicate"}
    matches: Counter[tuple[type, str, str | None]] = Counter()
    occurrences: Counter[tuple[type, str]] = Counter()
    for index, event in enumerate(result.events):
        faults: list[AnyFault]
        if type(event) is Published and event.actor != "bus" and event.message not in unmatched | copies:
            faults = [kinds.Duplicate(), kinds.Drop(), kinds.Malformed(), kinds.Delay()]
            if result.scenario.bus.delivery == "at_least_once":
                faults.append(kinds.Drop(what="ack"))
        elif type(event) is Delivered and event.attempt == 1 and event.message not in unmatched:
            faults = [kinds.Crash(when="after_work"), kinds.Crash()] if event.actor in agents else []
        else:
            continue
        subject = event.subjects[0] if event.subjects else None
        selectors: dict[str, Any] = {
            "target": subject and escape_pattern(subject),
            "agent": escape_pattern(event.actor),
            "skip": matches[type(event), event.actor, subject],
            "count": 1,
        }
        priority = _OCCURRENCE_PRIORITY * occurrences[type(event), event.actor]
        for rank, fault in enumerate(faults):
            yield SingleFault(replace(fault, **selectors), index, priority + 2 * rank)
        occurrences[type(event), event.actor] += 1
        matches.update((type(event), event.actor, each) for each in (None, *event.subjects))
