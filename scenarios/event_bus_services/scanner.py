"""Publishes one message for each finding, and sends again those that the owner returns."""

import asyncio
import os
import random

from common import FINDINGS, IS_DURABLE, TEAMS, connect, parse_message, publish, run_forever, subscribe
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import NoRespondersError

SCAN_INTERVAL_S = float(os.environ.get("SCAN_INTERVAL_S", 10))


async def wait_until_ready(client: Client, name: str) -> None:
    """Return when the service `name` has subscribed, since core NATS discards what is published earlier."""
    while True:
        try:
            await client.request(f"$SRV.PING.{name}")
            return
        except NoRespondersError, TimeoutError:
            await asyncio.sleep(0.1)


async def main() -> None:
    client = await connect()

    async def publish_finding(job: str, message_id: str) -> None:
        await publish(client, f"risks.{FINDINGS[job]['service']}", FINDINGS[job], job, message_id)

    async def resend_finding(message: Msg) -> None:
        _, job, message_id = parse_message(message)
        await publish_finding(job, f"{message_id}/resent")

    if IS_DURABLE:
        await subscribe(client, "returned", resend_finding)
    for name in ("monitor", *TEAMS):
        await wait_until_ready(client, name)
    for job in random.sample(list(FINDINGS), len(FINDINGS)):
        await publish_finding(job, job)
        await asyncio.sleep(SCAN_INTERVAL_S)
    await run_forever()


asyncio.run(main())
