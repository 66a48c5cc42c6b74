import asyncio
import random
import threading
import traceback

import anthropic
import pytest
from llm_harness import (
    Verdict,
    ask,
    build_request,
    create_message,
    read_calls,
    record,
    replay,
    reply_in_order,
)
from provider import KEY, Rejection, Reply

from sim.errors import GaveOut
from sim.exchange.source import Source
from sim.journal.events import AgentCrashed, CallFinished, Noted
from sim.llm.ask import BadReply, ModelUnavailable
from sim.recording.cassette import Cassette
from sim.runtime.api import build_program
from sim.runtime.runner import execute_run

RECORDING_COUNT = 20


def record_and_replay_seeds(main, provider, tmp_path, **options):
    paths = [tmp_path / f"{seed}.jsonl" for seed in range(RECORDING_COUNT)]
    live = [record(main, path, seed=seed, **options) for seed, path in enumerate(paths)]
    provider.__exit__()
    replayed = [replay(main, path, seed=seed, **options) for seed, path in enumerate(paths)]
    assert [outcome.digest for outcome in replayed] == [outcome.digest for outcome in live]
    return live


def test_crash_during_call_replays(provider, tmp_path):
    generator = random.Random(0)
    provider.latency = lambda body: generator.uniform(0, 0.004)
    provider.reply = lambda body: {"fixed": generator.random() < 0.5, "note": str(generator.random())}

    async def main(run):
        notes = []

        async def run_agent():
            notes.append((await ask(run, "first", Verdict)).note)
            await asyncio.sleep(0.001)
            await ask(run, notes, Verdict)

        await asyncio.gather(*(run.agent(name, run_agent) for name in "abc"))

    crash = {"kind": "crash", "when": "during_call", "agent": "b", "restart_after": "1ms"}
    live = record_and_replay_seeds(main, provider, tmp_path, faults={"crash": crash})
    assert all(len(outcome.get_events(AgentCrashed)) == 1 for outcome in live)
    assert len({tuple(event.actor for event in outcome.get_events(CallFinished)) for outcome in live}) > 1


def test_concurrent_sdk_agents_replay(provider, tmp_path):
    generator = random.Random(0)

    def build_reply(body):
        if "tools" in body and len(body["messages"]) == 1:
            return [{"type": "tool_use", "name": "read", "input": {"line": generator.randrange(99)}}]
        return str(generator.random())

    provider.reply, provider.gap = build_reply, lambda body: generator.uniform(0, 0.0005)
    provider.latency = lambda body: generator.uniform(0.001, 0.004)
    client = anthropic.AsyncAnthropic()

    async def main(run):
        order = []

        def note_text(text):
            order.append(text)
            run.note("received", text=text)

        async def send_same_request():
            note_text((await create_message(client, "same")).content[0].text)

        async def read_stream():
            async with client.messages.stream(**build_request("same")) as stream:
                async for text in stream.text_stream:
                    note_text(text)

        async def use_tool():
            body = build_request(tools=[{"name": "read", "input_schema": {"type": "object"}}])
            while (message := await client.messages.create(**body)).stop_reason == "tool_use":
                use = message.content[0]
                result = {"type": "tool_result", "tool_use_id": use.id, "content": str(use.input)}
                body["messages"] += [
                    {"role": "assistant", "content": message.content},
                    {"role": "user", "content": [result]},
                ]
            note_text(message.content[0].text)

        async def cancel_call():
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.0005):
                    await create_message(client, "never read")

        functions = [send_same_request, send_same_request, read_stream, read_stream, use_tool, cancel_call]
        await asyncio.gather(*(run.agent(f"agent-{index}", each) for index, each in enumerate(functions)))
        await create_message(client, f"Sum up in this order: {order}")

    live = record_and_replay_seeds(main, provider, tmp_path)
    assert all(sum(event.unheard for event in outcome.get_events(CallFinished)) == 1 for outcome in live)
    assert len({tuple(event.actor for event in outcome.get_events(Noted)) for outcome in live}) > 3


@pytest.mark.parametrize("stream", [False, True])
def test_overlapping_calls_are_sent_concurrently(provider, path, stream):
    """The server finishes none until it has all three, though each starts after the last has begun."""
    all_arrived = threading.Event()

    def wait_for_all(body):
        if len(provider.requests) == 3:
            all_arrived.set()
        return 0 if all_arrived.wait(5) else -1

    event_counts = {}

    def wait_after_content(body):
        event_counts[id(body)] = event_counts.get(id(body), 0) + 1
        return wait_for_all(body) if event_counts[id(body)] == 4 else 0

    provider.latency, provider.gap = (0, wait_after_content) if stream else (wait_for_all, 0)

    async def main(run):
        async def call_model(delay):
            await asyncio.sleep(delay)
            await create_message(anthropic.AsyncAnthropic(), stream=stream)

        await asyncio.gather(*map(call_model, (0, 0.05, 0.1)))

    record(main, path)
    assert provider.max_in_flight == 3


def test_recording_again_sends_only_missing_calls(provider, path):
    async def ask_twice(run):
        await ask(run)
        await ask(run)

    record(ask, path)
    assert record(ask_twice, path).result.live_calls == 1
    assert len(provider.requests) == 2


def test_call_is_stored_before_delivery(provider, path):
    async def main(run):
        await ask(run)
        return len(Cassette.open(path))

    assert record(main, path).value == 1


