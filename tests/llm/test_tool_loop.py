"""An agent's tool loop in every format: the default tool calls, validation, wrong replies and continuation."""

import json
import re
from functools import partial

import anthropic
import pytest
from llm_harness import MODEL, create_message, post, record, replay, simulate
from wire_formats import FORMATS, generate

from sim.analysis.checks import INVALID_REQUEST
from sim.exchange.registry import get_current_gateway
from sim.journal.events import CallFinished, CallStarted, FaultInjected, Problem
from sim.llm.faults import list_applicable_kinds
from sim.llm.schema import alter_value
from sim.llm.scripted import PLACEHOLDER_TEXT
from sim.llm.tool_arguments import build_arguments
from sim.recording.miss import CassetteMiss

pytestmark = pytest.mark.usefixtures("provider")

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}
NAMES = ("read", "write")
EXPECTED_CALLS = [("read", {"count": 1}), ("write", {"count": 1})]


class Messages:
    url, history_field = "/v1/messages", "messages"
    question = {"role": "user", "content": "Hello"}
    empty_turn = {"role": "assistant", "content": []}
    options = {"max_tokens": 200, "tools": [{"name": name, "input_schema": SCHEMA} for name in NAMES]}
    forced = {"tool_choice": {"type": "any"}}
    forbidden = {"tool_choice": {"type": "none"}}

    def parse_reply(self, reply):
        calls = [(each["id"], each["name"], each["input"]) for each in reply["content"] if "input" in each]
        return [{"role": "assistant", "content": reply["content"]}], calls

    def build_results(self, calls):
        return [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call[0]} for call in calls]}
        ]


class Chat(Messages):
    url = "/v1/chat/completions"
    empty_turn = {"role": "assistant", "content": None}
    options = {
        "tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]
    }
    forced, forbidden = {"tool_choice": "required"}, {"tool_choice": "none"}

    def parse_reply(self, reply):
        message = reply["choices"][0]["message"]
        calls = [(each["id"], each["function"]) for each in message.get("tool_calls", ())]
        return [message], [(key, each["name"], json.loads(each["arguments"])) for key, each in calls]

    def build_results(self, calls):
        return [{"role": "tool", "tool_call_id": call[0], "content": "ok"} for call in calls]


