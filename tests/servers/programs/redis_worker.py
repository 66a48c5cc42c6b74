"""Squares numbers from a Redis stream with the blocking client."""

import os
import time

import redis

client = redis.from_url(os.environ["BROKER_URL"], socket_timeout=10)
name = os.environ["HOSTNAME"]
while True:
    try:
        entries = client.xautoclaim("jobs", "workers", name, 20_000, count=1)[1]
        if not entries and (reply := client.xreadgroup("workers", name, {"jobs": ">"}, count=1, block=5000)):
            entries = reply[0][1]
        for id, fields in entries:
            time.sleep(1)
            client.xadd("results", {"square": int(fields[b"number"]) ** 2})
            client.xack("jobs", "workers", id)
    except redis.RedisError:  # a partition, or the client has not created the group yet
        time.sleep(0.5)
