"""Calls the OpenAI and Gemini SDKs through one interface, so that each test covers every wire format."""

import json
from typing import NamedTuple

import openai
import pydantic
from google import genai

FORMATS = ("chat", "responses", "gemini")


class Score(pydantic.BaseModel):
    stars: int = pydantic.Field(ge=1, le=5)
    tags: list[str] = pydantic.Field(min_length=1)


class Answer(NamedTuple):
    text: str
    tool_calls: list[tuple[str, dict]]
    stop: str  # "stop", "limit" or "refusal"


async def generate(name, stream=False, text="Hello", limit=None, mode=None, model=None):
    """Send `text` in the format `name`. `mode` "schema" asks for a `Score`, and "tool" forces the tool `rate`."""
    if name == "gemini":
        return await _generate_content(stream, text, limit, mode, model or "gemini-2.5-flash")
    async with openai.AsyncOpenAI(max_retries=0, timeout=30, _strict_response_validation=True) as client:
        create = _create_chat_completion if name == "chat" else _create_response
        return await create(client, stream, text, limit or openai.omit, mode, model or "gpt-5")


async def _create_chat_completion(client, stream, text, limit, mode, model):
    schema = Score.model_json_schema()
    options = {
        "schema": {
            "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
        },
        "tool": {
            "tools": [
                {"type": "function", "function": {"name": n, "parameters": schema}} for n in ("rate", "x")
            ],
            "tool_choice": {"type": "function", "function": {"name": "rate"}},
        },
    }.get(mode, {})
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    options |= {"model": model, "messages": messages, "max_completion_tokens": limit}
    if stream:
        async with client.chat.completions.stream(**options) as events:
            await events.until_done()
            [choice] = events.current_completion_snapshot.choices
    else:
        [choice] = (await client.chat.completions.create(**options)).choices
    calls = [
        (each.function.name, json.loads(each.function.arguments)) for each in choice.message.tool_calls or ()
    ]
    stop = "refusal" if choice.message.refusal else "limit" if choice.finish_reason == "length" else "stop"
    return Answer(choice.message.content or "", calls, stop)


async def _create_response(client, stream, text, limit, mode, model):
    schema = Score.model_json_schema()
    options = {
        "schema": {"text": {"format": {"type": "json_schema", "name": "s", "schema": schema}}},
        "tool": {
            "tools": [
                {"type": "function", "name": n, "parameters": schema, "strict": False} for n in ("rate", "x")
            ],
            "tool_choice": {"type": "function", "name": "rate"},
        },
    }.get(mode, {})
    options |= {"model": model, "instructions": "Be brief.", "input": text, "max_output_tokens": limit}
    if stream:
        async with client.responses.stream(**options) as iterator:
            events = [event async for event in iterator]
        response = events[-1].response
        assert response.output_text == "".join(
            e.delta for e in events if e.type == "response.output_text.delta"
        )
    else:
        response = await client.responses.create(**options)
    calls = [
        (item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"
    ]
    is_refusal = any(item.type == "message" and item.content[0].type == "refusal" for item in response.output)
    stop = "refusal" if is_refusal else "limit" if response.status == "incomplete" else "stop"
    return Answer(response.output_text, calls, stop)


async def _generate_content(stream, text, limit, mode, model):
    functions = [
        {"name": name, "parameters_json_schema": Score.model_json_schema()} for name in ("rate", "x")
    ]
    config = {
        "schema": {"response_mime_type": "application/json", "response_schema": Score},
        "tool": {
            "tools": [{"function_declarations": functions}],
            "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["rate"]}},
        },
    }.get(mode, {})
    config |= {"system_instruction": "Be brief.", "max_output_tokens": limit}
    options = {"model": model, "contents": text, "config": config}
    async with genai.Client(http_options={"timeout": 30_000}).aio as client:
        if stream:
            chunks = [chunk async for chunk in await client.models.generate_content_stream(**options)]
        else:
            chunks = [await client.models.generate_content(**options)]
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    stop = {"STOP": "stop", "MAX_TOKENS": "limit", "SAFETY": "refusal"}[
        chunks[-1].candidates[0].finish_reason.name
    ]
    return Answer("".join(part.text or "" for part in parts if not part.thought), calls, stop)
