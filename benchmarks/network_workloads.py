"""The server and the clients of benchmarks/network.py. As a program: `serve`, or `load CONNECTIONS TRIPS`."""

import asyncio
import sys

CLIENT_COUNT = 10
PORT = 8000
LINE = b"x" * 63 + b"\n"


async def serve_lines(reader, writer):
    while line := await reader.readline():
        writer.write(line)
    writer.close()


async def run_clients(host, port, connection_count, trip_count):
    """In each client, open `connection_count` connections in turn, and make `trip_count` round trips on each."""

    async def run_client():
        for _ in range(connection_count):
            reader, writer = await asyncio.open_connection(host, port)
            for _ in range(trip_count):
                writer.write(LINE)
                assert await reader.readline() == LINE
            writer.close()
            await writer.wait_closed()

    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    await asyncio.sleep(0.001)  # The server reads the last end of stream.


async def serve_forever():
    server = await asyncio.start_server(serve_lines, "0.0.0.0", PORT)
    await server.serve_forever()


if __name__ == "__main__":
    role, *counts = sys.argv[1:]
    asyncio.run(serve_forever() if role == "serve" else run_clients("server", PORT, *map(int, counts)))
