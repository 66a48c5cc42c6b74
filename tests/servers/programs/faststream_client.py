"""Publishes six numbers with FastStream, and prints the distinct squares that come back."""

import asyncio
import os

from faststream.nats import JStream, NatsBroker
from faststream.redis import RedisBroker, StreamSub

URL = os.environ["BROKER_URL"]
if URL.startswith("nats"):
    broker = NatsBroker(URL, logger=None)
    source = {"subject": "results", "stream": JStream("WORK", subjects=["jobs", "results"])}
    destination = {"subject": "jobs", "stream": "WORK"}
else:
    broker = RedisBroker(URL, logger=None)
    source, destination = (
        {"stream": StreamSub("results", polling_interval=1000, last_id="0")},
        {"stream": "jobs"},
    )
squares = set()


@broker.subscriber(**source)
async def collect_square(result: dict):
    squares.add(result["square"])


async def main():
    await broker.start()
    await asyncio.sleep(1)  # FastStream starts a new Redis group at the end of the stream
    for number in range(1, 7):
        await broker.publish({"number": number}, **destination)
    async with asyncio.timeout(300):
        while len(squares) < 6:
            await asyncio.sleep(1)
    await broker.stop()
    print(sorted(squares))


asyncio.run(main())
