"""OpenAI Agents SDK: when saving the session raises, the producer sends no sentinel and the consumer hangs."""

import asyncio
import os
import sys

import httpx
from agents import Agent, Runner, set_default_openai_api

FIXED = "--fixed" in sys.argv


async def produce_answers(queue):
    agent = Agent(name="Assistant", model="gpt-4.1-mini")
    async with httpx.AsyncClient(base_url=os.environ["API_URL"]) as api:
        for index, question in enumerate(["What changed today?", "What is planned next?"]):
            (await api.put(f"/sessions/7/items/{index}", json={"question": question})).raise_for_status()
            queue.put_nowait((await Runner.run(agent, question)).final_output)
    queue.put_nowait(None)


async def main():
    queue = asyncio.Queue()
    producer = asyncio.create_task(produce_answers(queue))
    if FIXED:
        producer.add_done_callback(lambda _: queue.put_nowait(None))
    while (answer := await queue.get()) is not None:
        print(answer)
    await producer


set_default_openai_api("chat_completions")
asyncio.run(main())
