"""OpenAI SDK: parallel tool calls read, modify and write one file with no lock, so an edit can be lost."""

import contextlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

FIXED = "--fixed" in sys.argv
PLAN = Path("plan.md")
TASKS = ["design", "review"]
SCHEMA = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
lock = threading.Lock() if FIXED else contextlib.nullcontext()


def complete_task(task):
    with lock:
        PLAN.write_text(PLAN.read_text().replace(f"[ ] {task}", f"[x] {task}"))


PLAN.write_text("".join(f"[ ] {task}\n" for task in TASKS))
completion = openai.OpenAI().chat.completions.create(
    model="gpt-4.1-mini",
    tools=[{"type": "function", "function": {"name": "complete_task", "parameters": SCHEMA}}],
    messages=[{"role": "user", "content": f"Complete the tasks {json.dumps(TASKS)}."}],
)
edits = [json.loads(call.function.arguments) for call in completion.choices[0].message.tool_calls or []]
if edits != [{"task": task} for task in TASKS]:
    sys.exit("the model did not request one edit for each task")
with ThreadPoolExecutor() as executor:
    list(executor.map(complete_task, TASKS))
assert PLAN.read_text().count("[x]") == len(TASKS), "an edit was lost"
