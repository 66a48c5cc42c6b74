"""MCP: a `send_message` call that times out is repeated with no idempotency key."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

FIXED = "--fixed" in sys.argv
SERVER = StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"]])


async def main():
    arguments = {"recipient": "customer-12", "text": "Your order has shipped."}
    if FIXED:
        arguments["idempotency_key"] = "shipped-12"
    async with asyncio.timeout(120), Client(SERVER) as client:
        for _ in range(3):
            try:
                result = await asyncio.wait_for(client.call_tool("send_message", arguments), 20)
            except TimeoutError:
                print("send_message timed out")
            else:
                return int(result.is_error)
    return 1


sys.exit(asyncio.run(main()))
