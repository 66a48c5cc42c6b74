"""Four concurrent runs of a pydantic-ai agent with tools, and a second agent that summarises them."""

import asyncio

from pydantic_ai import Agent
from workload import MODEL, SERVICES, SYSTEM_PROMPT, TOOLS, build_summary_task, build_task


async def main(run=None):
    engineer = Agent(f"anthropic:{MODEL}", instructions=SYSTEM_PROMPT, tools=TOOLS)
    commander = Agent(f"anthropic:{MODEL}")
    results = await asyncio.gather(*(engineer.run(build_task(service)) for service in SERVICES))
    print((await commander.run(build_summary_task([result.output for result in results]))).output)


if __name__ == "__main__":
    asyncio.run(main())
