"""pydantic-ai: a model error after a successful tool call restarts the run, which refunds the order again."""

import os
import sys

import httpx
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.exceptions import ModelAPIError

FIXED = "--fixed" in sys.argv
agent = Agent("openai-chat:gpt-4.1-mini")
refunds = {}


@agent.tool_plain(sequential=True)
def refund_order(order: str) -> int:
    """Refund an order, and return the refund's ID."""
    if order != "B-4":
        raise ModelRetry(f"order {order} does not exist")
    if order not in refunds:
        headers = {"Idempotency-Key": f"refund-{order}"} if FIXED else {}
        response = httpx.post(f"{os.environ['API_URL']}/refunds", json={"order": order}, headers=headers)
        refunds[order] = response.raise_for_status().json()["id"]
    return refunds[order]


for _ in range(3):
    refunds.clear()
    try:
        print(agent.run_sync('Refund order "B-4".').output)
    except ModelAPIError as error:
        print("restarting the run:", error)
    else:
        sys.exit(0 if refunds else "the order was not refunded")
sys.exit("the run failed 3 times")
