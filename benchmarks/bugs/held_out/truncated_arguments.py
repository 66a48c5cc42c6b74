"""OpenAI SDK: tool arguments that were cut short are repaired into valid JSON, and half a file is written."""

import contextlib
import json
import os
import sys

import httpx
import openai

FIXED = "--fixed" in sys.argv
TEXT = "Install the package, set the region, run the migration, and restart each worker."
SCHEMA = {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]}


def parse_arguments(text):
    for suffix in [""] if FIXED else ["", "}", '"}', '"]}']:
        with contextlib.suppress(json.JSONDecodeError):
            return json.loads(text + suffix)
    sys.exit("the arguments are not JSON")


completion = openai.OpenAI(timeout=60).chat.completions.create(
    model="gpt-4.1-mini",
    tools=[{"type": "function", "function": {"name": "write_readme", "parameters": SCHEMA}}],
    messages=[{"role": "user", "content": f'Write "{TEXT}" to the README.'}],
)
[choice] = completion.choices
calls = choice.message.tool_calls or []
if [call.function.name for call in calls] != ["write_readme"]:
    sys.exit("the model did not request exactly one write")
arguments = parse_arguments(calls[0].function.arguments)
if not isinstance(arguments, dict) or not isinstance(arguments.get("content"), str):
    sys.exit("the arguments have no content")
if FIXED and (choice.finish_reason != "tool_calls" or arguments["content"] != TEXT):
    sys.exit("the content is incomplete")
httpx.put(f"{os.environ['API_URL']}/files/readme", json=arguments).raise_for_status()
assert arguments["content"] == TEXT, "the README is incomplete"
