"""The settings and the broker access that the services share."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import nats
import nats.micro
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, RetentionPolicy

IS_DURABLE = os.environ.get("DELIVERY") == "at_least_once"  # JetStream, instead of core NATS
ACK_WAIT_S = float(os.environ.get("ACK_WAIT_S", 30))
STREAM = "RISKS"
TEAMS = {
    "rentals": ["bookings-api", "pricing-engine"],
    "money": ["payments-gateway"],
    "growth": ["notifications"],
    "identity": ["customer-profiles"],
    "fleet": ["maintenance-scheduler", "fleet-telemetry"],
    "ops-tools": ["admin-console"],
}
FINDING_FIELDS = {"service", "category", "file", "place"}
FINDINGS = {
    f"{finding['service']}/{finding['category']}": finding
    for finding in json.loads(Path(__file__).with_name("findings.json").read_text())
}


async def connect() -> Client:
    """Connect to `NATS_URL`, and create the stream if the bus is durable."""
    client = await nats.connect(os.environ.get("NATS_URL", "nats://nats:4222"), max_reconnect_attempts=-1)
    if IS_DURABLE:
        # A work queue keeps a message until it is acknowledged, so the sweeper can find the unprocessed ones.
        subjects = ["risks.*", "assigned.*.*", "parked", "returned"]
        await client.jetstream().add_stream(
            name=STREAM, subjects=subjects, retention=RetentionPolicy.WORK_QUEUE, duplicate_window=120
        )
    return client


async def announce_ready(client: Client, name: str) -> None:
    """Answer the discovery requests for the service `name` on `client`."""
    await nats.micro.add_service(client, name=name, version="1.0.0")


async def publish(client: Client, subject: str, body: object, job: str, message_id: str) -> None:
    """Publish `body` for `job` on `subject`. A durable bus drops a second message with `message_id`."""
    send = client.jetstream().publish if IS_DURABLE else client.publish
    headers = {"Correlation-Id": job, "Nats-Msg-Id": message_id}
    while True:
        with suppress(TimeoutError):  # no receipt from the stream: `message_id` makes a retry safe
            await send(subject, json.dumps(body).encode(), headers=headers)
            return


def parse_message(message: Any) -> tuple[dict[str, Any], str, str]:
    """Return the body, the job and the id of `message`. A body that is not a JSON object becomes empty."""
    try:
        body = json.loads(message.data or b"{}")
    except ValueError:
        body = {}
    headers = message.headers or {}
    job, message_id = headers.get("Correlation-Id", ""), headers.get("Nats-Msg-Id", "")
    return body if isinstance(body, dict) else {}, job, message_id


async def park(client: Client, message: Any, reason: str) -> None:
    """Send `message` to the owner, with the `reason` why it was not processed."""
    body, job, message_id = parse_message(message)
    case = {"subject": message.subject, "message": body, "reason": reason}
    await publish(client, "parked", case, job, f"{message_id}/parked")


async def subscribe(client: Client, subject: str, handle: Callable[[Msg], Awaitable[None]]) -> None:
    """Call `handle` with each message on `subject`, one at a time. A durable bus redelivers once if it raises."""
    if not IS_DURABLE:
        await client.subscribe(subject, cb=handle)
        return

    async def handle_and_ack(message: Msg) -> None:
        await handle(message)
        await message.ack()

    name = subject.replace(".*", "").replace(".", "_")
    config = ConsumerConfig(ack_wait=ACK_WAIT_S, max_deliver=2, max_ack_pending=1)
    # A queue group lets a restarted process subscribe before the server has noticed the old one's crash.
    await client.jetstream().subscribe(
        subject, queue=name, cb=handle_and_ack, config=config, manual_ack=True, stream=STREAM
    )


async def run_forever() -> None:
    """Keep the subscriptions running until the process is stopped."""
    await asyncio.Event().wait()
