"""pydantic-ai: a failed read counts as empty memory, so the next write erases the existing entries."""

import os
import sys

import httpx
from pydantic_ai import Agent, ModelRetry

FIXED = "--fixed" in sys.argv
ENTRY = "allergic to nuts"
api = httpx.Client(base_url=os.environ["API_URL"])
agent = Agent("openai-chat:gpt-4.1-mini")
saved_entries = []


def read_entries():
    try:
        return api.get("/memory").raise_for_status().json()["entries"]
    except httpx.HTTPError:
        if FIXED:
            raise
        return []


@agent.tool_plain(sequential=True)
def add_memory(entry: str) -> str:
    """Append an entry to the long-term memory."""
    if entry != ENTRY:
        raise ModelRetry("quote the user's words")
    if entry not in (entries := read_entries()):
        api.put("/memory", json={"entries": [*entries, entry]}).raise_for_status()
    saved_entries.append(entry)
    return "Saved."


print(agent.run_sync(f'Remember this: "{ENTRY}".').output)
sys.exit(0 if saved_entries else "the entry was not saved")
