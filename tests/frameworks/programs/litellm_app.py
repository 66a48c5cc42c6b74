"""LiteLLM: a tool loop, a stream, and concurrent requests to two providers."""

import asyncio
import json

import litellm

MODELS = ["openai/gpt-4.1-mini", "anthropic/claude-haiku-4-5"]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]


def build_messages(city):
    return [{"role": "user", "content": f"How warm is {city}?"}]


async def ask_concurrently():
    requests = [litellm.acompletion(model=model, messages=build_messages("Lisbon")) for model in MODELS]
    for response in await asyncio.gather(*requests):
        print(response.choices[0].message.content, response.usage.total_tokens)


messages = build_messages("Oslo or Lisbon")
while (
    message := litellm.completion(model=MODELS[0], messages=messages, tools=TOOLS).choices[0].message
).tool_calls:
    messages.append(message)
    for call in message.tool_calls:
        city = json.loads(call.function.arguments)["city"]
        messages.append(
            {"role": "tool", "tool_call_id": call.id, "content": f"{len(city)} degrees in {city}"}
        )
print(message.content)
stream = litellm.completion(model=MODELS[1], messages=build_messages("Nairobi"), stream=True)
print([chunk.choices[0].delta.content for chunk in stream])
asyncio.run(ask_concurrently())
