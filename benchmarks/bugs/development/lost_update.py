"""OpenAI SDK: two agents copy shared metadata, await its storage and assign it, so one update can be lost."""

import asyncio
import contextlib
import os
import sys

import httpx
import openai

FIXED = "--fixed" in sys.argv
PROMPTS = {
    "title": "Name this chat.",
    "summary": "Summarize this chat for a reader who has not seen it. Keep each decision, its owner and its due "
    "date, and omit greetings, repeated questions and anything that was later withdrawn.",
}
client = openai.AsyncOpenAI()
api = httpx.AsyncClient(base_url=os.environ["API_URL"])
lock = asyncio.Lock() if FIXED else contextlib.nullcontext()
chat = {"metadata": {}}


async def run_agent(field):
    messages = [{"role": "user", "content": PROMPTS[field]}]
    [choice] = (await client.chat.completions.create(model="gpt-4.1-mini", messages=messages)).choices
    if choice.finish_reason != "stop" or not choice.message.content:
        raise ValueError(f"the {field} is incomplete")
    async with lock:
        metadata = chat["metadata"] | {field: choice.message.content}
        (await api.put("/chats/3/metadata", json=metadata)).raise_for_status()
        chat["metadata"] = metadata


async def main():
    await asyncio.gather(*map(run_agent, PROMPTS))
    assert chat["metadata"].keys() == PROMPTS.keys(), f"metadata has only {list(chat['metadata'])}"


asyncio.run(main())
