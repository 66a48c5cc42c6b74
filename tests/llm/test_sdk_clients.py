import asyncio
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import anthropic
import httpx2
import pydantic
import pytest
from llm_harness import (
    MODEL,
    ask,
    build_request,
    create_message,
    read_calls,
    record,
    record_and_replay,
    replay,
    reply_in_order,
    simulate,
)
from msgspec.structs import replace
from provider import Provider, Rejection, Reply

from sim.errors import RunFailed
from sim.journal.context import current_cause
from sim.journal.events import CallFinished, CallStarted
from sim.kernel import suspend_simulation
from sim.llm.scripted import PLACEHOLDER_TEXT
from sim.llm.sdk_hooks import block_live_calls

THINKING = {"type": "thinking", "thinking": "Let me weigh this up.", "signature": "c2ln"}


class Score(pydantic.BaseModel):
    stars: int = pydantic.Field(ge=1, le=5)


def test_client_is_rerouted_only_inside_run(provider):
    client = anthropic.Anthropic()
    inside = simulate(lambda run: asyncio.to_thread(create_message, client)).value
    assert (inside.content[0].text, provider.requests) == (PLACEHOLDER_TEXT, [])
    assert create_message(client).content[0].text == "Hello."


def test_shared_client_gives_one_digest():
    client = anthropic.AsyncAnthropic()

    async def main(run):
        await asyncio.gather(create_message(client), ask(run))

    assert simulate(main).digest == simulate(main).digest


def test_placeholder_key_is_removed_after_run():
    assert simulate(lambda run: create_message(anthropic.AsyncAnthropic())).value.stop_reason == "end_turn"
    assert "ANTHROPIC_API_KEY" not in os.environ


