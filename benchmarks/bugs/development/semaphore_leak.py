"""OpenAI Agents SDK: a run that raises never releases its semaphore slot, until no run can start."""

import asyncio
import sys

from agents import Agent, Runner, set_default_openai_api

FIXED = "--fixed" in sys.argv
agent = Agent(name="Classifier", model="gpt-4.1-mini")
semaphore = asyncio.BoundedSemaphore(2)


async def run_with_limit(prompt):
    if FIXED:
        async with semaphore:
            return await Runner.run(agent, prompt)
    await semaphore.acquire()
    result = await Runner.run(agent, prompt)
    semaphore.release()
    return result


async def main():
    exit_code = 0
    for ticket in range(4):
        try:
            print((await run_with_limit(f"Classify ticket {ticket}.")).final_output)
        except Exception as error:
            print(f"ticket {ticket} failed:", error)
            exit_code = 1
    return exit_code


set_default_openai_api("chat_completions")
sys.exit(asyncio.run(main()))
