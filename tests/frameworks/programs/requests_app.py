"""requests, with a session and from a thread pool."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import requests

URL = os.environ["API_URL"]

with requests.Session() as session:
    with session.get(f"{URL}/chunked", stream=True) as response:
        print(list(response.iter_lines(decode_unicode=True)))
    print(session.get(f"{URL}/gzip").text)
    print(zlib.crc32(content := session.get(f"{URL}/binary").content))
    print(session.post(f"{URL}/upload", files={"file": ("data.bin", content)}).json())
    print(session.get(f"{URL}/orders").json())
    print(session.post(f"{URL}/orders", json={"item": "umbrella"}).status_code)
    response = session.get(f"{URL}/redirect")
    print(response.json(), len(response.history))
    print(session.get(f"{URL}/missing").status_code)
    try:
        session.get(os.environ["REFUSED_URL"])
    except requests.ConnectionError:
        print("connection refused")
with ThreadPoolExecutor() as pool:
    print(list(pool.map(lambda delay: requests.get(f"{URL}/delay/{delay}", timeout=60).json(), (60, 5, 30))))