class Responses(Chat):
    url, history_field = "/v1/responses", "input"
    empty_turn = None
    options = {"tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]}

    def parse_reply(self, reply):
        calls = [each for each in reply["output"] if "call_id" in each]
        return reply["output"], [
            (each["call_id"], each["name"], json.loads(each["arguments"])) for each in calls
        ]

    def build_results(self, calls):
        return [{"type": "function_call_output", "call_id": call[0], "output": "ok"} for call in calls]


class Gemini:
    url, history_field = "/v1/models/gemini-2.5-flash:generateContent", "contents"
    question = {"role": "user", "parts": [{"text": "Hello"}]}
    empty_turn = {"role": "model", "parts": []}
    options = {
        "tools": [{"functionDeclarations": [{"name": n, "parametersJsonSchema": SCHEMA} for n in NAMES]}]
    }
    forced, forbidden = (
        {"toolConfig": {"functionCallingConfig": {"mode": mode}}} for mode in ("ANY", "NONE")
    )

    def parse_reply(self, reply):
        content = reply["candidates"][0]["content"]
        calls = [part["functionCall"] for part in content["parts"] if "functionCall" in part]
        return [content], [(each["id"], each["name"], each["args"]) for each in calls]

    def build_results(self, calls):
        return [{"role": "user", "parts": [{"functionResponse": {"name": call[1]}} for call in calls]}]


each_api = pytest.mark.parametrize(
    "api", [Messages(), Chat(), Responses(), Gemini()], ids=lambda api: type(api).__name__
)


async def send_history(api, history, **options):
    body = {"model": MODEL, api.history_field: history, **api.options, **options}
    response = await post(f"https://example.com{api.url}", body, "dummy-key-for-loopback")
    return response.status, json.loads(response.body)


async def run_agent(api, run, turn_count=5, **options):
    history, all_calls = [api.question], []
    for _ in range(turn_count):
        status, reply = await send_history(api, history, **options)
        assert status == 200, reply
        turns, calls = api.parse_reply(reply)
        if not calls:
            break
        history += turns + api.build_results(calls)
        all_calls += [call[1:] for call in calls]
    return all_calls


def enable_checks():
    get_current_gateway().has_builtin_checks = True


@each_api
def test_default_reply_calls_each_tool_once(api):
    assert simulate(partial(run_agent, api)).value == EXPECTED_CALLS
    assert simulate(partial(run_agent, api, **api.forbidden)).value == []
    forced = simulate(partial(run_agent, api, turn_count=3, **api.forced))
    assert forced.value == [*EXPECTED_CALLS, EXPECTED_CALLS[-1]]


def test_default_reply_follows_stored_history():
    api = Responses()

    async def main(run):
        names, (_, reply) = [], await send_history(api, "Hello")
        while (calls := api.parse_reply(reply)[1]) and len(names) < 5:
            names.append(calls[0][1])
            _, reply = await send_history(api, api.build_results(calls), previous_response_id=reply["id"])
        return names

    assert simulate(main).value == [*NAMES]


@each_api
def test_invalid_conversation_gets_400(api, path):
    async def main(run):
        turns, calls = api.parse_reply((await send_history(api, [api.question]))[1])
        results = api.build_results(calls)
        histories = [[], [api.question, *turns, api.question], [api.question, *results]]
        histories.append([api.question, *turns, *turns, *results])
        histories += [[api.question, api.empty_turn, api.question]] if api.empty_turn else []
        return [(await send_history(api, history))[0] for history in histories]

    outcome = record(main, path, model="scripted")
    assert set(outcome.value) == {400}
    assert [event.kind for event in outcome.get_events(Problem)] == [INVALID_REQUEST] * len(outcome.value)
    assert replay(main, path).digest == outcome.digest


@pytest.mark.parametrize("has_checks", [False, True])
def test_live_request_is_validated_only_with_checks(path, has_checks):
    async def main(run):
        get_current_gateway().has_builtin_checks = has_checks
        await create_message(anthropic.AsyncAnthropic(), "")

    for outcome in record(main, path), replay(main, path):
        assert (outcome.statuses, len(outcome.get_events(Problem))) == (["end_turn"], has_checks)


@each_api
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("wrong_tool", EXPECTED_CALLS[::-1]),
        ("wrong_arguments", [("read", {"count": 2}), EXPECTED_CALLS[1]]),
        ("repeated_tool_call", [EXPECTED_CALLS[0], *EXPECTED_CALLS]),
    ],
)
def test_wrong_reply_waits_for_tool_call(api, kind, expected):
    async def main(run):
        await run_agent(api, run, **api.forbidden)
        return await run_agent(api, run)

    outcome = simulate(main, fault={"kind": kind})
    assert outcome.value == expected
    assert [event.call for event in outcome.get_events(FaultInjected)] == [1]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
def test_invalid_json_waits_for_structured_output(name, stream):
    async def main(run):
        enable_checks()
        return [(await generate(name, stream, mode=mode)).text for mode in (None, "schema")]

    text, structured = simulate(main, fault={"kind": "invalid_json"}).value
    assert text == PLACEHOLDER_TEXT
    with pytest.raises(json.JSONDecodeError):
        json.loads(structured)


def test_live_stream_is_intact_if_fault_does_not_apply(path):
    async def main(run):
        return [event.type async for event in await create_message(anthropic.AsyncAnthropic(), stream=True)]

    outcome = record(main, path, fault={"kind": "wrong_tool"})
    assert outcome.value == replay(main, path).value
    assert (outcome.value[0], outcome.get_events(FaultInjected)) == ("message_start", [])


