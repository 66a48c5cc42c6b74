"""requests: the tool client's adapter retries a POST after a read error, and the email is sent twice."""

import os
import sys

import anthropic
import requests
from requests.adapters import HTTPAdapter, Retry

FIXED = "--fixed" in sys.argv
RECIPIENT = "billing@example.com"
SCHEMA = {"type": "object", "properties": {"recipient": {"type": "string"}}, "required": ["recipient"]}
RETRY = Retry(total=2, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503], allowed_methods=None)
session = requests.Session()
session.mount(os.environ["API_URL"], HTTPAdapter(max_retries=RETRY))


def execute_tool(name, arguments):
    headers = {"Idempotency-Key": f"run-31-{name}-{arguments['recipient']}"} if FIXED else {}
    url = f"{os.environ['API_URL']}/tools/{name}/execute"
    response = session.post(url, json=arguments, headers=headers, timeout=30)
    response.raise_for_status()
    return response.json()["id"]


reply = anthropic.Anthropic(timeout=60).messages.create(
    model="claude-haiku-4-5",
    max_tokens=200,
    tools=[{"name": "send_reminder", "description": "Email a payment reminder.", "input_schema": SCHEMA}],
    messages=[{"role": "user", "content": f'Send a reminder to "{RECIPIENT}".'}],
)
calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
if reply.stop_reason != "tool_use" or calls != [("send_reminder", {"recipient": RECIPIENT})]:
    sys.exit("the model did not request exactly one reminder")
print("email", execute_tool(*calls[0]))
