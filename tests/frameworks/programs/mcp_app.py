"""The MCP SDK over the transport that the argument names: tools, progress, an error, a resource and a prompt."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

SERVERS = {
    "stdio": StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"]]),
    "http": os.environ["MCP_URL"],
}


async def print_progress(progress, total, message):
    print("progress", progress, total)


async def main():
    async with Client(SERVERS[sys.argv[1]]) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        calls = [client.call_tool("get_weather", {"city": city}) for city in ("Oslo", "Lisbon")]
        print([result.structured_content for result in await asyncio.gather(*calls)])
        for _ in range(2):
            result = await client.call_tool("add_alert", {"city": "Oslo"}, progress_callback=print_progress)
            print(
                result.structured_content, (await client.read_resource("weather://alerts")).contents[0].text
            )
        print((await client.call_tool("get_weather", {})).is_error)
        print((await client.get_prompt("describe_city", {"city": "Nairobi"})).messages[0].content.text)


asyncio.run(main())
