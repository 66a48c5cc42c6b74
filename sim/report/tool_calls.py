"""What the page and the traces show of a tool call: a recorded function, HTTP, MCP or a subprocess."""

from typing import Any

from sim.recording.call import OUTSIDE, Call


def get_tool_input(call: Call) -> Any:
    """Return the arguments of the recorded function in `call`, or else its whole request."""
    return call.request.get("arguments") if call.endpoint == OUTSIDE else call.request


def get_tool_output(call: Call) -> Any:
    """Return the exception or value of the recorded function in `call`, or else its reply without binary data."""
    if call.endpoint == OUTSIDE:
        return call.reply.get("raised") or call.reply.get("value")
    return {name: "(binary)" if name == "base64" else value for name, value in call.reply.items()}
