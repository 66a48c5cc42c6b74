"""Parks the findings that stay in the stream: those with no consumer, and those with no deliveries left."""

import asyncio
from contextlib import suppress

from common import ACK_WAIT_S, IS_DURABLE, STREAM, connect, park
from nats.js.errors import NotFoundError


async def main() -> None:
    client = await connect()
    jetstream = client.jetstream()
    while True:
        state = (await jetstream.stream_info(STREAM)).state
        await asyncio.sleep(3 * ACK_WAIT_S)  # longer than both deliveries of a message
        for sequence in range(max(state.first_seq, 1), state.last_seq + 1):
            with suppress(NotFoundError):  # it was acknowledged
                message = await jetstream.get_msg(STREAM, sequence)
                if message.subject not in ("parked", "returned"):
                    await park(client, message, "unprocessed")
                    await jetstream.delete_msg(STREAM, sequence)


if IS_DURABLE:
    asyncio.run(main())
