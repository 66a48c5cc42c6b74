"""OpenAI chat completions: a streamed tool loop, and concurrent requests."""

import asyncio

import openai
from pydantic import BaseModel

MODEL = "gpt-4.1-mini"


class WeatherQuery(BaseModel):
    """Return the temperature in a city."""

    city: str


async def ask_concurrently():
    async with openai.AsyncOpenAI() as client:
        requests = [
            client.chat.completions.create(
                model=MODEL, messages=[{"role": "user", "content": f"How warm is {city}?"}]
            )
            for city in ("Oslo", "Lisbon")
        ]
        for completion in await asyncio.gather(*requests):
            print(completion.choices[0].message.content, completion.usage.total_tokens)


client = openai.OpenAI()
tools = [openai.pydantic_function_tool(WeatherQuery, name="get_weather")]
messages = [{"role": "user", "content": "How warm is Oslo or Lisbon?"}]
while True:
    with client.chat.completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
        print([event.delta for event in stream if event.type == "content.delta"])
        message = stream.get_final_completion().choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        city = call.function.parsed_arguments.city
        messages.append(
            {"role": "tool", "tool_call_id": call.id, "content": f"{len(city)} degrees in {city}"}
        )
print(message.content)
asyncio.run(ask_concurrently())
