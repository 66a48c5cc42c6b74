"""Anthropic SDK: background results are read only before a model call, so a late one is never delivered."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import anthropic
import httpx

FIXED = "--fixed" in sys.argv
SCHEMA = {"type": "object", "properties": {"suite": {"type": "string"}}, "required": ["suite"]}
TOOLS = [{"name": "watch_tests", "description": "Watch a suite in the background.", "input_schema": SCHEMA}]
api = httpx.Client(base_url=os.environ["API_URL"], timeout=120)
client = anthropic.Anthropic(timeout=60)
executor = ThreadPoolExecutor()
prompts = [
    'Watch the "unit" tests in the background.',
    "Meanwhile, draft a changelog entry for the new export command. Say which formats it writes, how it "
    "names its files, and what a user of the previous release has to change.",
    "Is anything left to do?",
]


def watch_tests(arguments):
    try:
        return f"Tests: {api.get(f'/suites/{arguments["suite"]}').raise_for_status().json()['status']}"
    except Exception as error:
        return f"Watching the tests failed with {type(error).__name__}."


messages, jobs, calls = [], [], []
for _ in range(10):
    if not calls and not prompts:
        if not FIXED or not jobs:
            break
        wait(jobs)
    finished_jobs = [job for job in jobs if job.done()]
    jobs = [job for job in jobs if job not in finished_jobs]
    texts = [job.result() for job in finished_jobs] + ([prompts.pop(0)] if prompts and not calls else [])
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Started."} for call in calls]
    messages.append({"role": "user", "content": results + [{"type": "text", "text": text} for text in texts]})
    reply = client.messages.create(model="claude-haiku-4-5", max_tokens=200, tools=TOOLS, messages=messages)
    blocks = [block for block in reply.content if block.type != "text" or block.text.strip()]
    calls = [block for block in blocks if block.type == "tool_use"]
    if reply.stop_reason not in ("end_turn", "tool_use") or not blocks:
        sys.exit("the reply is incomplete")
    if len({call.id for call in calls}) < len(calls) or any(call.name != "watch_tests" for call in calls):
        sys.exit("the tool calls are malformed")
    messages.append({"role": "assistant", "content": blocks})
    jobs += [executor.submit(watch_tests, call.input) for call in calls]
else:
    sys.exit("no answer in 10 turns")
assert not jobs, "a background result was not delivered"
