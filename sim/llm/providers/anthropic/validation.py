"""The rules for a conversation that the Messages API enforces with a 400."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from sim.codec import Json


def iter_request_errors(body: Json) -> Iterator[str]:
    """Yield a message for each rule that the request `body` violates."""
    messages = body["messages"]
    if not messages:
        yield "messages: at least one message is required"
    names = [tool["name"] for tool in body.get("tools") or () if "name" in tool]
    if len(set(names)) < len(names):
        yield "tools: Tool names must be unique."
    for index, message in enumerate(messages):
        if message.get("role") not in ("user", "assistant", "system"):
            yield f'messages.{index}: Unexpected role "{message.get("role")}".'
        is_prefill = index == len(messages) - 1 and message.get("role") == "assistant"
        if not (message.get("content") or is_prefill or message.get("role") == "system"):
            yield (
                f"messages.{index}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        if any(block["type"] == "text" and not block["text"] for block in _get_blocks(message)):
            yield f"messages.{index}: text content blocks must be non-empty"
    yield from _iter_tool_errors(messages)


def _get_blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _iter_tool_errors(messages: list[Json]) -> Iterator[str]:
    """The API combines consecutive messages of one role into a turn."""
    id_counts: Counter[str] = Counter()
    pending_ids: list[str] = []
    previous_index = 0
    # The last turn, which is empty, answers no tool call.
    for _, group in groupby(enumerate([*messages, {}]), lambda pair: pair[1].get("role")):
        turn = [*group]
        index = turn[0][0]
        blocks = [block for _, message in turn for block in _get_blocks(message)]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        for tool_id in results:
            if tool_id not in pending_ids:
                yield (
                    f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: {tool_id}. Each "
                    "`tool_result` block must have a corresponding `tool_use` block in the previous message."
                )
            if results.count(tool_id) > 1:
                yield f"messages.{index}: found multiple `tool_result` blocks with id: {tool_id}"
        leading_ids = [
            block.get("tool_use_id") for block in blocks[: len(results)]
        ]  # results must come first
        if missing_ids := [tool_id for tool_id in pending_ids if tool_id not in leading_ids]:
            yield (
                f"messages.{previous_index}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(missing_ids)}. Each `tool_use` block must have a corresponding "
                "`tool_result` block in the next message."
            )
        pending_ids, previous_index = [block["id"] for block in blocks if block["type"] == "tool_use"], index
        id_counts.update(pending_ids)
        if any(id_counts[tool_id] > 1 for tool_id in pending_ids):
            yield f"messages.{index}: `tool_use` ids must be unique"
