"""Delays that are aimed at the program's timers, and at its concurrent operations."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import isqrt

from msgspec.structs import replace

from sim.analysis.attempts import list_attempts
from sim.duration import SECOND_NS, Duration
from sim.experiments.hunt.behaviour import get_behaviour
from sim.experiments.hunt.single_faults import CallSite, SingleFault, list_call_sites, list_single_faults
from sim.experiments.hunt.trial import Probe, Trial
from sim.faults.kinds import Delay, NoReply, SlowReply
from sim.journal.events import (
    CallFinished,
    CallStarted,
    Delivered,
    Event,
    FileEdited,
    Noted,
    OutsideCall,
    Published,
    RequestSent,
)
from sim.runtime.result import RunResult

_MILLISECOND_NS = 1_000_000
_MAX_DELAY_NS = 660 * SECOND_NS  # above the 10-minute timeout of the providers' SDKs
_RESOLUTION_NS = 2 * _MILLISECOND_NS
_MAX_BISECTION_RUNS = 40
_MAX_ALIGNMENT_COUNT = 4
_EVENT_WINDOW = 200
_OPERATIONS = (CallStarted, CallFinished, RequestSent, OutsideCall, Published, Delivered, FileEdited, Noted)


def probe_timers(trial: Trial, baseline: RunResult, site: CallSite) -> Probe:
    """Bisect the delay of the reply at `site` in `trial`, whose result is `baseline`, wherever behaviour changes.

    Each change is a timer of the program. The search ends just before and just after it, and so passes through any
    window between two behaviours, such as a timeout that fires after the effect but before its reply.
    """

    def delay_reply(delay_ns: int) -> Trial:
        return trial.append_fault(SlowReply(by=Duration(f"{delay_ns}ns"), **site.build_selectors()))

    slowest = yield delay_reply(_MAX_DELAY_NS)
    behaviours = {0: get_behaviour(baseline), _MAX_DELAY_NS: get_behaviour(slowest)}
    # A timer usually fires when the caller next acts, so those delays are tried before any midpoint.
    reply_ns = (site.attempt.end or site.attempt.start).time_ns
    actor = site.attempt.start.actor
    reactions = [
        each.time_ns - reply_ns for each in slowest.events if each.actor == actor and each.time_ns > reply_ns
    ]
    hints = [each + offset for each in reactions[:1] for offset in (_MILLISECOND_NS, -_MILLISECOND_NS)]
    for _ in range(_MAX_BISECTION_RUNS):
        for low, high in pairwise(sorted(behaviours)):
            if high - low > _RESOLUTION_NS and behaviours[low] != behaviours[high]:
                break
        else:
            return
        floor = max(low, 100 * _MILLISECOND_NS)
        midpoint = isqrt(floor * high) if high > 8 * floor else (low + high) // 2
        delay_ns = next((each for each in hints if low < each < high), midpoint // 1_000 * 1_000)
        behaviours[delay_ns] = get_behaviour((yield delay_reply(delay_ns)))


def list_untimed_endpoints(result: RunResult) -> list[str]:
    """Return the endpoints whose caller in `result` waited for the slowest reply, and so may have no timeout."""
    faults = result.scenario.faults
    names = {name for name, each in faults.items() if type(each) is SlowReply and each.by.ns >= _MAX_DELAY_NS}
    return [
        each.endpoint
        for each in (list_attempts(result.events) if names else ())
        if each.fault
        and each.fault.name in names
        and each.has_succeeded
        # The timeout of a function or a subprocess may be inside it.
        and getattr(each.start, "protocol", "model") in NoReply.protocols
    ]


def iter_alignments(baseline: RunResult) -> Iterator[SingleFault]:
    """Yield delays that make an operation in `baseline` coincide with a concurrent one, or come just after it."""
    events, sites = baseline.events, list_call_sites(baseline)
    indexes = {id(event): index for index, event in enumerate(events)}
    ends = [indexes[id(site.attempt.end)] if site.attempt.end else len(events) for site in sites]
    for site, end_index in zip(sites, ends, strict=True):
        for rank, delay in enumerate(_list_delays(events, end_index)):
            slow_reply = SlowReply(by=delay, **site.build_selectors())
            yield SingleFault(slow_reply, site.attempt.index, site.priority + 1 + rank)
    deliveries = {event.message: indexes[id(event)] for event in reversed(baseline.of(Delivered))}
    for fault, index, priority in list_single_faults(baseline):
        if isinstance(fault, Delay):
            end_index = deliveries.get(getattr(events[index], "message", -1), len(events))
            for rank, delay in enumerate(_list_delays(events, end_index)):
                yield SingleFault(replace(fault, by=delay), index, priority + 2 * rank)


def _list_delays(events: Sequence[Event], index: int) -> list[Duration]:
    """Return the delays of the event `index` that move it, or its next steps, onto operations that it did not cause."""
    if index >= len(events):
        return []
    descendants, other_times = {index}, set()
    for position in range(index + 1, min(index + _EVENT_WINDOW, len(events))):
        event = events[position]
        if event.cause in descendants:
            descendants.add(position)
        elif isinstance(event, _OPERATIONS):
            other_times.add(event.time_ns)
    own_times = sorted({events[each].time_ns for each in descendants})[:3]
    gaps = (other - own for own in own_times for other in sorted(other_times) if other >= own)
    nearest = list(dict.fromkeys(gaps))[:_MAX_ALIGNMENT_COUNT]
    return [
        Duration(f"{gap + offset}ns") for gap in nearest for offset in (0, _MILLISECOND_NS) if gap + offset
    ]
