"""The rules for a conversation that OpenAI's endpoints enforce with a 400."""

from collections.abc import Iterator

from sim.codec import Json

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CONTENT_FIELDS = ("content", "tool_calls", "function_call", "audio", "refusal")


def iter_chat_errors(body: Json) -> Iterator[str]:
    """Yield a message for each rule that `body`, a request for a chat completion, violates."""
    if not body["messages"]:
        yield "Invalid 'messages': empty array."
    pending_ids: list[str] = []
    for index, message in enumerate(body["messages"]):
        role = message.get("role")
        if role not in _ROLES:
            yield f"Invalid value for 'messages[{index}].role': {role!r}."
        if message.get("tool_calls") == []:
            yield f"Invalid 'messages[{index}].tool_calls': empty array."
        if role != "function" and all(message.get(field) is None for field in _CONTENT_FIELDS):
            yield f"Invalid value for 'messages[{index}].content': expected a string, got null."
        if role != "tool":
            yield from _iter_pending_errors(pending_ids)
            pending_ids = [tool_call["id"] for tool_call in message.get("tool_calls") or ()]
            if len(set(pending_ids)) < len(pending_ids):
                yield f"Invalid 'messages[{index}].tool_calls': duplicate value for 'id'."
        elif message["tool_call_id"] in pending_ids:
            pending_ids.remove(message["tool_call_id"])
        else:
            yield (
                f"Invalid 'messages[{index}]': messages with role 'tool' must be the only response "
                f"to one of the preceding 'tool_calls', got '{message['tool_call_id']}'."
            )
    yield from _iter_pending_errors(pending_ids)


def _iter_pending_errors(pending_ids: list[str]) -> Iterator[str]:
    if pending_ids:
        yield (
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(pending_ids)}"
        )


def has_stored_history(body: Json) -> bool:
    """Return True if `body`, a request for a response, continues a conversation that the server holds."""
    return bool(body.get("previous_response_id") or body.get("conversation"))


def iter_response_errors(body: Json) -> Iterator[str]:
    """Yield a message for each rule that `body`, a request for a response, violates."""
    if not (body.get("input") or body.get("prompt") or has_stored_history(body)):
        yield "One of 'input', 'previous_response_id', 'prompt' or 'conversation' must be provided."
    items = body["input"] if isinstance(body.get("input"), list) else []
    item_ids = [item["id"] for item in items if str(item.get("id")).startswith(("msg_", "fc_", "rs_"))]
    if len(set(item_ids)) < len(item_ids):
        yield f"Duplicate item found with id {max(item_ids, key=item_ids.count)}."
    calls, outputs = (
        [item["call_id"] for item in items if item.get("type") == item_type]
        for item_type in ("function_call", "function_call_output")
    )
    if any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in items):
        return  # the item that it names may be a call or an output
    for call_id in calls:
        if call_id not in outputs:
            yield f"No tool output found for function call {call_id}."
    for call_id in () if has_stored_history(body) else outputs:
        if call_id not in calls:
            yield f"No tool call found for function call output with call_id {call_id}."
