"""The Gemini SDK: automatic function calling in a chat, a stream, and concurrent requests."""

import asyncio

from google import genai
from google.genai import types

MODEL = "gemini-2.5-flash"
client = genai.Client()


def get_weather(city: str) -> str:
    """Return the temperature in a city."""
    return f"{len(city)} degrees in {city}"


async def ask_concurrently():
    async with client.aio as async_client:
        requests = [
            async_client.models.generate_content(model=MODEL, contents=f"How warm is {city}?")
            for city in ("Oslo", "Lisbon")
        ]
        for response in await asyncio.gather(*requests):
            print(response.text, response.usage_metadata.total_token_count)


chat = client.chats.create(model=MODEL, config=types.GenerateContentConfig(tools=[get_weather]))
print(chat.send_message("How warm is Oslo or Lisbon?").text)
print(
    [
        chunk.text
        for chunk in client.models.generate_content_stream(model=MODEL, contents="How warm is Nairobi?")
    ]
)
asyncio.run(ask_concurrently())
