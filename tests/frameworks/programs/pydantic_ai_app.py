"""pydantic-ai: concurrent agents with tools from MCP over stdio and streamable HTTP, and a stream."""

import asyncio
import os
import sys

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

transport = StdioTransport(sys.executable, [os.environ["MCP_SCRIPT"]])
local_agent = Agent("anthropic:claude-haiku-4-5", toolsets=[MCPToolset(transport)])
remote_agent = Agent("openai:gpt-4.1-mini", toolsets=[MCPToolset(os.environ["MCP_URL"])])


async def main():
    async with local_agent, remote_agent:
        results = await asyncio.gather(
            local_agent.run("How warm is Oslo?"), remote_agent.run("How warm is Lisbon?")
        )
        print(*(result.output for result in results), sep="\n")
        async with local_agent.run_stream(
            "And Nairobi?", message_history=results[0].all_messages()
        ) as stream:
            print("".join([text async for text in stream.stream_text(delta=True)]))


asyncio.run(main())
