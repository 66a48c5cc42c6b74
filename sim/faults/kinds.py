"""The tables of a fault plan. Each kind declares its injection point and its weight in a hunt."""

from typing import Annotated, ClassVar, Literal

import msgspec

from sim.codec import Count, Index, Rate, Settings
from sim.duration import Duration

InjectionPoint = Literal["publish", "routing", "agent", "call", "tool", "service"]
ToolProtocol = Literal["http", "connect", "mcp", "process", "function", "model"]


class Candidates(Settings, kw_only=True):
    """The messages that the seed shuffles into slots. Disabling one fault changes no other fault's slot."""

    count: Count  # how many such messages the run publishes
    sender: str = "*"
    except_subjects: tuple[str, ...] = ()


class Fault(Settings, kw_only=True, tag_field="kind"):
    """The selectors of every fault. With no `target`, `rate` or `count`, it is injected once."""

    injection_point: ClassVar[InjectionPoint]
    hunt_weight: ClassVar[int] = 3  # the relative frequency with which a hunt chooses the kind

    enabled: bool = True
    target: str | None = None  # a pattern for a correlation id or a subject
    agent: str | None = None  # a pattern for the sender, the agent that crashes, or the caller
    rate: Rate | None = None
    count: Count | None = None
    skip: Index = 0  # the number of initial matches to ignore
    slot: Index | None = None  # faults with the same slot match the same message
    start: Duration | None = None
    until: Duration | None = None
    corrective: bool = False  # match corrective copies too

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class MessageFault(Fault, kw_only=True):
    """Affects a message between its producer and its consumer."""

    injection_point = "publish"


class Malformed(MessageFault, kw_only=True, tag="malformed"):
    keep: tuple[str, ...] = ()  # the fields of the body that are kept


class Misrouted(MessageFault, kw_only=True, tag="misrouted"):
    to: str | None = None  # by default the seed picks a subject that another group reads
    field: str | None = None  # a field of the body that is rewritten to the new subject's last token


class Duplicate(MessageFault, kw_only=True, tag="duplicate"):
    hunt_weight = 5

    by: Literal["producer", "broker"] = "producer"  # only the receiver can detect the broker's copy
    after: Duration = Duration(0)


class Drop(MessageFault, kw_only=True, tag="drop"):
    """Loses the first delivery in transit, or its ack."""

    hunt_weight = 6

    what: Literal["delivery", "ack"] = "delivery"


class Delay(MessageFault, kw_only=True, tag="delay"):
    by: Duration = Duration(60)


class Crash(Fault, kw_only=True, tag="crash"):
    injection_point = "agent"
    hunt_weight = 9  # a crash has many forms

    when: Literal[
        "before_work", "during_call", "after_work", "before_call", "after_call", "before_io", "after_io"
    ] = "before_work"
    endpoint: str | None = None  # a pattern for the name of the call, or of the socket or file operation
    at: Duration | None = None  # crash `agent` at this time instead, whatever it is doing
    times: Count = 1  # the number of consecutive deliveries of the message that crash their consumer
    restart: bool = True
    restart_after: Duration = Duration(2)


class ServiceFault(Fault, kw_only=True):
    """Affects the services that `agent` matches, from the time `at`."""

    injection_point = "service"

    at: Duration = Duration(0)


class Stop(ServiceFault, kw_only=True, tag="stop"):
    """Sends SIGTERM, and kills the service if it is still running after `grace`."""

    grace: Duration = Duration(10)
    restart: bool = True
    restart_after: Duration = Duration(2)


class Pause(ServiceFault, kw_only=True, tag="pause"):
    """No thread of the service runs. Its connections stay open."""

    duration: Duration = Duration(30)


class Partition(ServiceFault, kw_only=True, tag="partition"):
    """Traffic with the services that `peer` matches is held until the partition heals, as TCP would retry it."""

    peer: str = "*"
    duration: Duration = Duration(30)
    one_way: bool = False  # only what `agent` sends is held


class Latency(ServiceFault, kw_only=True, tag="latency"):
    """Traffic with the services that `peer` matches takes `by` longer, in each direction."""

    peer: str = "*"
    by: Duration = Duration("200ms")
    duration: Duration | None = None  # by default, until the run ends


class ClockSkew(ServiceFault, kw_only=True, tag="clock_skew"):
    """The wall clock of the service is ahead, or `behind`. Its monotonic clock is unchanged."""

    by: Duration = Duration(60)
    behind: bool = False
    duration: Duration | None = None  # by default, until the run ends


class Orphaned(Fault, kw_only=True, tag="orphaned"):
    """No subscription covers the `target` subject, until a group is assigned to it."""

    injection_point = "routing"
    hunt_weight = 2


class ProviderFault(Fault, kw_only=True):
    """Fails a model call in the form in which the real API fails."""

    injection_point = "call"
    hunt_weight = 1  # these kinds have similar effects on an agent

    role: str | None = None


class RateLimited(ProviderFault, kw_only=True, tag="rate_limited"):
    retry_after: Duration = Duration(5)


