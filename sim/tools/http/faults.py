"""Tool faults, in the forms in which an HTTP server or its connection produces them."""

import msgspec

from sim.codec import Json
from sim.faults.kinds import ConnectionReset, EmptyReply, HttpError, ReplyLost, ToolFault, TruncatedBody
from sim.tools.http.response import decode_body, encode_body
from sim.tools.value_faults import MAINTENANCE_PAGE, corrupt_value


def build_error_reply(fault: ToolFault) -> tuple[int, Json] | None:
    """Return the status and reply for `fault`, or None if it is no connection or HTTP error."""
    if isinstance(fault, ConnectionReset | ReplyLost):
        return 200, {"error": "ConnectionResetError"}
    if not isinstance(fault, HttpError):
        return None
    headers = [["Content-Type", "application/json"]]
    headers += [["Retry-After", f"{fault.retry_after.seconds:g}"]] if fault.retry_after else []
    return fault.status, _replace_body({"headers": headers}, b'{"error": {"code": %d}}' % fault.status)


def corrupt_reply(fault: ToolFault, reply: Json) -> Json | None:
    """Return `reply` as `fault` corrupts its body, or None if it has no complete body."""
    if "error" in reply or not (content := decode_body(reply)):
        return None
    if isinstance(fault, TruncatedBody):
        return {
            "headers": reply["headers"],
            **encode_body(content[: len(content) // 2]),
            "error": "ConnectionResetError",
        }
    try:
        return _replace_body(reply, msgspec.json.encode(corrupt_value(fault, msgspec.json.decode(content))))
    except msgspec.DecodeError:
        return _replace_body(reply, b"" if isinstance(fault, EmptyReply) else MAINTENANCE_PAGE.encode())


def _replace_body(reply: Json, content: bytes) -> Json:
    headers = [
        header
        for header in reply["headers"]
        if header[0].lower() not in ("content-length", "content-encoding")
    ]
    return {"headers": [*headers, ["Content-Length", str(len(content))]], **encode_body(content)}
