"""Adds six numbers to a Redis stream, and prints the distinct squares that come back."""

import os
import time

import redis

client = redis.from_url(os.environ["BROKER_URL"], socket_timeout=None)
client.xgroup_create("jobs", "workers", mkstream=True)
time.sleep(1)
for number in range(1, 7):
    client.xadd("jobs", {"number": number})
squares, last_id = set(), "0"
while len(squares) < 6:
    for last_id, fields in client.xread({"results": last_id}, block=300_000)[0][1]:  # noqa: B007, B020
        squares.add(int(fields[b"square"]))
print(sorted(squares))