class Overloaded(ProviderFault, kw_only=True, tag="overloaded"):
    pass


class Timeout(ProviderFault, kw_only=True, tag="timeout"):
    pass


class StreamCut(ProviderFault, kw_only=True, tag="stream_cut"):
    pass


class Truncated(ProviderFault, kw_only=True, tag="truncated"):
    pass


class InvalidJson(ProviderFault, kw_only=True, tag="invalid_json"):
    """The JSON that the model writes, as structured output or as tool arguments, does not parse."""


class EarlyStreamEnd(ProviderFault, kw_only=True, tag="early_stream_end"):
    """A streamed response ends half-way, before its stop reason, with no error."""


class WrongTool(ProviderFault, kw_only=True, tag="wrong_tool"):
    """The reply calls another of the offered tools, with valid arguments."""


class WrongArguments(ProviderFault, kw_only=True, tag="wrong_arguments"):
    """One argument of a tool call has another value that its schema allows."""


class RepeatedToolCall(ProviderFault, kw_only=True, tag="repeated_tool_call"):
    """The reply has a tool call twice, under two ids."""


class Refusal(ProviderFault, kw_only=True, tag="refusal"):
    pass


class Outage(ProviderFault, kw_only=True, tag="outage"):
    """Every call from `start` to `until` fails."""


class SharedRateLimit(ProviderFault, kw_only=True, tag="shared_rate_limit"):
    """All agents share one rate limit, and a call that exceeds it gets a 429."""

    requests: Count = 50
    per: Duration = Duration(60)


class ToolFault(Fault, kw_only=True):
    """Fails an HTTP request, an MCP call or a recorded function."""

    injection_point = "tool"
    protocols: ClassVar[tuple[ToolProtocol, ...]] = ("http", "mcp", "function")

    # A pattern for the name of the call, such as "POST api.example.com/charges" or a function's name.
    endpoint: str | None = None

    @property
    def reaches_host(self) -> bool:
        """Whether the host still acts on the request."""
        return True


class ConnectionRefused(ToolFault, kw_only=True, tag="connection_refused"):
    """A new connection is refused. For HTTP, the name of the call is "connect HOST:PORT"."""

    protocols = ("connect", "function")

    @property
    def reaches_host(self) -> bool:
        return False


class ConnectionReset(ToolFault, kw_only=True, tag="connection_reset"):
    """The connection breaks before the host has received the request."""

    @property
    def reaches_host(self) -> bool:
        return False


class HttpError(ToolFault, kw_only=True, tag="http_error"):
    """The response has an error status. An MCP tool returns an error result."""

    protocols = ("http", "mcp")

    status: Annotated[int, msgspec.Meta(ge=400, le=599)] = 503
    retry_after: Duration | None = None
    after_effect: bool = False  # the host acted first, as it may have behind a gateway's 502 or 504

    @property
    def reaches_host(self) -> bool:
        return self.after_effect


class SlowReply(ToolFault, kw_only=True, tag="slow_reply"):
    """The host acts, and its reply is late. With `endpoint = "model"`, a model's reply is."""

    protocols = ("http", "mcp", "process", "function", "model")

    by: Duration = Duration(60)


class NoReply(ToolFault, kw_only=True, tag="no_reply"):
    """The host acts, and then neither replies nor closes the connection. `endpoint` may be "model"."""

    protocols = ("http", "mcp", "model")


class StaleReply(ToolFault, kw_only=True, tag="stale_reply"):
    """A repeated request gets its previous reply, as from a cache or a job that stays pending."""

    @property
    def reaches_host(self) -> bool:
        return False


class ReplyLost(ToolFault, kw_only=True, tag="reply_lost"):
    """The host acts, and the connection breaks before its reply arrives."""


class TruncatedBody(ToolFault, kw_only=True, tag="truncated_body"):
    """The connection breaks after half of the response's body."""

    protocols = ("http",)


class EmptyReply(ToolFault, kw_only=True, tag="empty_reply"):
    """The call succeeds with an empty value of the same JSON type. With `endpoint = "model"`, with no text."""

    protocols = ("http", "mcp", "function", "model")


class WrongShape(ToolFault, kw_only=True, tag="wrong_shape"):
    """The call succeeds with null fields, a wrapped list, or an HTML page in place of its value."""


AnyFault = (
    Malformed
    | Misrouted
    | Duplicate
    | Drop
    | Delay
    | Crash
    | Orphaned
    | RateLimited
    | Overloaded
    | Timeout
    | StreamCut
    | Truncated
    | InvalidJson
    | EarlyStreamEnd
    | WrongTool
    | WrongArguments
    | RepeatedToolCall
    | Refusal
    | Outage
    | SharedRateLimit
    | ConnectionRefused
    | ConnectionReset
    | HttpError
    | SlowReply
    | NoReply
    | StaleReply
    | ReplyLost
    | TruncatedBody
    | EmptyReply
    | WrongShape
    | Stop
    | Pause
    | Partition
    | Latency
    | ClockSkew
)
