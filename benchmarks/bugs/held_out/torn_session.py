"""Anthropic SDK: the session file is rewritten in place, so a crash during the write prevents every restart."""

import json
import os
import sys
from pathlib import Path

import anthropic

FIXED = "--fixed" in sys.argv
SESSION = Path("session.json")
QUESTIONS = ["Outline a talk on caching.", "Shorten the outline.", "Suggest a title."]


def save_session(messages):
    path = SESSION.with_suffix(".tmp") if FIXED else SESSION
    with path.open("w") as file:
        json.dump(messages, file, indent=2)
        if FIXED:
            file.flush()
            os.fsync(file.fileno())
    if FIXED:
        path.replace(SESSION)


client = anthropic.Anthropic(timeout=60)
messages = json.loads(SESSION.read_text()) if SESSION.exists() else []
for question in QUESTIONS[len(messages) // 2 :]:
    messages.append({"role": "user", "content": question})
    reply = client.messages.create(model="claude-haiku-4-5", max_tokens=200, messages=messages)
    text = "".join(block.text for block in reply.content if block.type == "text")
    if reply.stop_reason != "end_turn" or not text.strip():
        sys.exit("the reply is incomplete")
    messages.append({"role": "assistant", "content": text})
    save_session(messages)
    print(text)
