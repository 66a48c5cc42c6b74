"""Anthropic SDK: a stopped tool keeps running, and appends its result after the conversation has continued."""

import asyncio
import os
import sys

import anthropic
import httpx

FIXED = "--fixed" in sys.argv
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOLS = [{"name": "search_code", "description": "Search the repository.", "input_schema": SCHEMA}]
api = httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=120)
client = anthropic.AsyncAnthropic(timeout=60)
messages = [{"role": "user", "content": 'Find the uses of "parse_config".'}]


async def request_reply(stop_reason):
    reply = await client.messages.create(
        model="claude-haiku-4-5", max_tokens=200, tools=TOOLS, messages=messages
    )
    blocks = [block for block in reply.content if block.type != "text" or block.text.strip()]
    calls = [block for block in blocks if block.type == "tool_use"]
    if reply.stop_reason != stop_reason or not blocks or len(calls) != (stop_reason == "tool_use"):
        raise ValueError(f"the reply is not a valid {stop_reason}")
    messages.append({"role": "assistant", "content": blocks})
    return calls


def append_result(call, text):
    messages.append(
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": text}]}
    )


async def run_tool(call):
    try:
        response = await api.get("/search", params={"query": call.input["query"]})
        append_result(call, str(response.raise_for_status().json()["entries"]))
    except Exception as error:
        append_result(call, f"The search failed with {type(error).__name__}.")


async def main():
    [call] = await request_reply("tool_use")
    tool_task = asyncio.create_task(run_tool(call))
    await asyncio.wait([tool_task], timeout=20)  # the user stops a tool that takes longer
    if not tool_task.done():
        if FIXED:
            tool_task.cancel()
        append_result(call, "The user stopped the search.")
    await request_reply("end_turn")
    await asyncio.wait([tool_task])
    messages.append({"role": "user", "content": "Suggest a better name for it."})
    await request_reply("end_turn")


asyncio.run(main())
