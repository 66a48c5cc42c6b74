"""pydantic-ai: a bot stores its inbox offset before it replies, so a restart skips the unanswered messages."""

import os
import sys
from pathlib import Path

import httpx
from pydantic_ai import Agent

FIXED = "--fixed" in sys.argv
OFFSET = Path("offset.txt")
api = httpx.Client(base_url=os.environ["API_URL"], timeout=30)
agent = Agent("openai-chat:gpt-4.1-mini", model_settings={"timeout": 60})


def save_offset(offset):
    with OFFSET.with_suffix(".tmp").open("w") as file:
        file.write(str(offset))
        file.flush()
        os.fsync(file.fileno())
    OFFSET.with_suffix(".tmp").replace(OFFSET)


offset = int(OFFSET.read_text()) if OFFSET.exists() else 0
updates = api.get("/inbox").raise_for_status().json()["entries"][offset:]
if not FIXED:
    save_offset(offset + len(updates))
for index, update in enumerate(updates, offset):
    result = agent.run_sync(update)
    if result.response.finish_reason != "stop" or not result.output.strip():
        sys.exit(f"the reply to update {index} is incomplete")
    headers = {"Idempotency-Key": f"reply-{index}"}
    api.post("/replies", json={"update": index, "text": result.output}, headers=headers).raise_for_status()
    if FIXED:
        save_offset(index + 1)
print(f"answered {len(updates)} updates")