def test_sdk_import_during_run_is_hooked(provider):
    program = (
        "from llm_harness import *\n"
        "async def main(run):\n"
        "    from anthropic import AsyncAnthropic\n"
        "    return await create_message(AsyncAnthropic())\n"
        "print(simulate(main).value.content[0].text)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent, text=True)
    assert (printed.strip(), provider.requests) == (PLACEHOLDER_TEXT, [])


def test_middleware_runs(provider):
    calls = []

    async def log_call(call, forward):
        calls.append("before")
        return await forward(call)

    simulate(lambda run: create_message(anthropic.AsyncAnthropic(middleware=[log_call])))
    assert (calls, provider.requests) == (["before"], [])


def test_call_at_import_is_refused(provider):
    with block_live_calls(), pytest.raises(RunFailed, match="not at import"):
        create_message(anthropic.Anthropic())
    assert provider.requests == []


def test_call_under_bare_run_is_refused(provider):
    program = f"""
import asyncio, anthropic, sim
for hooked in (False, True):
    for call in (lambda: anthropic.AsyncAnthropic().messages.create(**{build_request()}),
                 lambda: asyncio.to_thread(anthropic.Anthropic().messages.create, **{build_request()})):
        try: sim.run(call)
        except sim.RunFailed: print("refused")
    import sim.llm.anthropic_hooks
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"refused"] * 4
    assert provider.requests == []


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (
            lambda: create_message(anthropic.AsyncAnthropic().beta, thread={"type": "create"}),
            "`thread` is not",
        ),
        (lambda: create_message(anthropic.Anthropic()), "called on the event loop"),
        (lambda: create_message(anthropic.AsyncAnthropic(), max_tokens="9", timeout=1), r"`\$\.max_tokens`"),
    ],
)
def test_unsupported_call_stops_run(provider, call, expected_message):
    async def main(run):
        try:
            await call()
        except Exception:
            return

    with pytest.raises(RunFailed, match=expected_message):
        simulate(main)
    assert provider.requests == []


def test_call_from_foreign_thread_stops_run(provider):
    def call_in_background():
        with suppress(Exception):
            create_message(anthropic.Anthropic())

    async def main(run):
        with suspend_simulation():
            thread = threading.Thread(target=call_in_background)
            thread.start()
            thread.join()
        await asyncio.sleep(1)

    with pytest.raises(RunFailed, match="thread that was started before the run"):
        simulate(main)
    assert provider.requests == []


def test_thread_and_nested_loop_replay(provider, path):
    def call_in_thread():
        with anthropic.Anthropic().messages.stream(**build_request()) as stream:
            text = stream.get_final_text()
        return (
            text,
            current_cause.get(),
            asyncio.run(create_message(anthropic.AsyncAnthropic())).content[0].text,
        )

    outcome = record_and_replay(lambda run: asyncio.to_thread(call_in_thread), path)
    cause = outcome.result.events.index(outcome.get_events(CallFinished)[0])
    assert outcome.value == ("Hello.", cause, "Hello.")


def test_stream_replays_with_timing(provider, path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return [run.now async for _ in stream.text_stream]

    provider.reply, provider.gap = lambda body: "x" * 48, 0.02
    times = record_and_replay(main, path).value
    assert len(times) == 6
    assert times[-1] - times[0] > 0.04


def test_abandoned_stream_is_stored_whole(provider, path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return await anext(stream.text_stream)

    provider.reply = lambda body: "x" * 48
    assert record_and_replay(main, path).value == "x" * 8
    assert read_calls(path)[0].reply["content"] == [{"type": "text", "text": "x" * 48}]


def test_stored_stream_equals_sdk_assembly(provider, path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return [block.to_dict() for block in (await stream.get_final_message()).content]

    provider.reply = lambda body: [
        THINKING,
        {"type": "tool_use", "name": "read", "input": {"path": "a/b.py"}},
    ]
    content = record_and_replay(main, path).value
    assert content[0] == THINKING
    assert read_calls(path)[0].reply["content"] == content


def test_parse_count_tokens_and_betas_replay(provider, path):
    async def main(run):
        client = anthropic.AsyncAnthropic()
        parsed = await client.messages.parse(**build_request(), output_format=Score)
        counted = await client.messages.count_tokens(model=MODEL, messages=build_request()["messages"])
        await client.beta.messages.create(**build_request(), betas=["two", "one"])
        return parsed.parsed_output, counted.input_tokens > 0

    provider.reply = lambda body: {"stars": 4}
    assert record_and_replay(main, path).value == (Score(stars=4), True)
    assert provider.headers[-1]["anthropic-beta"] == "two,one"


def test_key_includes_betas():
    def get_key(*betas):
        outcome = simulate(
            lambda run: anthropic.AsyncAnthropic().beta.messages.create(**build_request(), betas=betas)
        )
        return outcome.get_events(CallStarted)[0].key

    assert get_key("one", "two") == get_key("two", "one") != get_key("one")


def add_or_finish(body):
    last = body["messages"][-1]["content"]
    if isinstance(last, str):
        return [THINKING, {"type": "tool_use", "name": "add", "input": {"a": 2, "b": 3}}]
    return f"It is {last[0]['content']}."


async def run_tool_loop(run):
    @anthropic.beta_async_tool
    async def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    runner = anthropic.AsyncAnthropic().beta.messages.tool_runner(**build_request(), tools=[add])
    return (await runner.until_done()).content[0].text


def test_tool_runner_replays(provider, path):
    provider.reply = add_or_finish
    assert record_and_replay(run_tool_loop, path).value == "It is 5."
    assert provider.requests[1]["messages"][1]["content"][0] == THINKING


def test_responder_drives_tool_loop():
    assert simulate(run_tool_loop, responder=lambda prompt: add_or_finish(prompt.request)).value == "It is 5."


def test_placeholder_satisfies_schema_and_forced_tool():
    async def main(run):
        client = anthropic.AsyncAnthropic()
        tool = {"name": "rate", "input_schema": Score.model_json_schema()}
        async with client.messages.stream(
            **build_request(tools=[tool], tool_choice={"type": "any"})
        ) as stream:
            forced = await stream.get_final_message()
        return (
            await client.messages.parse(**build_request(), output_format=Score)
        ).parsed_output, forced.content[0]

    parsed, block = simulate(main).value
    assert (parsed, block.name, block.input) == (Score(stars=1), "rate", {"stars": 1})


def test_overlong_prompt_gets_400():
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 100 maximum"):
        simulate(
            lambda run: create_message(anthropic.AsyncAnthropic(), "word " * 200),
            {"scripted.context_window": 100},
        )


def test_image_tokens_ignore_base64_length():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 10**6}}
    assert (
        simulate(lambda run: create_message(anthropic.AsyncAnthropic(), [image])).value.usage.input_tokens
        < 2000
    )


def test_client_timeout_uses_virtual_time():
    async def main(run):
        with pytest.raises(anthropic.APITimeoutError):
            await create_message(anthropic.AsyncAnthropic(timeout=1.5, max_retries=0))
        return run.now

    outcome = simulate(main)
    assert outcome.value == 1.5
    assert [event.unheard for event in outcome.get_events(CallFinished)] == [True]


def test_live_call_uses_client_base_url(provider, path):
    with Provider() as other:
        record(lambda run: create_message(anthropic.AsyncAnthropic(base_url=f"{other.url}/proxy")), path)
    assert (provider.requests, other.paths) == ([], ["/proxy/v1/messages"])


def test_other_endpoint_is_plain_http(provider):
    with pytest.raises(RunFailed, match="nothing answers"):
        simulate(lambda run: anthropic.AsyncAnthropic().messages.batches.create(requests=[]))
    assert provider.requests == []


def test_user_transport_and_hooks_run(provider, path):
    calls = []

    class Transport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.headers["x-wrapped"] = "yes"
            return await super().handle_async_request(request)

    async def log_response(response):
        calls.append(response.status_code)

    async def main(run):
        async with httpx2.AsyncClient(
            transport=Transport(), event_hooks={"response": [log_response]}
        ) as http:
            return (await create_message(anthropic.AsyncAnthropic(http_client=http))).content[0].text

    assert record_and_replay(main, path).value == "Hello."
    assert (calls, [headers["x-wrapped"] for headers in provider.headers]) == ([200, 200], ["yes"])


@pytest.mark.parametrize("kind", [None, "rate_limited", "timeout", "stream_cut", "truncated"])
@pytest.mark.parametrize("stream", [False, True])
def test_shortcut_and_network_give_one_journal(provider, kind, stream):
    def simulate_client(create_http_client):
        async def main(run):
            async with anthropic.AsyncAnthropic(http_client=create_http_client(), timeout=30) as client:
                with suppress(anthropic.APIConnectionError):
                    reply = await create_message(client, stream=stream)
                    run.note("reply", text=str([event async for event in reply] if stream else reply))

        events = simulate(main, fault=kind and {"kind": kind}).result.events
        # A connection that fails delivers no bytes, which carry a cause through the network.
        return (
            [replace(event, cause=None) for event in events] if kind in ("timeout", "stream_cut") else events
        )

    assert simulate_client(httpx2.AsyncClient) == simulate_client(lambda: None)


async def observe_sdk(run, stream):
    """Return all that a caller can observe of one call."""
    events, headers = [], {}
    async with anthropic.AsyncAnthropic(default_headers={"x-team": "rentals"}, max_retries=1) as client:
        try:
            if stream:
                async with client.messages.stream(**build_request()) as reply:
                    headers = reply.response.headers
                    async for event in reply:
                        events.append(event.type)
                    result = (await reply.get_final_message()).to_dict()
            else:
                response = await client.messages.with_raw_response.create(**build_request())
                result, headers = (await response.parse()).to_dict(), response.headers
        except anthropic.APIStatusError as error:
            result, headers = (type(error), error.status_code, error.body), error.response.headers
    return result, events, headers.get("request-id")


RESPONSE_HEADERS = {"request-id": "req_1"}
STREAM_ERROR = {"type": "overloaded_error", "message": "Overloaded"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        Reply([THINKING, {"type": "text", "text": "a\u2028b"}], fields={"id": "m"}, headers=RESPONSE_HEADERS),
        Reply("x" * 40, cut_after=5, error=STREAM_ERROR, fields={"id": "m"}),
        Rejection(400, "bad field", RESPONSE_HEADERS),
        Rejection(500, "final", {"x-should-retry": "false"}),
    ],
    ids=["success", "stream_error", "bad_request", "should_not_retry"],
)
def test_sdk_behaves_as_without_simulator(provider, path, reply, stream):
    provider.reply = lambda body: reply
    expected = asyncio.run(observe_sdk(None, stream))
    assert record_and_replay(lambda run: observe_sdk(run, stream), path).value == expected
    assert len(provider.requests) == 2
    stock, simulated = (
        {name: value for name, value in headers.items() if not name.startswith("x-stainless")}
        for headers in provider.headers
    )
    assert simulated == stock


def test_should_retry_header_forces_retry(provider, path):
    provider.reply = reply_in_order(Rejection(400, "again", {"x-should-retry": "true"}), "Hello.")
    assert record(lambda run: create_message(anthropic.AsyncAnthropic()), path).statuses == ["end_turn"]


def test_stream_keeps_pings(provider, path):
    async def main(run):
        messages = anthropic.AsyncAnthropic().messages.with_streaming_response
        async with messages.create(**build_request(stream=True)) as response:
            return [line async for line in response.iter_lines()]

    assert "event: ping" in record_and_replay(main, path).value


def test_scripted_stream_replays_first_recording(path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return [(run.now, text) async for text in stream.text_stream]

    parts = record_and_replay(main, path, model="scripted", responder=lambda prompt: "word " * 30).value
    assert len({time for time, _ in parts}) > 2


def test_edited_responder_replaces_recorded_reply(path):
    async def main(run):
        return (await create_message(anthropic.AsyncAnthropic())).content[0].text

    record(main, path, model="scripted", responder=lambda prompt: "old")
    with pytest.raises(RunFailed, match="responder"):
        replay(main, path, responder=lambda prompt: "new")
    assert record_and_replay(main, path, model="scripted", responder=lambda prompt: "new").value == "new"


def test_schema_property_order_change_is_miss(provider, path):
    def call_with_properties(*names):
        tool = {"name": "rate", "input_schema": {"properties": {name: {"type": "string"} for name in names}}}
        return lambda run: create_message(anthropic.AsyncAnthropic(), tools=[tool])

    record(call_with_properties("reason", "score"), path)
    assert replay(call_with_properties("reason", "score"), path).statuses == ["end_turn"]
    with pytest.raises(RunFailed, match="order of a schema's properties"):
        replay(call_with_properties("score", "reason"), path)
