"""Reads and rewrites the JSON-RPC messages of MCP."""

from typing import Any

import msgspec

from sim.codec import Json

CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
CONNECTION_RESET = "ConnectionResetError"  # the failure that a fault injects, before any response header
TOOL_CALL = "tools/call"
_PREFIX = "io.modelcontextprotocol/"
_PROTOCOL_VERSION = f"{_PREFIX}protocolVersion"  # in every request of the versions that have no handshake
_SUBSCRIPTION_ID = f"{_PREFIX}subscriptionId"
_VOLATILE_META = frozenset(
    ("progressToken", "traceparent", "tracestate", "baggage", "sentry-trace", f"{_PREFIX}clientInfo")
)


def parse_message(data: bytes) -> Json | None:
    """Return the JSON-RPC message in `data`, or None if it holds anything else."""
    try:
        message = msgspec.json.decode(data)
    except ValueError, msgspec.DecodeError:
        return None
    return message if isinstance(message, dict) and message.get("jsonrpc") == "2.0" else None


def get_params(message: Json) -> Json:
    """Return the named parameters of `message`, which may be empty."""
    return _get_object(message, "params")


def get_meta(message: Json) -> Json:
    """Return the `_meta` parameter of `message`, which may be empty."""
    return _get_object(get_params(message), "_meta")


def is_self_contained(message: Json) -> bool:
    """Return True if `message` is a request in a protocol version that has no handshake."""
    return _PROTOCOL_VERSION in get_meta(message)


def is_opening_request(message: Json) -> bool:
    """Return True if `message` can be the first of an MCP session, and of no other JSON-RPC protocol."""
    has_version = isinstance(get_params(message).get("protocolVersion"), str)
    return is_self_contained(message) or (message.get("method") == "initialize" and has_version)


def get_stable_params(request: Json) -> Json:
    """Return the parameters of `request`, without those that differ between two equal requests."""
    params = {
        name: value for name, value in get_params(request).items() if name not in ("_meta", "clientInfo")
    }
    meta = {name: value for name, value in get_meta(request).items() if name not in _VOLATILE_META}
    return params | {"_meta": meta} if meta else params


def is_related(message: Json, request: Json) -> bool:
    """Return True if the server's `message` names `request`, by its progress token or as a subscription."""
    if message.get("method") == PROGRESS:
        return get_params(message).get("progressToken") == get_meta(request).get("progressToken")
    return bool(get_meta(message).get(_SUBSCRIPTION_ID) == request["id"])


def relate_message(message: Json, request: Json) -> Json:
    """Return the server's `message` with the progress token and the subscription id of `request`."""
    if message.get("method") == PROGRESS:
        return message | {
            "params": get_params(message) | {"progressToken": get_meta(request).get("progressToken")}
        }
    for field in ("params", "result"):
        content = _get_object(message, field)
        if _SUBSCRIPTION_ID in (meta := _get_object(content, "_meta")):
            return message | {field: content | {"_meta": meta | {_SUBSCRIPTION_ID: request["id"]}}}
    return message


def build_notification(method: str, **params: Any) -> Json:
    """Return the notification `method` with `params`."""
    return {"jsonrpc": "2.0", "method": method, "params": params}


def _get_object(parent: Json, name: str) -> Json:
    value = parent.get(name)
    return value if isinstance(value, dict) else {}
