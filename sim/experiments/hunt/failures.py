"""Decides which outcomes of a run are defects of the program, and which are correct responses to its faults."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import dropwhile
from traceback import walk_tb
from typing import Literal, NamedTuple

from sim.analysis.attempts import MODEL_ENDPOINT, list_attempts
from sim.analysis.calls import iter_finished_calls
from sim.analysis.checks import (
    CHECK_NAMES,
    DAMAGED_REPLY_KINDS,
    INVALID_VALUE_KINDS,
    MODEL_DECISION_KINDS,
    PROGRAMMING_ERRORS,
    has_unrecovered_fault,
    judge_checks,
)
from sim.errors import SimError
from sim.faults.kinds import Crash, Partition, Pause, Stop
from sim.journal.events import Checked, Event, FaultInjected, OutsideCall, ServiceExited
from sim.recording.miss import CassetteMiss
from sim.runtime.result import RunResult
from sim.scenario.services import MAIN

_REQUEST_CHECKS = ("no_duplicate_write", "no_lost_write", "valid_conversation")
_CONNECTION_ERROR = re.compile("Connect|Disconnected|ProtocolError|ReadError|WriteError|BrokenPipe|URLError")


class Failure(NamedTuple):
    """Two runs fail in the same way if these are equal."""

    type: Literal["check", "error"]
    name: str  # of the check, or of the exception
    location: tuple[str, int] | None = None  # the function and line that raised it


class Judgement(NamedTuple):
    failures: list[Failure]
    is_loud: bool = False  # it exited with an error or raised, which was correct


def judge_run(
    result: RunResult,
    get_baseline: Callable[[], Sequence[Event]],
    requested_checks: Collection[str],
    requested_kinds: Collection[str],
) -> Judgement:
    """Return the failures of `result`, expected or not. A check that failed before a cassette miss is one.

    `get_baseline` returns the journal of the same seed without faults. `requested_checks` and `requested_kinds`
    are those that the user named.
    """
    failed = [check.name for check in result.checks.values() if not check.ok]
    is_program, is_loud = bool(result.scenario.services), False
    stated = {event.name for event in result.of(Checked)} - ({"exit_code"} if is_program else set())
    if builtin := [name for name in failed if name in CHECK_NAMES and name not in stated]:
        details = judge_checks(result.get_facts(get_baseline()), builtin)
        excused = {name for name in builtin if details[name] is None}
        if "exit_code" in builtin and (
            _has_exited_during_outage(result)
            or _has_reported_bad_reply(result)
            or has_corrupt_value(result, get_baseline, requested_kinds)
        ):
            excused.add("exit_code")
        is_loud = "exit_code" in excused
        # An agent that makes the calls for which its model asks has not retried anything.
        kinds = {event.kind for event in result.of(FaultInjected)}
        if kinds.intersection(MODEL_DECISION_KINDS).difference(requested_kinds):
            excused.add("no_duplicate_write")
        if _is_waiting_at_event_limit(result) or not (is_program or "terminates" in requested_checks):
            excused.add("terminates")  # a topology's stall is reported as its error
        failed = [name for name in failed if name not in excused]
    failures = [Failure("check", name) for name in failed]
    error = result.error
    if not error or isinstance(error, CassetteMiss) or "terminates" in failed:
        return Judgement(failures, is_loud)
    if _is_waiting_at_event_limit(result):
        return Judgement(failures)
    if _is_call_error(error) and has_unrecovered_fault(result.events, get_baseline()):
        return Judgement(failures, is_loud=True)
    if not isinstance(error, SimError) and has_corrupt_value(result, get_baseline, requested_kinds):
        return Judgement(failures, is_loud=True)
    frames = [] if isinstance(error, SimError) else list(walk_tb(error.__traceback__))
    location = (frames[-1][0].f_code.co_name, frames[-1][1]) if frames else None
    return Judgement([*failures, Failure("error", type(error).__name__, location)])


def list_assumed_endpoints(result: RunResult) -> list[str]:
    """Return the endpoints in `result` that got the recorded reply of a different request."""
    return list(dict.fromkeys(event.name for event in result.of(OutsideCall) if event.assumed))


def select_certain_failures(judgement: Judgement, result: RunResult, endpoints: Collection[str]) -> Judgement:
    """Return `judgement` of `result` without the failures that an assumed reply of `endpoints` may have caused.

    A later read gets its recorded reply, which lacks the changed content, so only what the program sent is certain.
    """
    attempts = list_attempts(result.events) if endpoints else []
    later = dropwhile(lambda each: not (each.is_assumed and each.endpoint in endpoints), attempts)
    if all(each.is_write or each.endpoint == MODEL_ENDPOINT for each in later):
        return judgement
    return judgement._replace(failures=[each for each in judgement.failures if each.name in _REQUEST_CHECKS])


def has_corrupt_value(
    result: RunResult, get_baseline: Callable[[], Sequence[Event]], requested_kinds: Collection[str]
) -> bool:
    """Return True if a tool in `result` returned an invalid value, by a fault that is not in `requested_kinds`.

    It has broken its contract, so any exception is a correct response. `get_baseline` is as for `judge_run`.
    """
    kinds = {event.kind for event in result.of(FaultInjected)}
    corrupting = kinds.intersection(INVALID_VALUE_KINDS).difference(requested_kinds)
    return bool(corrupting) and has_unrecovered_fault(result.events, get_baseline(), kinds - corrupting)


def has_damaged_tool_call(
    result: RunResult, baseline: Sequence[Event], requested_kinds: Collection[str]
) -> bool:
    """Return True if a fault in `result`, not of `requested_kinds`, cut the arguments of a tool call of `baseline`."""
    keys = {start.key for start, end in iter_finished_calls(baseline) if end.status == "tool_use"}
    kinds = {"truncated", "invalid_json"}.difference(requested_kinds)
    return any(each.fault_kind in kinds and each.start.key in keys for each in list_attempts(result.events))


def _has_reported_bad_reply(result: RunResult) -> bool:
    """Return True if `main` died of a timeout after a slow reply, or chose to fail after a damaged model reply.

    In both cases later calls may have succeeded, since a deadline or an exit code can cover several calls.
    """
    detail, kinds = result.checks["exit_code"].detail, {event.kind for event in result.of(FaultInjected)}
    if "uncaught" in detail:
        return not kinds.isdisjoint(("slow_reply", "no_reply")) and "Timeout" in detail
    return not kinds.isdisjoint(DAMAGED_REPLY_KINDS)


def _has_exited_during_outage(result: RunResult) -> bool:
    """Return True if `main` failed while another service was down, or from the connection that this broke."""
    detail, exit_ns = result.checks["exit_code"].detail, result.of(ServiceExited)[-1].time_ns
    for event in result.of(FaultInjected):
        match fault := result.scenario.faults[event.name]:
            case Crash() | Stop() if fault.agent != MAIN:
                down_ns = fault.restart_after.ns + (fault.grace.ns if isinstance(fault, Stop) else 0)
                is_down = not fault.restart or exit_ns <= event.time_ns + down_ns
            case Pause() | Partition():
                is_down = exit_ns <= event.time_ns + fault.duration.ns
            case _:
                continue
        if _CONNECTION_ERROR.search(detail) or (is_down and "AssertionError" not in detail):
            return True
    return False


def _is_call_error(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_call_error, error.exceptions))
    return not isinstance(error, (SimError, *PROGRAMMING_ERRORS))


def _is_waiting_at_event_limit(result: RunResult) -> bool:
    """A program that polls or sends heartbeats can reach the limit while a slow reply is still to come."""
    return len(result.events) > result.scenario.limits.events and any(
        each.end is None and each.fault_kind == "slow_reply" for each in list_attempts(result.events)
    )
