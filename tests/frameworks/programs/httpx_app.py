"""httpx or httpx2, as the argument names, with the sync and the async client."""

import asyncio
import importlib
import os
import sys
import zlib

httpx = importlib.import_module(sys.argv[1])


async def fetch_concurrently():
    async with httpx.AsyncClient(base_url=os.environ["API_URL"], timeout=60) as client:
        responses = await asyncio.gather(*(client.get(f"/delay/{delay}") for delay in (60, 5, 30)))
        print([response.json() for response in responses])


with httpx.Client(base_url=os.environ["API_URL"], follow_redirects=True, timeout=60) as client:
    with client.stream("GET", "/chunked") as response:
        print(list(response.iter_lines()))
    print(client.get("/gzip").text)
    print(zlib.crc32(content := client.get("/binary").content))
    print(client.post("/upload", files={"file": ("data.bin", content)}).json())
    print(client.get("/orders").json())
    print(client.post("/orders", json={"item": "umbrella"}).status_code)
    response = client.get("/redirect")
    print(response.json(), len(response.history))
    print(client.get("/missing").status_code)
    try:
        client.get(os.environ["REFUSED_URL"])
    except httpx.ConnectError:
        print("connection refused")
asyncio.run(fetch_concurrently())
