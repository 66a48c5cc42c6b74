"""Squares numbers from a Redis stream with the asyncio client."""

import asyncio
import os

import redis.asyncio


async def main():
    client = redis.asyncio.from_url(os.environ["BROKER_URL"], socket_timeout=10)
    name = os.environ["HOSTNAME"]
    while True:
        try:
            entries = (await client.xautoclaim("jobs", "workers", name, 20_000, count=1))[1]
            if not entries:
                reply = await client.xreadgroup("workers", name, {"jobs": ">"}, count=1, block=5000)
                entries = reply[0][1] if reply else []
            for id, fields in entries:
                await asyncio.sleep(1)
                await client.xadd("results", {"square": int(fields[b"number"]) ** 2})
                await client.xack("jobs", "workers", id)
        except redis.RedisError:  # a partition, or the client has not created the group yet
            await asyncio.sleep(0.5)


asyncio.run(main())
