"""A server on the MCP SDK. Arguments: a log file for its effects, then `stdio`, `sse` or `json`."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")


class Confirmation(BaseModel):
    note: str


def log_effect(line):
    with Path(sys.argv[1]).open("a") as file:
        print(line, file=file)


@server.tool()
async def charge(amount: int, delay_s: float = 0) -> str:
    log_effect(f"charge {amount}")
    try:
        await anyio.sleep(delay_s)
    except anyio.get_cancelled_exc_class():
        log_effect(f"cancelled {amount}")
        raise
    return f"charged {amount}"


@server.tool()
async def report(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2)
        await anyio.sleep(0.05)
    await ctx.warning("almost done")
    return "done"


@server.tool()
async def ask(ctx: Context) -> str:
    question = types.SamplingMessage(role="user", content=types.TextContent(type="text", text="colour?"))
    sample = await ctx.session.create_message([question], max_tokens=5, related_request_id=ctx.request_id)
    confirmation = await ctx.elicit("confirm?", Confirmation)
    roots = await ctx.session.list_roots()  # over HTTP, on the GET stream
    return f"{sample.content.text} {confirmation.data.note} {roots.roots[0].uri}"


@server.tool()
async def announce(ctx: Context) -> None:
    await ctx.notify_tools_changed()


@server.tool()
def fail() -> str:
    raise ValueError("declined")


@server.tool()
def crash() -> str:
    os._exit(3)


@server.resource("shop://hours")
def get_hours() -> str:
    return "9 to 5"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


if __name__ == "__main__":
    if sys.argv[2] == "stdio":
        server.run()
    else:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        app = server.streamable_http_app(json_response=sys.argv[2] == "json")
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
