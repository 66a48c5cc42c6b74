"""A scripted external host, and one function for each HTTP client."""

import asyncio
import urllib.request

import aiohttp
import httpx
import httpx2
import requests

import sim
from sim.net import HttpResponse, Network


class ScriptedHandler:
    """Echoes each request's body after one virtual second, unless `respond` is given."""

    def __init__(self, respond=None, connect_error=None):
        self.connections, self.requests = [], []
        self._respond, self._connect_error = respond, connect_error

    async def connect(self, host, port):
        self.connections.append((host, port))
        if self._connect_error:
            raise self._connect_error

    async def handle_request(self, request):
        self.requests.append(request)
        if self._respond:
            return await self._respond(request)
        await asyncio.sleep(1)
        return HttpResponse(200, [("content-type", "text/plain")], request.content)


def run_with_network(function, handler=None, **options):
    async def main():
        with Network(asyncio.get_running_loop(), handler or ScriptedHandler()):
            return await function()

    return sim.run(main, **options)


async def run_in_main_thread(function, name="main"):
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def run_function():
        try:
            loop.call_soon_threadsafe(future.set_result, function())
        except Exception as error:
            loop.call_soon_threadsafe(future.set_exception, error)

    loop.threads.start_main_thread(run_function, name)
    return await future


def post_with_urllib(url, body, timeout):
    with urllib.request.build_opener().open(url, body, timeout) as response:
        return response.read()


async def post_with_aiohttp(url, body, timeout):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), trust_env=True) as session,
        session.post(url, data=body) as response,
    ):
        return await response.read()


def make_async_post(library):
    async def post_body(url, body, timeout):
        async with library.AsyncClient(timeout=timeout) as client:
            return (await client.post(url, content=body)).content

    return post_body


SYNC_CLIENTS = {
    "httpx": lambda url, body, timeout: httpx.post(url, content=body, timeout=timeout).content,
    "httpx2": lambda url, body, timeout: httpx2.post(url, content=body, timeout=timeout).content,
    "requests": lambda url, body, timeout: requests.post(url, data=body, timeout=timeout).content,
    "urllib": post_with_urllib,
}
ASYNC_CLIENTS = {
    "httpx": make_async_post(httpx),
    "httpx2": make_async_post(httpx2),
    "aiohttp": post_with_aiohttp,
}
CLIENTS = [f"{name}-{mode}" for name in SYNC_CLIENTS for mode in ("thread", "blocking")] + [
    f"{name}-{mode}" for name in ASYNC_CLIENTS for mode in ("loop", "stock")
]


async def post(client, url, body=b"", timeout=30):
    name, mode = client.split("-")
    if mode == "thread":
        return await asyncio.to_thread(SYNC_CLIENTS[name], url, body, timeout)
    if mode == "blocking":
        return SYNC_CLIENTS[name](url, body, timeout)
    if mode == "loop":
        return await ASYNC_CLIENTS[name](url, body, timeout)
    return await run_in_main_thread(lambda: asyncio.run(ASYNC_CLIENTS[name](url, body, timeout)))
