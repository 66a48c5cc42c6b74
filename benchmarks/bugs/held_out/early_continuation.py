"""OpenAI SDK: a timer that starts at the first tool result continues the turn before the others have arrived."""

import asyncio
import json
import os
import sys

import httpx
import openai

FIXED = "--fixed" in sys.argv
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_forecast", "parameters": SCHEMA}}]
api = httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=30)
client = openai.AsyncOpenAI(timeout=60)
messages = [{"role": "user", "content": 'Compare the weather in "Oslo" and "Porto".'}]


async def run_tool(call):
    try:
        city = json.loads(call.function.arguments)["city"]
        content = str((await api.get(f"/forecasts/{city}")).raise_for_status().json()["entries"])
    except Exception as error:
        content = f"The forecast failed with {type(error).__name__}."
    messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


async def main():
    for _ in range(5):
        completion = await client.chat.completions.create(
            model="gpt-4.1-mini", tools=TOOLS, messages=messages
        )
        [choice] = completion.choices
        if not (calls := choice.message.tool_calls):
            print(choice.message.content)
            return (
                0 if choice.finish_reason == "stop" and choice.message.content else "the reply is incomplete"
            )
        if choice.finish_reason != "tool_calls" or len({call.id for call in calls}) < len(calls):
            return "the tool calls are malformed"
        messages.append(choice.message.to_dict())
        tasks = [asyncio.create_task(run_tool(call)) for call in calls]
        if FIXED:
            await asyncio.wait(tasks)
        else:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.sleep(0.5)  # results that arrive together share one continuation
    return "no answer in 5 turns"


sys.exit(asyncio.run(main()))
