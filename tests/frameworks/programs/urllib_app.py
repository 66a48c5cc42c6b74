"""urllib, from the main thread and from a thread pool."""

import gzip
import json
import os
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

URL = os.environ["API_URL"]


def fetch_body(path, data=None, headers=None):
    with urlopen(Request(URL + path, data, headers or {}), timeout=60) as response:
        return response.read()


with urlopen(f"{URL}/chunked") as response:
    print(list(response))
print(gzip.decompress(fetch_body("/gzip", headers={"Accept-Encoding": "gzip"})))
print(zlib.crc32(content := fetch_body("/binary")))
boundary = uuid.uuid4().hex
part_header = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="data.bin"\r\n\r\n'
form = part_header.encode() + content + f"\r\n--{boundary}--\r\n".encode()
print(fetch_body("/upload", form, {"Content-Type": f"multipart/form-data; boundary={boundary}"}))
print(fetch_body("/orders"))
print(fetch_body("/orders", json.dumps({"item": "umbrella"}).encode(), {"Content-Type": "application/json"}))
print(fetch_body("/redirect"))
try:
    fetch_body("/missing")
except HTTPError as error:
    print(error.code)
try:
    urlopen(os.environ["REFUSED_URL"])
except URLError as error:
    print(type(error.reason).__name__)
with ThreadPoolExecutor() as pool:
    print(list(pool.map(fetch_body, ["/delay/60", "/delay/5", "/delay/30"])))
