"""OpenAI Agents SDK: the memory tool ignores the backend's status, and reports a rejected write as saved."""

import os
import sys

import httpx
from agents import Agent, Runner, function_tool, set_default_openai_api

FIXED = "--fixed" in sys.argv
saved_notes = []


@function_tool(failure_error_function=None)
def write_memory(note: str) -> str:
    """Store the user's preference."""
    response = httpx.put(f"{os.environ['API_URL']}/memory/preference", json={"note": note})
    if FIXED:
        response.raise_for_status()
    saved_notes.append(note)
    return "Memory updated."


set_default_openai_api("chat_completions")
agent = Agent(name="Assistant", model="gpt-4.1-mini", tools=[write_memory])
print(Runner.run_sync(agent, 'Remember this: "prefers window seats".').final_output)
if set(saved_notes) != {"prefers window seats"}:
    sys.exit("the preference was not saved")
