"""Prints which findings the teams reported, once the results have stopped."""

import asyncio
import os
from contextlib import suppress

from common import ACK_WAIT_S, FINDINGS, announce_ready, connect, parse_message

IDLE_TIMEOUT_S = float(os.environ.get("IDLE_TIMEOUT_S", 600))


async def main() -> None:
    client = await connect()
    results = await client.subscribe("results")
    await announce_ready(client, "monitor")
    unreported = set(FINDINGS)
    with suppress(TimeoutError):
        while True:  # after the last finding, only a redelivery can follow
            message = await results.next_msg(IDLE_TIMEOUT_S if unreported else 2 * ACK_WAIT_S)
            unreported.discard(parse_message(message)[1])
    print(f"{len(FINDINGS) - len(unreported)} of {len(FINDINGS)} findings reported")
    for job in sorted(unreported):
        print("no result:", job)
    await client.close()


asyncio.run(main())
