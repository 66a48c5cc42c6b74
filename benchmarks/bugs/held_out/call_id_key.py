"""OpenAI Agents SDK: the idempotency key is the tool call's ID, which changes when the agent plans again."""

import os
import sys

import httpx
from agents import Agent, Runner, function_tool, set_default_openai_api
from agents.tool_context import ToolContext

FIXED = "--fixed" in sys.argv
api = httpx.Client(base_url=os.environ["API_URL"], timeout=30)
refund_ids = []


@function_tool
def refund_order(context: ToolContext, order: str) -> str:
    """Refund an order."""
    if order != "C-8":
        raise ValueError(f"order {order} does not exist")
    headers = {"Idempotency-Key": f"refund-{order}" if FIXED else context.tool_call_id}
    response = api.post("/refunds", json={"order": order}, headers=headers)
    refund_ids.append(response.raise_for_status().json()["id"])
    return "Refunded."


set_default_openai_api("chat_completions")
agent = Agent(name="Support", model="gpt-4.1-mini", tools=[refund_order])
history = []
for prompt in ('Refund order "C-8".', 'Order "C-8" has no confirmed refund. Try again.'):
    result = Runner.run_sync(agent, [*history, {"role": "user", "content": prompt}])
    if refund_ids:
        print("refund", refund_ids[0])
        sys.exit(0)
    if not result.final_output:
        sys.exit("the reply is empty")
    history = result.to_input_list()
sys.exit("the order was not refunded")
