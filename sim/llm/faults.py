"""The provider faults of a plan, in the forms in which a real API fails."""

from sim.duration import SECOND_NS
from sim.exchange.pending_call import TIMED_OUT, EventFilter, Failure
from sim.faults import kinds
from sim.faults.injector import FaultState
from sim.journal.events import CallFinished, CallStarted
from sim.llm.providers.base import GenerativeProvider
from sim.recording.call import Request

# These faults corrupt a real reply, which a retry then receives intact. The others reject the request.
EVENT_FILTERS: frozendict[str, EventFilter] = frozendict(
    stream_cut="half",
    early_stream_end="half",
    truncated="none",
    invalid_json="none",
    refusal="none",
    empty_reply="none",
    wrong_tool="none",
    wrong_arguments="none",
    repeated_tool_call="none",
)
FAULT_DETAILS = frozendict(
    rate_limited="the provider answered 429",
    shared_rate_limit="the shared allowance was used up, and the provider answered 429",
    overloaded="the provider answered {status}",
    outage="the provider was down, and answered 500",
    timeout="the provider never answered",
    no_reply="the provider neither answered nor closed the connection",
    stream_cut="the connection broke part-way through the reply",
    truncated="the reply stopped at max_tokens",
    invalid_json="the reply was cut where it was no longer valid",
    refusal="the model refused",
    empty_reply="the model ended its turn with no text",
    early_stream_end="the stream ended part-way through the reply, with no error",
    wrong_tool="the model called another tool",
    wrong_arguments="the model changed an argument of its tool call",
    repeated_tool_call="the model made its tool call twice",
)
_UNCONDITIONAL_KINDS = ("rate_limited", "overloaded", "timeout", "stream_cut", "truncated", "refusal")


def list_features(provider: GenerativeProvider, request: Request) -> tuple[str, ...]:
    """Return the properties of `request`, in the format of `provider`, that `list_applicable_kinds` reads."""
    body = request.body
    tools = provider.get_forced_tools(body) or provider.get_tools(body)
    features = {
        "generates": True,
        "stream": provider.is_stream(request),
        "schema": provider.get_schema(body),
        "several_tools": len(tools) > 1,
        "tool_parameters": any(schema.get("properties") for schema in tools.values()),
        "parallel_calls": tools and provider.allows_parallel_calls(body),
    }
    return tuple(name for name, is_present in features.items() if is_present)


def list_applicable_kinds(start: CallStarted, end: CallFinished | None) -> list[str]:
    """Return the kinds of provider fault for the call from `start` to `end`, in a run with built-in checks.

    The journal holds no reply, so a listed kind may still not apply, as to a tool call with no arguments.
    """
    features, has_tool_call = start.features, end is not None and end.status == "tool_use"
    conditions = dict.fromkeys(_UNCONDITIONAL_KINDS, True) | {
        "early_stream_end": "stream" in features,
        "empty_reply": end is not None and end.status == "end_turn" and "schema" not in features,
        "invalid_json": "schema" in features or has_tool_call,
        "wrong_tool": has_tool_call and "several_tools" in features,
        "wrong_arguments": has_tool_call and "tool_parameters" in features,
        "repeated_tool_call": has_tool_call and "parallel_calls" in features,
    }
    return [kind for kind, applies in conditions.items() if applies and "generates" in features]


class RateLimiter:
    """Token buckets that refill continuously, each stored as the time at which it will be full again."""

    def __init__(self) -> None:
        self._full_at_ns: dict[str, int] = {}

    def acquire_token(self, name: str, limit: kinds.SharedRateLimit, now_ns: int) -> int:
        """Take a token at `now_ns` from the bucket `name`, with `limit`. Return 0, or the nanoseconds to wait."""
        refill_ns = limit.per.ns // limit.requests
        full_at_ns = max(self._full_at_ns.get(name, 0), now_ns) + refill_ns
        wait_ns = full_at_ns - now_ns - refill_ns * limit.requests
        if wait_ns > 0:
            return -(-wait_ns // SECOND_NS) * SECOND_NS  # `retry-after` is in whole seconds
        self._full_at_ns[name] = full_at_ns
        return 0


def build_rejection(
    state: FaultState, provider: GenerativeProvider, limiter: RateLimiter, now_ns: int
) -> Failure | None:
    """Return the failure, in the format of `provider`, with which `state` rejects a request at `now_ns`.

    Return None if it does not. A shared rate limit takes a token from `limiter`.
    """
    match state.fault:
        case kinds.RateLimited(retry_after=retry_after):
            wait_ns = retry_after.ns
        case kinds.SharedRateLimit() as limit if wait_ns := limiter.acquire_token(state.name, limit, now_ns):
            pass
        case kinds.Overloaded():
            status = provider.overloaded_status
            return Failure("overloaded", status, provider.build_error(status, "Overloaded"))
        case kinds.Outage():
            return Failure("outage", 500, provider.build_error(500, "Internal server error"))
        case kinds.Timeout():
            return TIMED_OUT
        case _:
            return None
    return Failure(
        "rate_limited", 429, provider.build_error(429, "This request would exceed your rate limit."), wait_ns
    )
