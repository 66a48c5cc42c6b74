"""pydantic-ai: a slow task outlives a lease that is never renewed, and a second worker delivers it again."""

import asyncio
import os
import sys
import time

import httpx
from pydantic_ai import Agent

FIXED = "--fixed" in sys.argv
LEASE_SECONDS = 60
api = httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=120)
agent = Agent("openai-chat:gpt-4.1-mini")


async def deliver_digest():
    result = await agent.run("Write today's incident digest.")
    if result.response.finish_reason != "stop" or not result.output.strip():
        raise ValueError("the digest is incomplete")
    headers = {"Idempotency-Key": "digest-monday"} if FIXED else {}
    (
        await api.post("/channels/ops/messages", json={"text": result.output}, headers=headers)
    ).raise_for_status()


async def run_worker(lease):
    delivery = asyncio.create_task(deliver_digest())
    while FIXED and not delivery.done():
        lease["expiry"] = time.monotonic() + LEASE_SECONDS
        await asyncio.wait([delivery], timeout=LEASE_SECONDS / 3)
    await delivery


async def main():
    lease, workers = {"expiry": time.monotonic()}, []
    async with asyncio.timeout(1800):
        while not any(worker.done() for worker in workers):
            if time.monotonic() >= lease["expiry"] and len(workers) < 3:
                lease["expiry"] = time.monotonic() + LEASE_SECONDS
                workers.append(asyncio.create_task(run_worker(lease)))
            await asyncio.wait(workers, timeout=10, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*workers)


asyncio.run(main())
