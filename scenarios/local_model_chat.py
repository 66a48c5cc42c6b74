"""An ordinary OpenAI SDK program for a local server: one request, then two concurrent streams."""

import asyncio

from openai import AsyncOpenAI

OPTIONS = {"model": "smollm2-135m", "max_tokens": 24, "temperature": 0}


def build_messages(question):
    return [{"role": "user", "content": question}]


async def stream_answer(client, question):
    stream = await client.chat.completions.create(
        messages=build_messages(question), stream=True, stream_options={"include_usage": True}, **OPTIONS
    )
    return "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])


async def main():
    async with AsyncOpenAI(base_url="http://127.0.0.1:8099/v1", api_key="unused") as client:
        completion = await client.chat.completions.create(
            messages=build_messages("What is a queue?"), **OPTIONS
        )
        print(completion.choices[0].message.content)
        answers = [stream_answer(client, question) for question in ("What is a retry?", "What is a timeout?")]
        print(*await asyncio.gather(*answers), sep="\n")


asyncio.run(main())
