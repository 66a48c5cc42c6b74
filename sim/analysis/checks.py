"""The checks that need no code, which are judged from the journal of any program."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, get_args

from sim.analysis.attempts import CONNECT_PREFIX, MODEL_ENDPOINT, Attempt, find_polls, list_attempts
from sim.duration import Duration
from sim.journal.events import (
    Checked,
    Delivered,
    Event,
    FaultInjected,
    Problem,
    RequestSent,
    ServiceExited,
    Verdict,
)

CheckName = Literal[
    "exit_code", "no_duplicate_write", "no_lost_write", "terminates", "valid_conversation", "bounded_retries"
]
CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
INVALID_REQUEST = "invalid_request"  # the kind of `Problem` for a request that the provider would reject
DEFAULT_MAX_ATTEMPTS = 50
DEFAULT_MAX_POLL_TIME = Duration("1h")
# The faults after which a model asks for other tool calls, in a reply that is well-formed.
MODEL_DECISION_KINDS = ("wrong_tool", "wrong_arguments", "repeated_tool_call")
# The faults that leave a model's reply unusable, with a success status.
DAMAGED_REPLY_KINDS = ("refusal", "truncated", "invalid_json", "early_stream_end")
# The faults that put an invalid value in a reply with a success status.
INVALID_VALUE_KINDS = ("empty_reply", "wrong_shape")
# No client library reports a failed call with one of these.
PROGRAMMING_ERRORS = (
    KeyError,
    IndexError,
    TypeError,
    AttributeError,
    AssertionError,
    NameError,
    UnboundLocalError,
    ZeroDivisionError,
)
_CONTENT_KINDS = (*INVALID_VALUE_KINDS, *DAMAGED_REPLY_KINDS, *MODEL_DECISION_KINDS)
_WRITE_METHODS = ("POST ", "PUT ", "PATCH ", "DELETE ")
_SIMULATOR_PROBLEMS = (INVALID_REQUEST, "late_answer")  # these are not the program reporting a failure


class RunFacts(NamedTuple):
    """The journal of a run, and what the checks need besides it."""

    events: Sequence[Event]
    stall: str | None = None  # why the run was stopped, if it was a deadlock or a limit
    has_raised: bool = False  # an exception or a cassette miss ended the run
    exempt: Collection[str] = ()  # patterns for the endpoints that the checks ignore
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    max_poll_time: Duration = DEFAULT_MAX_POLL_TIME
    baseline: Sequence[Event] | None = None  # the journal without faults, if it is known
    crash_endpoints: Mapping[str, str] = frozendict()  # of each crash before a call, by the fault's name


def judge_checks(facts: RunFacts, names: Collection[str] = CHECK_NAMES) -> dict[str, str | None]:
    """Return, for each of the checks `names`, a description of its first violation in `facts`, or None."""
    attempts = _list_judged_attempts(facts.events, facts.exempt)
    return {name: next(find(facts, attempts), None) for name, find in _FINDERS.items() if name in names}


def _list_judged_attempts(events: Sequence[Event], exempt: Collection[str]) -> list[Attempt]:
    return [
        each
        for each in list_attempts(events)
        if not any(fnmatchcase(each.endpoint, pattern) for pattern in exempt)
    ]


def _group_writes(attempts: list[Attempt], by_shape: bool = False) -> dict[str, list[Attempt]]:
    """With `by_shape`, an unrecorded write joins the latest that differs only in times or random ids."""
    writes: dict[str, list[Attempt]] = defaultdict(list)
    identities: dict[str, str] = {}  # by shape
    for attempt in attempts:
        if isinstance(start := attempt.start, RequestSent) and attempt.is_write:
            if not (by_shape and attempt.is_assumed and start.shape in identities):
                identities[start.shape] = start.identity
            writes[identities[start.shape]].append(attempt)
    return writes


def _select_applied(writes: list[Attempt]) -> list[Attempt]:
    """Return the `writes` that the host may have applied, counting those with one idempotency key once."""
    applied: dict[object, Attempt] = {}
    for write in writes:
        assert isinstance(write.start, RequestSent)
        if write.may_have_taken_effect:
            applied.setdefault(write.start.idempotency_key or write.index, write)
    return list(applied.values())


def _find_duplicate_writes(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    """A program may repeat a write by design, so a repeat counts only if a fault or a failure can explain it."""
    faults = [(index, event) for index, event in enumerate(facts.events) if type(event) is FaultInjected]
    baseline_attempts = _list_judged_attempts(facts.baseline or (), facts.exempt)
    baseline_writes = _group_writes(baseline_attempts)
    surpluses = _count_applied(attempts) - _count_applied(baseline_attempts)
    for identity, writes in _group_writes(attempts, by_shape=True).items():
        applied = _select_applied(writes)
        if any(write.is_assumed for write in writes) and writes[0].endpoint not in surpluses:
            continue  # what looks like a retry is the next write of the baseline
        if len(applied) <= max(1, len(_select_applied(baseline_writes.get(identity, [])))):
            continue
        first, last = applied[0].index, applied[-1].index
        # A fault on a message or a model's reply can cause both writes.
        is_explained = any(
            index < last
            and (first < index or event.message is not None or event.kind in MODEL_DECISION_KINDS)
            for index, event in faults
        )
        if is_explained or not all(write.has_succeeded for write in applied[:-1]):
            yield f"{writes[0].endpoint} may have taken effect {len(applied)} times, with no stable idempotency key"


def _find_lost_writes(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    if _reports_failure(facts):
        return
    # A retry may have another body, so with a baseline a write is lost only if its endpoint has fewer.
    deficits = _count_applied(list_attempts(facts.baseline or ())) - _count_applied(attempts)
    for writes in _group_writes(attempts, by_shape=facts.baseline is None).values():
        is_missing = facts.baseline is None or writes[0].endpoint in deficits
        if is_missing and any(write.fault for write in writes) and not _select_applied(writes):
            yield f"{writes[0].endpoint} failed and was never applied, but the program reported success"
    for index, event in enumerate(facts.events):
        # A call that a crash prevented has no event, so only the fault's pattern says that it was a write.
        pattern = facts.crash_endpoints.get(event.name, "") if type(event) is FaultInjected else ""
        if not pattern.startswith(_WRITE_METHODS) or any(fnmatchcase(pattern, each) for each in facts.exempt):
            continue
        is_missing = facts.baseline is None or any(fnmatchcase(endpoint, pattern) for endpoint in deficits)
        if is_missing and not any(
            each.index > index and fnmatchcase(each.endpoint, pattern) for each in attempts
        ):
            yield f"{pattern} was never sent after a crash, but the program reported success"
    yield from _find_replaced_writes(facts, attempts)


def _find_replaced_writes(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    """A write is also lost if its content changed because the program took a failed call for a complete one."""
    shapes = {event.shape for event in facts.baseline or () if type(event) is RequestSent}
    failures: dict[tuple[str, str], Attempt] = {}  # by the actor and the endpoint, until a call succeeds
    for attempt in attempts:
        actor, endpoint = attempt.start.actor, attempt.endpoint
        if attempt.is_assumed and attempt.is_write and getattr(attempt.start, "shape", "") not in shapes:
            prefix = f"{endpoint} was sent with other content, and the program reported success, after"
            if (stream := failures.get((actor, MODEL_ENDPOINT))) and stream.fault_kind == "early_stream_end":
                yield f"{prefix} a model's stream ended early"
            if endpoint.startswith("PUT ") and (read := failures.get((actor, f"GET {endpoint[4:]}"))):
                yield f"{prefix} {read.endpoint} failed"
        if attempt.has_succeeded:
            failures.pop((actor, endpoint), None)
        elif attempt.fault_kind not in ("", "crash", "stale_reply", *INVALID_VALUE_KINDS):
            failures[actor, endpoint] = attempt


def _count_applied(attempts: list[Attempt]) -> Counter[str]:
    return Counter(
        each.endpoint for writes in _group_writes(attempts).values() for each in _select_applied(writes)
    )


def _reports_failure(facts: RunFacts) -> bool:
    for event in facts.events:
        match event:
            case ServiceExited(actor="main", exit_code=code) if code:
                return True
            case Problem(kind=kind) if kind not in _SIMULATOR_PROBLEMS:
                return True
            case Verdict(ok=False):
                return True
    return facts.has_raised or facts.stall is not None


def has_unrecovered_fault(
    events: Sequence[Event], baseline: Sequence[Event] = (), ignored_kinds: Collection[str] = ()
) -> bool:
    """Return True if a fault failed a call in `events` that never succeeded later, so that failing is correct.

    `baseline`, the journal without faults, tells the retry of a call from the next call to its endpoint. Faults of
    `ignored_kinds` do not count.
    """
    attempts, baseline_attempts = list_attempts(events), list_attempts(baseline)
    for position, attempt in enumerate(attempts):
        if attempt.fault_kind in ("", "crash", *ignored_kinds) or attempt.has_succeeded:
            continue
        expected = [each for each in baseline_attempts if each.endpoint == attempt.endpoint]
        actual = [each for each in attempts if each.endpoint == attempt.endpoint]
        if len(actual) >= len(expected) and _count_successes(actual) < _count_successes(expected):
            return True  # an equal call that follows by design is no retry
        keys = [each.start.key for each in expected]
        used_keys = {each.start.key for each in attempts[:position]}
        # A rejected model call has no key. It stands for the first call of the baseline that was still to come.
        key = attempt.start.key or next((each for each in keys if each not in used_keys), "")
        identity = getattr(attempt.start, "identity", "")
        if not any(
            retry.endpoint == attempt.endpoint
            and retry.has_succeeded
            and getattr(retry.start, "identity", "") == identity
            and (identity or retry.start.key == key or retry.start.key not in keys)
            for retry in attempts[position + 1 :]
        ):
            return True
    return False


def _count_successes(attempts: list[Attempt]) -> int:
    return sum(each.has_succeeded for each in attempts)


def _find_bad_exits(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    """A reply with a success status shows that the dependency was up, so it excuses no programming error."""
    endings = tuple(f"uncaught {kind.__name__}" for kind in PROGRAMMING_ERRORS)
    is_defect = any(type(each) is Checked and each.detail.endswith(endings) for each in facts.events)
    exits = (each for each in facts.events if type(each) is ServiceExited and each.actor == "main")
    for event in exits:
        if event.exit_code and not has_unrecovered_fault(
            facts.events, facts.baseline or (), _CONTENT_KINDS if is_defect else ()
        ):
            yield f"main exited with code {event.exit_code}"


def _find_stalls(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    if facts.stall is not None:
        yield facts.stall


def _find_unbounded_retries(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    """Reads of one endpoint cannot be told apart, so each one in the baseline adds `max_attempts` to the limit."""
    baseline_attempts = list_attempts(facts.baseline or ())
    call_counts, polls = Counter(map(_get_retry_key, baseline_attempts)), find_polls(baseline_attempts)
    failure_counts: Counter[tuple[str, str, str]] = Counter()
    last_indexes: dict[tuple[str, str, str], int] = {}
    first_stale_ns: dict[tuple[str, str, str], int] = {}
    for attempt in attempts:
        key = _get_retry_key(attempt)
        # A poll is bounded by a deadline, not by a count. To a poller, an invalid value also means "not yet".
        kind, start_ns = attempt.fault_kind, attempt.start.time_ns
        if kind == "stale_reply" or (key[:2] in polls and kind in INVALID_VALUE_KINDS):
            if start_ns - first_stale_ns.setdefault(key, start_ns) > facts.max_poll_time.ns:
                yield f"{key[0]} polled {key[1]} for more than {facts.max_poll_time}, and its reply never changed"
            continue
        first_stale_ns.pop(key, None)
        # A redelivery is the broker's retry, which its own settings bound.
        if failure_counts[key] and any(
            type(event) is Delivered and event.actor == key[0]
            for event in facts.events[last_indexes[key] : attempt.index]
        ):
            failure_counts[key] = 0
        last_indexes[key] = attempt.index
        failure_counts[key] = 0 if attempt.has_succeeded else failure_counts[key] + bool(attempt.fault)
        is_connection = attempt.endpoint.startswith(CONNECT_PREFIX)  # it may be for any call
        limit = facts.max_attempts * max(1, call_counts.total() if is_connection else call_counts[key])
        if failure_counts[key] > limit:
            yield f"{key[0]} made more than {limit} consecutive failed attempts at {key[1]}"


def _get_retry_key(attempt: Attempt) -> tuple[str, str, str]:
    return attempt.start.actor, attempt.endpoint, getattr(attempt.start, "identity", "")


def _find_invalid_requests(facts: RunFacts, attempts: list[Attempt]) -> Iterator[str]:
    return (
        event.detail for event in facts.events if type(event) is Problem and event.kind == INVALID_REQUEST
    )


_FINDERS: dict[CheckName, Callable[[RunFacts, list[Attempt]], Iterator[str]]] = {
    "exit_code": _find_bad_exits,
    "no_duplicate_write": _find_duplicate_writes,
    "no_lost_write": _find_lost_writes,
    "terminates": _find_stalls,
    "valid_conversation": _find_invalid_requests,
    "bounded_retries": _find_unbounded_retries,
}
