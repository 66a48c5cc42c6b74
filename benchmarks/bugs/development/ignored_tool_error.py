"""MCP: a command prints a tool result that has `isError` set, and exits 0."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

FIXED = "--fixed" in sys.argv
SERVER = StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"]])


async def main():
    arguments = {"recipient": "on-call", "text": "Build 88 failed.", "idempotency_key": "build-88"}
    async with asyncio.timeout(60), Client(SERVER) as client:
        result = await client.call_tool("send_message", arguments)
    print(*(block.text for block in result.content))
    return 1 if FIXED and result.is_error else 0


sys.exit(asyncio.run(main()))
