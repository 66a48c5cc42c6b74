"""Model calls through the Anthropic SDK, and a responder that scripts them."""

import asyncio
import random
import uuid

import anthropic
import pydantic

MODEL = "claude-sonnet-5-5"
# The properties are not in sorted order, which a format 1 key ignores.
PROPERTIES = {"path": {"type": "string"}, "encoding": {"type": "string"}}
TOOL = {"name": "read_file", "input_schema": {"type": "object", "properties": PROPERTIES}}
client = anthropic.AsyncAnthropic()
sync_client = anthropic.Anthropic()


class Ticket(pydantic.BaseModel):
    title: str
    priority: int


@anthropic.beta_async_tool
async def read_file(path: str) -> str:
    """Return the content of `path`."""
    return f"content of {path}"


def respond(prompt):
    if "tools" in prompt.request and len(prompt.request["messages"]) == 1:
        return [{"type": "tool_use", "name": "read_file", "input": {"path": "a.txt"}}]
    return None if "output_config" in prompt.request else f"Scripted reply {prompt.luck('reply'):.6f}."


def build_request(text, **options):
    return {"model": MODEL, "max_tokens": 200, "messages": [{"role": "user", "content": text}], **options}


def note_message(run, message):
    blocks = [block.to_dict(mode="json") for block in message.content]
    run.note("reply", blocks=blocks, stop_reason=message.stop_reason, tokens=message.usage.output_tokens)


async def create_messages(run):
    for text in ("same request", "same request", f"{uuid.uuid4()} {random.random()} é"):
        note_message(run, await client.messages.create(**build_request(text)))
    note_message(run, await client.beta.messages.create(**build_request("beta", betas=["fixture-beta"])))
    count = await client.messages.count_tokens(model=MODEL, messages=build_request("count")["messages"])
    run.metric("counted_tokens", count.input_tokens)
    parsed = await client.messages.parse(**build_request("parse"), output_format=Ticket)
    run.note("parsed", title=parsed.parsed_output.title)


async def stream_messages(run):
    for options in ({}, {"tools": [TOOL]}, {"system": "Be brief."}):
        try:
            async with client.messages.stream(**build_request("stream", **options)) as stream:
                async for event in stream:
                    run.note("event", type=event.type)
                note_message(run, await stream.get_final_message())
        except Exception as error:
            run.note("error", type=type(error).__name__)
    try:
        async for event in await client.messages.create(**build_request("raw stream"), stream=True):
            run.note("event", type=event.type)
    except Exception as error:
        run.note("error", type=type(error).__name__)


async def call_from_thread(run):
    def call_model():
        message = sync_client.messages.create(**build_request("thread"))
        with sync_client.messages.stream(**build_request("thread stream")) as stream:
            return message, stream.get_final_message()

    for message in await asyncio.to_thread(call_model):
        note_message(run, message)


async def run_tool_loops(run):
    request = build_request("manual loop", tools=[TOOL])
    while (message := await client.messages.create(**request)).stop_reason == "tool_use":
        result = {"type": "tool_result", "tool_use_id": message.content[-1].id, "content": "text"}
        request["messages"] += [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
    note_message(run, message)
    async for message in client.beta.messages.tool_runner(**build_request("runner", tools=[read_file])):
        note_message(run, message)


async def main(run):
    functions = {"first": create_messages, "second": create_messages, "stream": stream_messages}
    functions |= {"thread": call_from_thread, "tools": run_tool_loops}
    for agent in [run.agent(name, function, run) for name, function in functions.items()]:
        await agent


async def report_usage(run):
    """Send the prompts for which the loopback server reports extra usage or an error status."""
    for text in ("cache write", "server tool", "inference geo", "status 400", "status 413"):
        try:
            message = await client.messages.create(**build_request(text))
            run.note("usage", usage=message.usage.to_dict(mode="json"))
        except anthropic.APIStatusError as error:
            run.note("error", type=type(error).__name__, status=error.status_code, body=error.body)
    async with client.messages.stream(**build_request("cache write", inference_geo="us")) as stream:
        note_message(run, await stream.get_final_message())
    run.note("tokens", by_agent=await run.tokens())


async def raise_error(run):
    note_message(run, await client.messages.create(**build_request("before the error")))
    raise ValueError("fixture error")
