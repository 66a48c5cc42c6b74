"""A Dask scheduler or worker restricted to loopback: `python loopback_dask.py [SCHEDULER]`."""

import asyncio
import sys

import dask
from distributed import Scheduler, Worker
from distributed.comm import inproc


def refuse_other_hosts(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        raise SystemExit(f"refused to connect to {arguments[1]}")


async def serve():
    options = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    node = (
        Worker(sys.argv[1], nthreads=1, local_directory=".", **options)
        if sys.argv[1:]
        else Scheduler(**options)
    )
    async with node:
        print(node.address, flush=True)
        await node.finished()


if __name__ == "__main__":
    sys.addaudithook(refuse_other_hosts)
    inproc.global_manager._ip = "127.0.0.1"  # otherwise Dask probes a route to find its address
    dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
    asyncio.run(serve())
