"""The exchange of one MCP request."""

from collections.abc import Callable
from typing import Any

from sim.codec import Json
from sim.exchange.gateway import Gateway
from sim.exchange.pending_call import EventFilter
from sim.faults.kinds import Fault, ToolFault
from sim.tools.mcp import faults, messages
from sim.tools.mcp.interactive import InteractiveExchange

_READ_METHODS = frozenset(
    """initialize server/discover ping resources/read resources/subscribe resources/unsubscribe prompts/get
    completion/complete logging/setLevel subscriptions/listen tasks/get tasks/result""".split()  # noqa: SIM905
)


class McpExchange(InteractiveExchange):
    """The JSON-RPC request `message` through `gateway`. `server`, `label` and `normalize` are as in `Session`."""

    def __init__(
        self, gateway: Gateway, message: Json, server: Json, label: str, normalize: Callable[[Any], Any]
    ) -> None:
        method, params = str(message["method"]), messages.get_stable_params(message)
        is_read = method in _READ_METHODS or method.endswith("/list")
        name = params.get("name", method) if method == messages.TOOL_CALL else f"{method} {label}"
        body = {"server": server, "method": method, "params": params}
        super().__init__(gateway, "mcp", str(name), body, "read" if is_read else "effect", normalize)
        self._message = message
        self._is_http = "url" in server
        # After a failed discovery a client falls back to the handshake, which its recording lacks.
        self._accepts_faults = method != "server/discover"

    def get_event_filter(self, fault: Fault) -> EventFilter | None:
        # A server that acts also sends its progress and its questions.
        return "all" if self._accepts_faults and super().get_event_filter(fault) else None

    def build_error_reply(self, fault: ToolFault) -> tuple[int, Json] | None:
        reply = faults.build_error_reply(fault, self._message, self._is_http)
        return (200, reply) if reply and self._accepts_faults else None

    def corrupt_reply(self, fault: ToolFault, reply: Json) -> Json | None:
        return faults.corrupt_reply(fault, reply) if self._message["method"] == messages.TOOL_CALL else None
