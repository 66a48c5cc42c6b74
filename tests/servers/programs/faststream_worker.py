"""A FastStream application that squares numbers, on the broker at `BROKER_URL`."""

import asyncio
import os

from faststream import AckPolicy, FastStream

URL = os.environ["BROKER_URL"]
if URL.startswith("nats"):
    from faststream.nats import JStream, NatsBroker, PullSub

    broker = NatsBroker(URL, logger=None)
    stream = JStream("WORK", subjects=["jobs", "results"])
    sources = [{"subject": "jobs", "stream": stream, "durable": "workers", "pull_sub": PullSub()}]
    destination = {"subject": "results", "stream": "WORK"}
else:
    from faststream.redis import RedisBroker, StreamSub

    broker = RedisBroker(URL, logger=None)
    # The second subscriber claims the entries that a crashed worker left pending.
    sources = [
        {"stream": StreamSub("jobs", group="workers", consumer=os.environ["HOSTNAME"], **options)}
        for options in ({"max_records": 1}, {"min_idle_time": 20_000, "polling_interval": 5000})
    ]
    destination = {"stream": "results"}


async def square_number(job: dict):
    await asyncio.sleep(1)
    await broker.publish({"square": job["number"] ** 2}, **destination)


for source in sources:
    broker.subscriber(**source, ack_policy=AckPolicy.NACK_ON_ERROR)(square_number)
asyncio.run(FastStream(broker, logger=None).run())
