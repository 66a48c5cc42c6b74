"""The cost of one replayed call, beside the SDK over a bare transport and beside vcrpy.

    python benchmarks/replay.py [--large N]

Each figure is the minimum CPU time per call over interleaved rounds. The replies are the scripted model's.
"""

import argparse
import asyncio
import sys
import tempfile
import time
import warnings
from pathlib import Path

import anthropic
import httpcore2
import httpx2
import msgspec
import vcr

from sim.exchange.registry import get_current_gateway
from sim.exchange.source import Source
from sim.kernel import suspend_simulation
from sim.llm.http import handle_model_request
from sim.net.messages import HttpRequest
from sim.runtime.api import build_program
from sim.runtime.runner import execute_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provider import KEY, Provider

CALL_COUNT = 20
ROUND_COUNT = 40
PEER_LARGE_ROUND_COUNT = 3
PEER_LARGE_SIZE = 1_000
PROMPT = "You look after a service, and fix the one risk that you are sent. " * 10
SETTINGS = {"roles.team.prompt": PROMPT, "limits.virtual_time": "10000h", "limits.events": 10**9}
BARE = "SDK over a bare transport"


class Answer(msgspec.Struct):
    fixed: bool
    note: str


def build_task(number):
    return f"Risk {number}: " + "a line of the file that holds it\n" * 30


def build_body(number):
    messages = [{"role": "user", "content": build_task(number)}]
    return {"model": "claude-sonnet-5-5", "max_tokens": 500, "system": PROMPT, "messages": messages}


def get_cpu_seconds():
    with suspend_simulation():
        return time.process_time()


async def time_calls(call, size=CALL_COUNT):
    """Return the mean CPU seconds of `call(number)`, for numbers from all over a cassette of `size` calls."""
    start = get_cpu_seconds()
    for number in range(0, size, size // CALL_COUNT)[:CALL_COUNT]:
        await call(number)
    return (get_cpu_seconds() - start) / CALL_COUNT


def time_client(client, size=CALL_COUNT):
    return time_calls(lambda number: client.messages.create(**build_body(number)), size)


def simulate(source, main):
    """Return the result of `main(run)` under `source`, which `sim.simulate` would open again for each round."""
    values = []

    async def run_main(run):
        values.append(await main(run))

    if error := execute_run(build_program(run_main, None, None, SETTINGS, None, None), 0, source).error:
        raise error
    return values[0]


def create_cassette(path, size):
    async def record_calls(run):
        for number in range(size):
            request = HttpRequest("POST", "/v1/messages", {}, msgspec.json.encode(build_body(number)))
            await handle_model_request(get_current_gateway(), request)

    with Source(record=path) as source:
        simulate(source, record_calls)
    start = time.process_time()
    source = Source(cassette=path)
    print(f"opening {size:,} calls ({path.stat().st_size / 1e6:.2f} MB): {time.process_time() - start:.3f} s")
    return source


def prepare_shortcut(source, size):
    client = anthropic.AsyncAnthropic(api_key=KEY)
    return lambda: simulate(source, lambda run: time_client(client, size))


def prepare_network(source):
    async def main(run):
        async with anthropic.AsyncAnthropic(api_key=KEY, http_client=httpx2.AsyncClient()) as client:
            return await time_client(client)

    return lambda: simulate(source, main)


def prepare_bare_transport(data):
    headers = {"content-type": "application/json"}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, headers=headers, content=data))
    client = anthropic.AsyncAnthropic(api_key=KEY, http_client=httpx2.AsyncClient(transport=transport))
    return lambda: asyncio.run(time_client(client))


def prepare_bare_stream(data):
    """The client's own HTTP stack reads a fixed response from memory. No simulated socket can cost less."""
    response = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(data)

    async def main():
        transport = httpx2.AsyncHTTPTransport()
        transport._pool._network_backend = httpcore2.AsyncMockBackend([response + data] * CALL_COUNT)
        async with anthropic.AsyncAnthropic(
            api_key=KEY, http_client=httpx2.AsyncClient(transport=transport)
        ) as client:
            return await time_client(client)

    return lambda: asyncio.run(main())


def prepare_ask():
    def main(run):
        answer = Answer(True, "done")
        return time_calls(lambda number: run.ask("team", build_task(number), Answer, lambda _: answer))

    return lambda: simulate(Source(), main)


def prepare_vcrpy(path, size):
    """vcrpy matches on the body, which it needs to distinguish the requests."""

    async def record_calls():
        for number in range(size):
            await client.messages.create(**build_body(number))

    recorder = vcr.VCR(match_on=["method", "uri", "body"], serializer="json")
    with Provider() as provider, provider.in_environment(), recorder.use_cassette(str(path)):
        client = anthropic.AsyncAnthropic(max_retries=0)
        asyncio.run(record_calls())

    def measure():
        with recorder.use_cassette(str(path), record_mode="none"):
            return asyncio.run(time_client(client, size))

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--large", type=int, default=100_000, help="calls in the large cassette")
    warnings.filterwarnings("ignore", "PYTHONHASHSEED")
    large_size = parser.parse_args().large
    with tempfile.TemporaryDirectory() as directory:
        sources = {
            size: create_cassette(Path(directory, f"{size}.jsonl"), size) for size in (CALL_COUNT, large_size)
        }
        small = sources[CALL_COUNT]
        reply = msgspec.json.encode(next(small.cassette.iter_calls()).reply)
        cases = {
            BARE: (prepare_bare_transport(reply), ROUND_COUNT),
            "SDK over HTTP, with no socket": (prepare_bare_stream(reply), ROUND_COUNT),
        }
        for size, source in sources.items():
            cases[f"sim, cassette of {size:,}"] = prepare_shortcut(source, size), ROUND_COUNT
        cases["sim, through a simulated socket"] = prepare_network(small), ROUND_COUNT
        for size, round_count in ((CALL_COUNT, ROUND_COUNT), (PEER_LARGE_SIZE, PEER_LARGE_ROUND_COUNT)):
            measure = prepare_vcrpy(Path(directory, f"{size}.json"), size)
            cases[f"vcrpy, cassette of {size:,}"] = measure, round_count
        cases["sim, scripted `ask` (no SDK)"] = prepare_ask(), ROUND_COUNT
        best = dict.fromkeys(cases, float("inf"))
        for index in range(ROUND_COUNT):
            for name, (measure, round_count) in cases.items():
                if index % (ROUND_COUNT // round_count) == 0:
                    best[name] = min(best[name], measure())
    peer = f"vcrpy, cassette of {CALL_COUNT}"
    print(f"{'':<32}{'us a call':>10}{'/ the SDK':>11}{'vcrpy /':>9}")
    for name, seconds in best.items():
        print(f"{name:<32}{seconds * 1e6:>10,.0f}{seconds / best[BARE]:>11.2f}{best[peer] / seconds:>9.2f}")


if __name__ == "__main__":
    main()