@each_api
def test_early_stream_end_omits_stop_reason(api):
    async def read_stream():
        body = {"model": MODEL, api.history_field: [api.question], "max_tokens": 99, "stream": True}
        url = api.url.replace(":generateContent", ":streamGenerateContent?alt=sse")
        response = await post(f"https://example.com{url}", body, "dummy-key-for-loopback")
        return b"".join([chunk async for chunk in response.body])

    async def main(run):
        await send_history(api, [api.question])
        return await read_stream(), await read_stream()

    outcome = simulate(main, fault={"kind": "early_stream_end"})
    partial_body, whole_body = outcome.value
    assert partial_body and whole_body.startswith(partial_body)
    for marker in (b"end_turn", b'"stop"', b"response.completed", b"STOP"):
        assert marker not in partial_body
    assert outcome.statuses == ["tool_use", "early_stream_end", "end_turn"]


@pytest.mark.parametrize("uses_socket", [False, True])
def test_early_stream_end_raises_nothing(uses_socket):
    async def main(run):
        client = anthropic.AsyncAnthropic(
            http_client=anthropic.DefaultAsyncHttpxClient() if uses_socket else None
        )
        async with client:
            return [event.type async for event in await create_message(client, stream=True)]

    events = simulate(main, fault={"kind": "early_stream_end"}).value
    assert events == ["message_start", "content_block_start", "content_block_delta"]


@each_api
def test_list_applicable_kinds_reads_journal(api):
    async def main(run):
        enable_checks()
        await run_agent(api, run)

    outcome = simulate(main)
    pairs = zip(outcome.get_events(CallStarted), outcome.get_events(CallFinished), strict=True)
    tool_kinds, _, text_kinds = (set(list_applicable_kinds(*pair)) for pair in pairs)
    assert tool_kinds - text_kinds == {"invalid_json", "wrong_tool", "wrong_arguments", "repeated_tool_call"}
    assert "refusal" in text_kinds and "early_stream_end" not in tool_kinds
    assert not simulate(partial(run_agent, api)).get_events(CallStarted)[0].features


def test_after_fault_continues_real_cassette(path):
    async def main(run):
        client = anthropic.AsyncAnthropic()
        first = await create_message(client)
        if first.stop_reason == "end_turn":
            return first.content[0].text
        replies = [await create_message(client, text) for text in ("Hello", "Hello", "Continue")]
        return [reply.content[0].text for reply in replies]

    recorded_text = record(main, path).value
    stored = path.read_bytes()
    with pytest.raises(CassetteMiss):
        replay(main, path, fault={"kind": "truncated"})
    settings = {"scripted.after_fault": True}
    outcome = replay(main, path, settings, fault={"kind": "truncated"})
    assert outcome.value == [recorded_text, recorded_text, PLACEHOLDER_TEXT]
    assert [event.is_scripted for event in outcome.get_events(CallStarted)] == [False, False, False, True]
    assert path.read_bytes() == stored
    with pytest.raises(CassetteMiss):  # there has been no fault
        replay(lambda run: create_message(anthropic.AsyncAnthropic(), "Continue"), path, settings)


@pytest.mark.parametrize(
    ("value", "schema", "expected"),
    [
        (5, {"maximum": 5}, 4),
        (1, {"minimum": 1, "exclusiveMaximum": 2}, 1),
        ("a", {"enum": ["a", "b"]}, "b"),
        ("A1", {"anyOf": [{"type": "string"}, {"type": "null"}]}, "A0"),
        (
            {"day": "2000-01-01", "ids": [True]},
            {"properties": {"day": {"format": "date"}}},
            {"day": "2000-01-01", "ids": [False]},
        ),
    ],
)
def test_alter_value_stays_within_schema(value, schema, expected):
    assert alter_value(value, schema, schema) == expected


@pytest.mark.parametrize(
    "pattern", [r"^ORD-\d{6}$", r"^[A-Z]+$", r"^(?:usd|eur)_[^\sa]+\.\w*$", r"^\S+@\S+$"]
)
def test_build_arguments_matches_pattern(pattern):
    field = {"type": "string", "pattern": pattern, "minLength": 6}
    text = build_arguments({"type": "object", "properties": {"pattern": field}, "required": ["pattern"]})[
        "pattern"
    ]
    assert re.search(pattern, text) and len(text) >= 6
