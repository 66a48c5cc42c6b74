"""The OpenAI Agents SDK: function tools, concurrent runs, a stream, and an SQLite session."""

import asyncio

from agents import Agent, Runner, SQLiteSession, function_tool


@function_tool
def get_weather(city: str) -> str:
    """Return the temperature in a city."""
    return f"{len(city)} degrees in {city}"


async def main():
    agent = Agent(
        name="Forecaster", instructions="Report the weather.", model="gpt-4.1-mini", tools=[get_weather]
    )
    session = SQLiteSession("trip", "sessions.db")
    runs = [Runner.run(agent, "How warm is Oslo?", session=session), Runner.run(agent, "How warm is Lisbon?")]
    for result in await asyncio.gather(*runs):
        print(result.final_output)
    result = Runner.run_streamed(agent, "And Nairobi?", session=session)
    print([event.name async for event in result.stream_events() if event.type == "run_item_stream_event"])
    print(result.final_output)


asyncio.run(main())
