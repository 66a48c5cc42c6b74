"""The events of one network read are recorded as simultaneous, and reach the client together."""

import json

import anthropic
import httpx2
import pytest
from llm_harness import build_request, read_calls, record_and_replay, simulate
from provider import Raw

MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"usage": {"input_tokens": 1, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    *(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        for text in "abcd"
    ),
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 4}},
    {"type": "message_stop"},
]


def encode_events(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def build_main(has_socket):
    async def count_events_by_read(run):
        counts = []
        client = anthropic.AsyncAnthropic(
            http_client=httpx2.AsyncClient() if has_socket else None, max_retries=0
        )
        async with (
            client,
            client.messages.with_streaming_response.create(**build_request(stream=True)) as response,
        ):
            try:
                async for data in response.iter_bytes():
                    counts.append(data.count(b"event: "))
            except anthropic.APIConnectionError:
                counts.append("cut")
        return counts

    return count_events_by_read


@pytest.fixture(autouse=True)
def send_one_write(provider):
    provider.reply = lambda body: Raw([encode_events(EVENTS)])


@pytest.mark.parametrize("has_socket", [False, True])
def test_events_of_one_read_arrive_together(path, has_socket):
    assert record_and_replay(build_main(has_socket), path).value == [8, 1]
    [call] = read_calls(path)
    assert [event for _, event in call.chunks] == EVENTS
    assert [gap_ns > 0 for gap_ns, _ in call.chunks] == [True, *[False] * 7, True]


@pytest.mark.parametrize("has_socket", [False, True])
def test_cut_delivers_half_of_batch(path, has_socket):
    outcome = record_and_replay(build_main(has_socket), path, fault={"kind": "stream_cut"})
    assert outcome.value == [1, 1, 1, 1, "cut"]


def test_scripted_events_without_latency_stay_separate():
    assert set(simulate(build_main(False), {"scripted.latency": ["0s", "0s"]}).value) == {1}
