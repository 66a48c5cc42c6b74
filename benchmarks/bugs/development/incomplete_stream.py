"""Anthropic SDK: a stream that closes before `message_stop` is published as a complete answer."""

import os
import sys

import anthropic
import httpx

FIXED = "--fixed" in sys.argv
text, stop_reason = "", None
for event in anthropic.Anthropic().messages.create(
    model="claude-haiku-4-5",
    max_tokens=200,
    messages=[{"role": "user", "content": "Write the release notes."}],
    stream=True,
):
    if event.type == "content_block_delta":
        text += event.delta.text
    elif event.type == "message_delta":
        stop_reason = event.delta.stop_reason

if stop_reason != "end_turn" and (FIXED or stop_reason is not None):
    sys.exit(f"the stream ended with stop_reason {stop_reason}")
httpx.put(f"{os.environ['API_URL']}/releases/2.0/notes", json={"text": text}).raise_for_status()
print("published")
