"""Anthropic SDK: a tool call that exceeds the agent's deadline is repeated, and charges the order twice."""

import asyncio
import os
import sys

import anthropic
import httpx

FIXED = "--fixed" in sys.argv
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"name": "charge_order", "description": "Charge an order.", "input_schema": SCHEMA}]


async def charge_order(order):
    headers = {"Idempotency-Key": f"charge-{order}"} if FIXED else {}
    async with httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=60) as api:
        response = await api.post("/charges", json={"order": order}, headers=headers)
    return response.raise_for_status().json()["id"]


async def main():
    reply = await anthropic.AsyncAnthropic().messages.create(
        model="claude-haiku-4-5",
        max_tokens=200,
        tools=TOOLS,
        messages=[{"role": "user", "content": 'Charge order "A-17".'}],
    )
    if [block.input for block in reply.content if block.type == "tool_use"] != [{"order": "A-17"}]:
        sys.exit("the model did not request exactly one charge of A-17")
    for _ in range(3):
        try:
            print("charge", await asyncio.wait_for(charge_order("A-17"), 30))
            return
        except TimeoutError:
            print("charge_order timed out")
    sys.exit("charge_order timed out 3 times")


asyncio.run(main())
