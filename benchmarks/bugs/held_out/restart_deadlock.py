"""MCP: a restart runs on the client's event loop and blocks on that loop, so it never reconnects."""

import asyncio
import os
import sys
import threading

from mcp import Client, StdioServerParameters

FIXED = "--fixed" in sys.argv
SERVER = StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"], "--orders"])
loop = asyncio.new_event_loop()


class Connection:
    async def hold_client(self, ready):
        async with Client(SERVER) as self.client:
            ready.set_result(None)
            await asyncio.Event().wait()

    async def open_client(self):
        ready = loop.create_future()
        self.task = asyncio.create_task(self.hold_client(ready))
        await asyncio.wait_for(ready, 30)

    async def close_client(self):
        self.task.cancel()
        await asyncio.wait([self.task], timeout=10)

    async def restart_client(self):
        if FIXED:
            await self.close_client()
            await self.open_client()
        else:
            run_on_loop(self.close_client(), 15)
            run_on_loop(self.open_client())


def run_on_loop(coroutine, timeout=60):
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result(timeout)


threading.Thread(target=loop.run_forever, daemon=True).start()
connection = Connection()
run_on_loop(connection.open_client())
try:
    result = run_on_loop(connection.client.call_tool("get_order", {"order": "D-3"}), 20)
except Exception as error:
    print("restarting the server:", repr(error))
    run_on_loop(connection.restart_client())
    result = run_on_loop(connection.client.call_tool("get_order", {"order": "D-3"}), 20)
run_on_loop(connection.close_client())
print(*(block.text for block in result.content))
sys.exit(int(result.is_error))
