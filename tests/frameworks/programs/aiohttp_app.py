"""aiohttp, with sequential and concurrent requests."""

import asyncio
import os
import zlib

import aiohttp


async def main():
    async with aiohttp.ClientSession(os.environ["API_URL"]) as session:

        async def fetch_body(method, path, **options):
            async with session.request(method, path, **options) as response:
                return response.status, len(response.history), await response.read()

        async with session.get("/chunked") as response:
            print([line async for line in response.content])
        print(await fetch_body("GET", "/gzip"))
        *_, content = await fetch_body("GET", "/binary")
        print(zlib.crc32(content))
        form = aiohttp.FormData()
        form.add_field("file", content, filename="data.bin")
        print(await fetch_body("POST", "/upload", data=form))
        print(await fetch_body("GET", "/orders"))
        print(await fetch_body("POST", "/orders", json={"item": "umbrella"}))
        print(await fetch_body("GET", "/redirect"))
        print(await fetch_body("GET", "/missing"))
        try:
            await fetch_body("GET", os.environ["REFUSED_URL"])
        except aiohttp.ClientConnectorError as error:
            print(type(error.os_error).__name__)
        print(await asyncio.gather(*(fetch_body("GET", f"/delay/{delay}") for delay in (60, 5, 30))))


asyncio.run(main())
