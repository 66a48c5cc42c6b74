"""Google ADK: a tool, concurrent sessions, and a stream."""

import asyncio

from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.genai import types


def get_weather(city: str) -> dict:
    """Return the temperature in a city."""
    return {"report": f"{len(city)} degrees in {city}"}


async def ask_agent(runner, city, mode):
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")
    events = runner.run_async(
        user_id="user",
        session_id=session.id,
        new_message=types.UserContent(f"How warm is {city}?"),
        run_config=RunConfig(streaming_mode=mode),
    )
    return [part.text async for event in events if event.content for part in event.content.parts if part.text]


async def main():
    agent = Agent(
        name="forecaster", model="gemini-2.5-flash", instruction="Report the weather.", tools=[get_weather]
    )
    async with InMemoryRunner(agent=agent) as runner:
        questions = [
            ask_agent(runner, "Oslo", StreamingMode.NONE),
            ask_agent(runner, "Lisbon", StreamingMode.SSE),
        ]
        print(*await asyncio.gather(*questions), sep="\n")


asyncio.run(main())
