"""MCP: a tool call has no timeout, so an unresponsive server blocks the agent indefinitely."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

FIXED = "--fixed" in sys.argv
SERVER = StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"]])


async def main():
    arguments = {"recipient": "team", "text": "The report is ready.", "idempotency_key": "report-5"}
    async with asyncio.timeout(30 if FIXED else None), Client(SERVER) as client:
        return int((await client.call_tool("send_message", arguments)).is_error)


sys.exit(asyncio.run(main()))
