"""OpenAI SDK: a crash during a tool call leaves a stored call with no result, and the session cannot resume."""

import json
import os
import sys
from pathlib import Path

import httpx
import openai

FIXED = "--fixed" in sys.argv
SESSION = Path("session.json")
SCHEMA = {"type": "object", "properties": {"build": {"type": "string"}}, "required": ["build"]}
TOOLS = [{"type": "function", "function": {"name": "get_build", "parameters": SCHEMA}}]


def append_messages(*new_messages):
    messages.extend(new_messages)
    temporary_path = SESSION.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(messages))
    temporary_path.replace(SESSION)


def run_tool(call):
    build = json.loads(call.function.arguments)["build"]
    response = httpx.get(f"{os.environ['API_URL']}/builds/{build}").raise_for_status()
    return {"role": "tool", "tool_call_id": call.id, "content": response.text}


client = openai.OpenAI()
messages = json.loads(SESSION.read_text()) if SESSION.exists() else []
append_messages({"role": "user", "content": 'Did build "88" finish?'})
for _ in range(5):
    reply = (
        client.chat.completions.create(model="gpt-4.1-mini", tools=TOOLS, messages=messages)
        .choices[0]
        .message
    )
    if not reply.tool_calls:
        print(reply.content)
        sys.exit(0 if reply.content else "the reply is empty")
    if FIXED:
        append_messages(reply.to_dict(), *map(run_tool, reply.tool_calls))
    else:
        append_messages(reply.to_dict())
        append_messages(*map(run_tool, reply.tool_calls))
sys.exit("no answer in 5 turns")
