"""OpenAI SDK: failures of single items are logged at debug level, and the batch reports success."""

import json
import logging
import os
import sys

import httpx
import openai

FIXED = "--fixed" in sys.argv
FACTS = ["lives in Oslo", "owns a bicycle", "dislikes meetings"]
SCHEMA = {"type": "object", "properties": {"fact": {"type": "string"}}, "required": ["fact"]}

completion = openai.OpenAI().chat.completions.create(
    model="gpt-4.1-mini",
    tools=[{"type": "function", "function": {"name": "suggest_memory", "parameters": SCHEMA}}],
    messages=[{"role": "user", "content": f"Suggest memories from {json.dumps(FACTS)}."}],
)
suggestions = [json.loads(call.function.arguments) for call in completion.choices[0].message.tool_calls or []]
if suggestions != [{"fact": fact} for fact in FACTS]:
    sys.exit("the suggestions were not approved")

stored_count = 0
with httpx.Client(base_url=os.environ["API_URL"]) as api:
    for index, suggestion in enumerate(suggestions):
        try:
            api.put(f"/memories/{index}", json=suggestion).raise_for_status()
            stored_count += 1
        except httpx.HTTPError as error:
            logging.debug("memory %d failed: %s", index, error)
if FIXED and stored_count < len(suggestions):
    sys.exit(f"stored only {stored_count} of {len(suggestions)} memories")
print("memories stored")