def test_failed_run_stores_pending_call_and_skips_queued(provider, path):
    async def main(run):
        for name in "ab":
            run.agent(name, ask, run)
        while not provider.requests:
            await asyncio.sleep(0.001)
        raise KeyboardInterrupt

    provider.latency = 0.3
    with pytest.raises(KeyboardInterrupt):
        record(main, path, {"budget.concurrency": 1})
    assert (len(provider.requests), len(Cassette.open(path))) == (1, 1)


def test_next_run_reuses_pending_call(provider, path):
    async def main(run):
        task = asyncio.create_task(ask(run))
        while not provider.requests:
            await asyncio.sleep(0.001)
        if errors:
            raise errors.pop()
        await task

    errors = [LookupError()]
    provider.latency = 0.2
    program = build_program(main, None, None, {"roles.worker.prompt": "Work."}, None, None)
    with Source("custom", record=path) as source:
        assert isinstance(execute_run(program, 0, source).error, LookupError)
        assert execute_run(program, 0, source).ok
    assert len(provider.requests) == 1


def test_transient_failure_is_retried_and_not_stored(provider, path):
    provider.reply = reply_in_order(Rejection(429, headers={"retry-after": 0.05}), Rejection(529), "At last.")
    outcome = record(ask, path)
    (call,) = read_calls(path)
    assert (outcome.value, len(outcome.get_events(CallFinished))) == ("At last.", 1)
    assert call.latency_ns > 50_000_000


def test_stream_without_content_is_retried(provider, path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return await stream.get_final_text()

    provider.reply = reply_in_order(Reply("Lost.", cut_after=3), "Whole.")
    assert record(main, path).value == "Whole."


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        (Rejection(529, "Overloaded"), "after attempt 5: HTTP 529, Overloaded"),
        (Rejection(200), "stream ended before any content"),
        (Reply("x" * 80, cut_after=6), "closed a stream"),
    ],
)
def test_provider_failure_stops_run(provider, path, reply, expected_message):
    async def main(run):
        try:
            async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
                await stream.until_done()
        except Exception:
            return

    provider.reply = lambda body: reply
    with pytest.raises(GaveOut, match=expected_message):
        record(main, path)
    assert read_calls(path) == []


def test_ask_rejection_stops_run_without_key(provider, path):
    provider.reply = lambda body: Rejection(404, f"no model for {KEY}")
    with pytest.raises(GaveOut, match=r"HTTP 404: no model for \[key\]"):
        record(ask, path)


def test_foreign_reply_format_stops_run(provider, path):
    provider.reply = lambda body: Rejection(200)
    with pytest.raises(GaveOut, match="not one of /v1/messages"):
        record(ask, path)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply("{", stop_reason="max_tokens"), BadReply),
        (Reply([], stop_reason="refusal"), BadReply),
        ("Sure! Here you go.", BadReply),
        (Rejection(400, "prompt is too long: 9 tokens > 8 maximum"), ModelUnavailable),
    ],
)
def test_bad_reply_replays(provider, path, reply, error):
    async def main(run):
        with pytest.raises(error):
            await ask(run, "task", Verdict)

    provider.reply = lambda body: reply
    assert record(main, path).digest == replay(main, path).digest


@pytest.mark.parametrize(
    ("key", "expected_message"),
    [("wrong-key-0123456789", "rejected the key"), ("kéy", "character")],
)
def test_key_error_omits_key(provider, path, monkeypatch, key, expected_message):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    with pytest.raises(GaveOut, match=expected_message) as failure:
        record(ask, path)
    assert "\n" not in str(failure.value)
    assert "wrong-key" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("model", ["anthropic", "scripted"])
def test_cassette_omits_key_and_host(provider, path, model):
    def main(run):
        return ask(run, f"My key is {KEY}")

    provider.reply = lambda body: f"You said {KEY}"
    assert record(main, path, model=model).digest == replay(main, path).digest
    assert KEY not in path.read_text()
    assert "127.0.0.1" not in path.read_text()


def test_journal_omits_key(provider, path):
    async def main(run):
        await create_message(anthropic.AsyncAnthropic())
        run.log(f"started with {KEY}")

    record(main, path)
    assert (KEY in path.read_text(), len(Cassette.open(path))) == (False, 1)


def test_secret_split_over_events_is_not_stored(provider, path):
    async def main(run):
        async with anthropic.AsyncAnthropic().messages.stream(**build_request()) as stream:
            return "".join([text async for text in stream.text_stream])

    provider.reply = lambda body: f"Use {KEY} today."  # in deltas of 8 characters
    assert record(main, path).value == f"Use {KEY} today."
    assert replay(main, path).value == "Use [key] today."
    assert not any(KEY[offset : offset + 8] in path.read_text() for offset in range(len(KEY) - 8))


def test_key_outside_environment_is_not_stored(provider, path):
    def main(run):
        return create_message(anthropic.AsyncAnthropic(api_key=key), f"I use {key}")

    key = "inline-9f8e7d6c5b4a"
    provider.requires_key, provider.reply = False, lambda body: f"You said {key}"
    assert record(main, path).digest == replay(main, path).digest
    assert key not in path.read_text()


def test_reply_with_lone_surrogate_is_stored(provider, path):
    provider.reply = lambda body: "Nice \ud83d"
    assert record(ask, path).value == replay(ask, path).value == "Nice ?"
