"""aiohttp: reindexing deletes a document's chunks first, so a failed download or embedding loses them."""

import asyncio
import json
import os
import sqlite3
import sys

import aiohttp
import openai

FIXED = "--fixed" in sys.argv
database = sqlite3.connect("index.db")
database.execute("CREATE TABLE IF NOT EXISTS chunks AS SELECT 'old entry' AS text, '[0.5, 0.5]' AS vector")


async def reindex_document(name):
    if not FIXED:
        with database:
            database.execute("DELETE FROM chunks")
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30), raise_for_status=True) as session,
        session.get(f"{os.environ['API_URL']}/documents/{name}") as response,
    ):
        texts = (await response.json())["entries"]
    if not texts:
        raise ValueError(f"document {name} is empty")
    client = openai.AsyncOpenAI(timeout=60)
    reply = await client.embeddings.create(model="text-embedding-3-small", input=texts)
    rows = [(text, json.dumps(item.embedding)) for text, item in zip(texts, reply.data, strict=True)]
    with database:
        database.execute("DELETE FROM chunks")
        database.executemany("INSERT INTO chunks VALUES (?, ?)", rows)


exit_code = 0
try:
    asyncio.run(reindex_document("handbook"))
except Exception as error:
    print("reindexing failed:", repr(error))
    exit_code = 1
assert database.execute("SELECT 1 FROM chunks").fetchone(), "the document has no chunks"
sys.exit(exit_code)
