"""Anthropic SDK: a reply with no content is stored in the history, which makes every later request invalid."""

import sys

import anthropic

FIXED = "--fixed" in sys.argv
client = anthropic.Anthropic()
messages = []

for question in ("Plan a day in Lisbon.", "Make it cheaper.", "Add a museum."):
    messages.append({"role": "user", "content": question})
    reply = client.messages.create(model="claude-haiku-4-5", max_tokens=200, messages=messages)
    text = "".join(block.text for block in reply.content if block.type == "text")
    print(text)
    if text.strip() or not FIXED:
        messages.append({"role": "assistant", "content": text})
