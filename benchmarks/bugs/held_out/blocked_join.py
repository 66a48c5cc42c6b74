"""OpenAI Agents SDK: a cancellation in an event handler ends the dispatcher, so `queue.join()` never returns."""

import asyncio
import os
import sys

import httpx
from agents import Agent, Runner, set_default_openai_api

FIXED = "--fixed" in sys.argv
api = httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=60)
errors = []


async def upload_event(event):
    upload = asyncio.create_task(api.put(f"/runs/4/events/{event['type']}", json=event))
    asyncio.get_running_loop().call_later(10, upload.cancel)
    (await upload).raise_for_status()


async def dispatch_events(queue):
    while True:
        event = await queue.get()
        try:
            if event is None:
                return
            await upload_event(event)
        except Exception as error:
            errors.append(error)
        finally:
            queue.task_done()


async def main():
    queue = asyncio.Queue()
    dispatcher = asyncio.create_task(dispatch_events(queue))
    queue.put_nowait({"type": "started"})
    result = await Runner.run(Agent(name="Researcher", model="gpt-4.1-mini"), "Compare the two offers.")
    if not result.final_output:
        return "the reply is empty"
    print(result.final_output)
    queue.put_nowait({"type": "finished"})
    queue.put_nowait(None)
    await (asyncio.wait([dispatcher]) if FIXED else queue.join())
    return "an event was not uploaded" if errors or dispatcher.cancelled() else 0


set_default_openai_api("chat_completions")
sys.exit(asyncio.run(main()))
