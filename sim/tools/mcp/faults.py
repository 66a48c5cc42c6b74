"""Tool faults, in the forms in which an MCP server or its transport produces them."""

from typing import Any

import msgspec

from sim.codec import Json
from sim.faults.kinds import ConnectionReset, EmptyReply, HttpError, ReplyLost, ToolFault
from sim.tools.mcp.messages import CONNECTION_RESET, TOOL_CALL, is_self_contained
from sim.tools.value_faults import MAINTENANCE_PAGE, corrupt_value

_INTERNAL_ERROR = -32603


def build_error_reply(fault: ToolFault, request: Json, is_http: bool) -> Json | None:
    """Return the reply to `request` under `fault`, or None if it is no connection or HTTP error.

    `is_http` is False for stdio, where a connection breaks because the server exits.
    """
    if isinstance(fault, ConnectionReset | ReplyLost):
        return {"failure": CONNECTION_RESET}
    if not isinstance(fault, HttpError):
        return None
    message = f"The upstream service answered {fault.status}."
    if request["method"] == TOOL_CALL:
        result: Json = {"content": [{"type": "text", "text": message}], "isError": True}
        return {"result": result | {"resultType": "complete"} if is_self_contained(request) else result}
    if not is_http:
        return {"error": {"code": _INTERNAL_ERROR, "message": message}}
    headers = {"retry-after": f"{fault.retry_after.seconds:g}"} if fault.retry_after else {}
    return {
        "http": {"status": fault.status, "headers": headers | {"content-type": "text/plain"}, "body": message}
    }


def corrupt_reply(fault: ToolFault, reply: Json) -> Json | None:
    """Return `reply` as `fault` corrupts a tool's value, or None if it has none. The envelope stays valid."""
    result = reply.get("result") or {}
    if result.get("isError") or not isinstance(result.get("content"), list):
        return None
    corrupted_result = result | {
        "content": [
            block | {"text": _corrupt_text(fault, block["text"])} if "text" in block else block
            for block in result["content"]
        ]
    }
    match result.get("structuredContent"):
        case {"result": value, **others} if not others:  # how an SDK wraps a value that is not an object
            corrupted_result["structuredContent"] = {"result": _corrupt_structure(fault, value)}
        case value if value is not None:
            corrupted_result["structuredContent"] = _corrupt_structure(fault, value)
    return None if corrupted_result == result else {"result": corrupted_result}


def _corrupt_structure(fault: ToolFault, value: Any) -> Any:
    return _corrupt_text(fault, value) if isinstance(value, str) else corrupt_value(fault, value)


def _corrupt_text(fault: ToolFault, text: str) -> str:
    try:
        return msgspec.json.encode(corrupt_value(fault, msgspec.json.decode(text))).decode()
    except msgspec.DecodeError:
        return "" if isinstance(fault, EmptyReply) else MAINTENANCE_PAGE
