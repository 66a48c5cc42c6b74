"""FastAPI under uvicorn in a thread, called by the main thread: sync, async and streaming endpoints."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

app = FastAPI()
model_client = anthropic.AsyncAnthropic()


def build_request(question):
    return {
        "model": "claude-haiku-4-5",
        "max_tokens": 200,
        "messages": [{"role": "user", "content": question}],
    }


@app.get("/weather/{city}")
def get_weather(city: str):
    return f"{len(city)} degrees in {city}"


@app.post("/answer")
async def answer_question(question: str):
    return (await model_client.messages.create(**build_request(question))).content[0].text


@app.post("/stream")
async def stream_answer(question: str):
    async def generate_text():
        async with model_client.messages.stream(**build_request(question)) as stream:
            async for text in stream.text_stream:
                yield text

    return StreamingResponse(generate_text())


def ask_service(city):
    return client.post("/answer", params={"question": client.get(f"/weather/{city}").json()}).json()


server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="warning"))
thread = threading.Thread(target=server.run)
thread.start()
while not server.started and thread.is_alive():
    time.sleep(0.01)
port = server.servers[0].sockets[0].getsockname()[1]
try:
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
        ThreadPoolExecutor() as pool,
    ):
        print(*pool.map(ask_service, ["Oslo", "Lisbon"]), sep="\n")
        with client.stream("POST", "/stream", params={"question": "How warm is Nairobi?"}) as response:
            print("".join(response.iter_text()))
        print(client.post("/answer").status_code)
finally:
    server.should_exit = True
    thread.join()
