"""The Anthropic SDK: the tool runner, a stream, and concurrent requests."""

import asyncio

import anthropic

OPTIONS = {"model": "claude-haiku-4-5", "max_tokens": 200}


@anthropic.beta_tool
def get_weather(city: str) -> str:
    """Return the temperature in a city."""
    return f"{len(city)} degrees in {city}"


def build_messages(city):
    return [{"role": "user", "content": f"How warm is {city}?"}]


async def ask_concurrently():
    async with anthropic.AsyncAnthropic() as client:
        requests = [
            client.messages.create(messages=build_messages(city), **OPTIONS) for city in ("Oslo", "Lisbon")
        ]
        for message in await asyncio.gather(*requests):
            print(message.content[0].text, message.usage.output_tokens)


client = anthropic.Anthropic()
runner = client.beta.messages.tool_runner(
    tools=[get_weather], messages=build_messages("Oslo or Lisbon"), **OPTIONS
)
print(runner.until_done().content[0].text)
with client.messages.stream(messages=build_messages("Nairobi"), **OPTIONS) as stream:
    print(list(stream.text_stream), stream.get_final_message().stop_reason)
asyncio.run(ask_concurrently())
