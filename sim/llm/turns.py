"""Parses the requests and replies of every provider into turns of one form."""

from typing import Any, Literal, NamedTuple

import msgspec

from sim.codec import Json
from sim.llm.providers.gemini.fields import get_field, get_items
from sim.llm.providers.openai.embeddings import EMBEDDINGS
from sim.recording.call import Call

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION_FIELDS = ("messages", "input", "contents")


class Part(NamedTuple):
    """One item of a turn. `content` is text, a tool call's arguments, or a tool result's list of parts."""

    kind: Literal["text", "thinking", "tool_call", "tool_result", "other"]
    content: Any
    name: str = ""  # the tool's name, or the provider's type name of an "other" part
    call_id: str | None = None
    is_error: bool = False


class Turn(NamedTuple):
    role: str
    parts: list[Part]


def parse_request(request: Json) -> tuple[list[Turn], Json]:
    """Return the turns of `request`, starting with a "system" turn, and its other fields.

    User code built `request`, so any field may be malformed.
    """
    system = [part for name in _SYSTEM_FIELDS for part in _parse_content(request.get(name))]
    turns = [_parse_turn(turn) for name in _CONVERSATION_FIELDS for turn in _to_list(request.get(name))]
    while turns and turns[0].role in ("system", "developer"):
        system += turns.pop(0).parts
    shown_fields = (*_SYSTEM_FIELDS, *_CONVERSATION_FIELDS)
    return [Turn("system", system), *turns], {
        name: request[name] for name in request if name not in shown_fields
    }


def parse_reply(call: Call) -> Turn:
    """Return the assistant turn of `call`."""
    return parse_reply_body(call.endpoint, call.reply)


def parse_reply_body(endpoint: str, reply: Json) -> Turn:
    """Return the assistant turn in `reply`, from `endpoint`. An error body becomes one "other" part."""
    match reply:
        case {"choices": list(choices)}:
            turns = [get_field(choice, "message") for choice in choices]
        case {"candidates": list(candidates)} if candidates:
            turns = [get_field(candidate, "content") or {"parts": []} for candidate in candidates]
        case {"output": list(items)}:
            turns = items
        case {"data": list(vectors)} if endpoint == EMBEDDINGS:
            return Turn(
                "assistant", [Part("other", f"({len(vectors):,} embeddings, not shown)", "embedding")]
            )
        case _:
            return Turn("assistant", _parse_content(reply.get("content", reply)))
    return Turn("assistant", [part for turn in turns for part in _parse_turn(turn).parts])


def _parse_turn(turn: Any) -> Turn:
    match turn:
        case {"role": "tool" | "function"} if "parts" not in turn:
            result = _parse_content(turn.get("content"))
            return Turn("tool", [Part("tool_result", result, "", turn.get("tool_call_id"))])
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            return Turn(
                "tool", [Part("tool_result", _parse_content(turn.get("output")), "", turn.get("call_id"))]
            )
        case {"type": "reasoning"}:
            parts = _parse_content(get_items(turn, "summary") + get_items(turn, "content"))
            return Turn("assistant", parts)
        case {"parts": parts}:
            role = str(turn.get("role") or "user")
            return Turn("assistant" if role == "model" else role, _parse_content(parts))
        case {"role": str(role)} if turn.keys() & {"content", "tool_calls", "function_call"}:
            parts = [Part("thinking", text) for text in get_items(turn, "reasoningContent") if text]
            for name in ("content", "refusal", "tool_calls", "function_call"):
                parts += _parse_content(turn.get(name))
            return Turn(role, parts)
        case {"type": str(name)} if name.endswith("_call"):
            return Turn("assistant", _parse_content(turn))
    return Turn("user", _parse_content(turn))


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _parse_content(content: Any) -> list[Part]:
    is_gemini_turn = isinstance(content, dict) and "parts" in content
    return [_parse_block(block) for block in _to_list(content["parts"] if is_gemini_turn else content)]


def _parse_arguments(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


def _parse_block(block: Any) -> Part:
    match block:
        case (
            {"type": "thinking", "thinking": str(text)}
            | {"type": "summary_text" | "reasoning_text", "text": str(text)}
            | {"thought": True, "text": str(text)}
        ):
            return Part("thinking", text)
        case str(text) | {"text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Part("text", text)
        case {"function": {"name": name, "arguments": str(text)}} | {"name": name, "arguments": str(text)}:
            return Part(
                "tool_call", _parse_arguments(text), str(name), block.get("call_id") or block.get("id")
            )
        case {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return Part("tool_call", call.get("args"), str(call.get("name")), call.get("id"))
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            content = Part("text", msgspec.json.encode(result.get("response")).decode())
            return Part("tool_result", [content], "", result.get("id"))
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "name": name, "input": arguments}:
            return Part("tool_call", arguments, str(name), block.get("id"))
        case {"type": "tool_result" | "mcp_tool_result"}:
            parts = _parse_content(block.get("content"))
            return Part("tool_result", parts, "", block.get("tool_use_id"), bool(block.get("is_error")))
        case (
            {"type": str(name), "source": {"type": "base64", "data": str(data)}}
            | {"type": str(name), "input_audio": {"data": str(data)}}
            | {"inlineData": {"mimeType": str(name), "data": str(data)}}
            | {"inlineData": {"mime_type": str(name), "data": str(data)}}
            | {"inline_data": {"mime_type": str(name), "data": str(data)}}
        ):
            return Part("other", f"({name} of {len(data) * 3 // 4:,} bytes, not shown)", name)
        case (
            {"type": str(name), "image_url": {"url": str(url)} | str(url)}
            | {"type": str(name), "file": {"file_data": str(url)}}
            | {"type": str(name), "file_data": str(url)}
        ) if data := url.partition(";base64,")[2]:
            return Part("other", f"({name} of {len(data) * 3 // 4:,} bytes, not shown)", name)
        case {"type": str(name)}:
            return Part("other", block, name)
    return Part("other", block, "unknown")
