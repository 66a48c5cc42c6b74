"""A rule-based stand-in for a model, in the Anthropic, OpenAI and Gemini wire formats. It shares no code with `sim`.

If the request offers `get_weather` and has no tool result for a city that it mentions, the reply calls the tool
for each such city. Otherwise the reply quotes the tool results, so a program's output depends on its tools.
"""

import asyncio
import json
import re
import time
import uuid

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

router = APIRouter()


async def decide_reply(request, conversation_key):
    """Return the request body, the arguments of each tool call, and the reply text if there is no call."""
    body = await request.json()
    conversation = json.dumps(body[conversation_key])
    cities = list(dict.fromkeys(re.findall("Oslo|Lisbon|Nairobi", conversation)))
    results = sorted(set(re.findall(r"\d+ degrees in \w+", conversation)))
    await asyncio.sleep(0.05 if "Oslo" in cities else 0.01)  # concurrent requests finish out of order
    pending = [{"city": city} for city in cities if not any(city in result for result in results)]
    if pending and "get_weather" in json.dumps(body.get("tools")):
        return body, pending, None
    return body, [], f"Forecast \N{EM DASH} {', '.join(results or cities)}."


def create_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def split_text(text):
    return re.findall(".{1,7}", text)


def stream_events(events):
    async def encode_events():
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            yield f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
            await asyncio.sleep(0.002)

    return StreamingResponse(encode_events(), media_type="text/event-stream")


@router.post("/v1/messages")
async def create_message(request: Request):
    body, calls, text = await decide_reply(request, "messages")
    blocks = [
        {"type": "tool_use", "id": create_id("toolu"), "name": "get_weather", "input": call} for call in calls
    ]
    blocks = blocks or [{"type": "text", "text": text}]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 40, "output_tokens": 10}
    message = {
        "id": create_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "usage": usage,
    }
    if not body.get("stream"):
        return message | stop | {"content": blocks}
    events = [
        {"type": "message_start", "message": message | dict.fromkeys(stop) | {"content": []}},
        {"type": "ping"},
    ]
    for index, block in enumerate(blocks):
        if calls:
            start = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": part}
                for part in split_text(json.dumps(block["input"]))
            ]
        else:
            start = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": part} for part in split_text(text)]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return stream_events(
        [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    )


@router.post("/v1/chat/completions")
async def create_chat_completion(request: Request):
    body, calls, text = await decide_reply(request, "messages")
    tool_calls = [
        {
            "id": create_id("call"),
            "type": "function",
            "function": {"name": "get_weather", "arguments": json.dumps(call)},
        }
        for call in calls
    ]
    completion = {"id": create_id("chatcmpl"), "created": int(time.time()), "model": body["model"]}
    usage = {"usage": {"prompt_tokens": 40, "completion_tokens": 10, "total_tokens": 50}}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not body.get("stream"):
        message = {"role": "assistant", "content": text} | ({"tool_calls": tool_calls} if calls else {})
        return completion | usage | {"object": "chat.completion", "choices": [finish | {"message": message}]}
    deltas = [{"role": "assistant"}, *({"content": part} for part in split_text(text or ""))]
    for index, call in enumerate(tool_calls):
        deltas.append(
            {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        )
        for part in split_text(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    choices = [
        *({"index": 0, "delta": delta, "finish_reason": None} for delta in deltas),
        finish | {"delta": {}},
    ]
    completion["object"] = "chat.completion.chunk"
    chunks = [completion | {"choices": [choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append(completion | usage | {"choices": []})
    return stream_events([*chunks, "[DONE]"])


@router.post("/v1/responses")
async def create_response(request: Request):
    body, calls, text = await decide_reply(request, "input")
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [
        {
            "type": "function_call",
            "call_id": create_id("call"),
            "name": "get_weather",
            "arguments": json.dumps(call),
        }
        for call in calls
    ] or [{"type": "message", "role": "assistant", "content": [part]}]
    items = [item | {"id": create_id("fc" if calls else "msg"), "status": "completed"} for item in items]
    response = {
        "id": create_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body["model"],
        "status": "completed",
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": body.get("tools", []),
        "usage": {
            "input_tokens": 40,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 50,
        },
    }
    if not body.get("stream"):
        return response
    events = [("created", {"response": response | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(items):
        position = {"output_index": index, "item_id": item["id"]}
        empty = {"arguments": ""} if calls else {"content": []}
        events.append(("output_item.added", position | {"item": item | empty}))
        if calls:
            events += [
                ("function_call_arguments.delta", position | {"delta": delta})
                for delta in split_text(item["arguments"])
            ]
        else:
            position |= {"content_index": 0, "logprobs": []}
            events.append(("content_part.added", position | {"part": part | {"text": ""}}))
            events += [("output_text.delta", position | {"delta": delta}) for delta in split_text(text)]
            events.append(("output_text.done", position | {"text": text}))
        events.append(("output_item.done", position | {"item": item}))
    events.append(("completed", {"response": response}))
    return stream_events(
        {"type": f"response.{name}", "sequence_number": number} | fields
        for number, (name, fields) in enumerate(events)
    )


@router.post("/{version}/models/{model}:{method}")
async def generate_content(request: Request, model: str, method: str):
    _, calls, text = await decide_reply(request, "contents")
    call_parts = [{"functionCall": {"name": "get_weather", "args": call}} for call in calls]
    usage = {"promptTokenCount": 40, "candidatesTokenCount": 10, "totalTokenCount": 50}
    response = {"responseId": create_id("response"), "modelVersion": model, "usageMetadata": usage}

    def build_response(parts, **fields):
        return response | {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}} | fields]
        }

    if method == "generateContent":
        return build_response(call_parts or [{"text": text}], finishReason="STOP")
    *chunks, last_chunk = [call_parts] if calls else [[{"text": part}] for part in split_text(text)]
    return stream_events([*map(build_response, chunks), build_response(last_chunk, finishReason="STOP")])
