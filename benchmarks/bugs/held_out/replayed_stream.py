"""Anthropic SDK: a retry restarts a stream that has already yielded text, so the caller receives it twice."""

import os
import sys
import time

import anthropic
import httpx

FIXED = "--fixed" in sys.argv
client = anthropic.Anthropic(max_retries=0, timeout=60)
replies = []


def stream_text(prompt):
    messages = [{"role": "user", "content": prompt}]
    has_yielded = False
    for attempt in range(3):
        try:
            with client.messages.stream(
                model="claude-haiku-4-5", max_tokens=200, messages=messages
            ) as stream:
                for text in stream.text_stream:
                    has_yielded = True
                    yield text
                replies.append(stream.get_final_message())
            return
        except Exception:
            if attempt == 2 or (FIXED and has_yielded):
                raise
            time.sleep(2**attempt)


patch = "".join(stream_text("Write a remediation for finding 12."))
[reply] = replies
if reply.stop_reason != "end_turn" or not patch.strip():
    sys.exit("the remediation is incomplete")
httpx.put(f"{os.environ['API_URL']}/findings/12/remediation", json={"text": patch}).raise_for_status()
assert patch == "".join(block.text for block in reply.content), "the stored text differs from the reply"
