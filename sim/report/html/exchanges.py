"""The host and the text sections of a tool call: HTTP, MCP, a subprocess or a recorded function."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from sim.analysis.attempts import CONNECT_PREFIX
from sim.recording.call import Call
from sim.report.html.section_table import Category, Section
from sim.report.tool_calls import get_tool_input, get_tool_output

_DEFAULT_PORT = re.compile(r":(80|443)$")
_BODY_TITLES = {"json": "JSON body", "form_params": "form", "parts": "multipart body", "body": "body"}
_MAX_COMMAND_WORD_COUNT = 2


def get_host(name: str, protocol: str, call: Call | None) -> str:
    """Return the lane of the server that answers the tool `name` over `protocol`, or "" for local code.

    `call` is its recording, which alone names an MCP server.
    """
    if protocol == "http" or (not protocol and name.startswith(CONNECT_PREFIX)):
        return _format_address(name.partition(" ")[2].partition("/")[0])
    if protocol != "mcp":
        return ""
    match call and call.request.get("server"):
        case {"url": str(url)}:
            return _format_address(urlsplit(url).netloc)
        case {"command": list(words)} | {"shell": list(words)}:
            return " ".join(
                [PurePath(word).name for word in words if not word.startswith("-")][:_MAX_COMMAND_WORD_COUNT]
            )
    return "MCP server"


def _format_address(address: str) -> str:
    return _DEFAULT_PORT.sub("", address.rpartition("@")[2])


def iter_request_sections(call: Call) -> Iterator[Section]:
    """Yield the sections of the request in the tool `call`."""
    match call.endpoint, request := call.request:
        case "http", {"method": method, "url": url}:
            yield Section("prompt", "request line", f"{method} {url}")
            yield from _iter_http_sections("prompt", request)
        case "mcp", {"method": method, "params": parameters}:
            yield Section("prompt", str(method), parameters or "(no parameters)")
        case _:
            yield Section("prompt", "arguments", get_tool_input(call))


def iter_response_sections(call: Call) -> Iterator[Section]:
    """Yield the sections of the recorded response in the tool `call`."""
    reply = call.reply
    if call.endpoint == "http":
        yield Section("reply", "status", reply.get("error") or str(call.status))
        yield from _iter_http_sections("reply", reply)
        return
    events = [event for _, event in call.chunks or ()]
    for event in events:
        if "message" in event:
            yield Section("reply", "message from the server", event["message"])
    for stream, title in (("stdout", "standard output"), ("stderr", "standard error")):
        if text := "".join(event.get(stream, "") for event in events):
            yield Section("reply", title, text)
    yield Section("reply", "raised" if "raised" in reply else "returned", get_tool_output(call))


def _iter_http_sections(category: Category, message: dict[str, Any]) -> Iterator[Section]:
    if headers := message.get("headers"):
        pairs = headers.items() if isinstance(headers, dict) else headers
        # As an object, so that the redactor finds a credential by its header's name.
        grouped: dict[str, str] = {}
        for name, value in pairs:
            grouped[name] = f"{grouped[name]}, {value}" if name in grouped else value
        yield Section(category, "headers", grouped)
    for field, title in _BODY_TITLES.items():
        if field in message:
            yield Section(category, title, message[field])
    if "base64" in message:
        yield Section(category, "body", f"({len(message['base64'].rstrip('=')) * 3 // 4:,} bytes, not text)")
