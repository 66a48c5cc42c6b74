"""Corrupts a model's successful reply, in the ways that apply to that reply."""

from copy import deepcopy

from msgspec.structs import replace

from sim.codec import Json
from sim.exchange.pending_call import DISCONNECTED, Completion, Failure
from sim.llm.providers.base import GenerativeProvider
from sim.llm.schema import alter_value
from sim.llm.tool_arguments import build_arguments
from sim.recording.call import Call

ENDED_EARLY = Failure("early_stream_end")


def corrupt_call(
    kind: str, provider: GenerativeProvider, body: Json, call: Call, corrupts_plain_text: bool
) -> Completion | None:
    """Return `call`, the reply of `provider` to `body`, as the fault `kind` leaves it, or None if it cannot.

    With `corrupts_plain_text`, `invalid_json` also applies to a reply that has no JSON.
    """
    if call.status != 200:
        return None
    if kind == DISCONNECTED.name:
        return DISCONNECTED
    if kind == ENDED_EARLY.name:
        events = [event for _, event in call.chunks or ()]
        delivered_events = events[: len(events) // 2]
        return ENDED_EARLY if delivered_events and not provider.is_finished(delivered_events) else None

    def corrupt_reply(reply: Json) -> Json | None:
        match kind:
            case "refusal":
                return provider.refuse_reply(reply)
            case "empty_reply":
                is_final = provider.get_stop_reason(reply) == "end_turn"
                return provider.truncate_reply(reply, 0, is_at_limit=False) if is_final else None
            case "invalid_json" if not corrupts_plain_text:
                has_json = provider.get_schema(body) or provider.get_stop_reason(reply) == "tool_use"
                truncated_reply = provider.truncate_reply(reply, 0.5, is_at_limit=False)
                return truncated_reply if has_json and truncated_reply != reply else None
            case "truncated" | "invalid_json":
                return provider.truncate_reply(reply, 0.5, is_at_limit=kind == "truncated")
        return _corrupt_tool_call(kind, provider, body, deepcopy(reply))

    if (reply := corrupt_reply(call.reply)) is None:
        return None
    original = call.original_reply and corrupt_reply(call.original_reply)
    return replace(call, reply=reply, original_reply=original, chunks=None)


def _corrupt_tool_call(kind: str, provider: GenerativeProvider, body: Json, reply: Json) -> Json | None:
    """Change in place the first tool call in `reply` that `kind` applies to."""
    tools = provider.get_forced_tools(body) or provider.get_tools(body)
    items = provider.get_output_items(reply)
    for index, item in enumerate(items):
        if (block := provider.parse_tool_call(item)) is None:
            continue
        schema = tools.get(block["name"], {})
        if kind == "repeated_tool_call" and provider.allows_parallel_calls(body):
            items.insert(index + 1, provider.update_tool_call(item, block, id_suffix="R"))
        elif kind == "wrong_tool" and (name := next((each for each in tools if each != block["name"]), None)):
            items[index] = provider.update_tool_call(
                item, {"name": name, "input": build_arguments(tools[name])}
            )
        elif (
            kind == "wrong_arguments"
            and (altered_input := alter_value(block["input"], schema, schema)) != block["input"]
        ):
            items[index] = provider.update_tool_call(item, block | {"input": altered_input})
        else:
            continue
        return reply
    return None
