"""The scripted model and the provider faults, as the OpenAI and Gemini SDKs see them."""

import math

import openai
import pytest
from google import genai
from llm_harness import Verdict, read_calls, record, record_and_replay, simulate
from wire_formats import FORMATS, Answer, Score, generate

from sim.journal.events import CallStarted
from sim.llm.scripted import PLACEHOLDER_TEXT
from sim.llm.turns import Part, Turn, parse_reply, parse_request
from sim.report.calls import get_reply_info, get_request_info

pytestmark = pytest.mark.usefixtures("provider")  # the SDKs address it, and no request reaches it

each_format = pytest.mark.parametrize("name", FORMATS)
each_mode = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
API_ERRORS = (openai.APIStatusError, genai.errors.APIError)
SCORE = {"stars": 1, "tags": ["placeholder"]}
BLOCKS = [
    {"type": "thinking", "thinking": "Which file?"},
    {"type": "text", "text": "Reading."},
    {"type": "tool_use", "name": "read", "input": {"path": "a/" * 30}},
    {"type": "tool_use", "name": "read", "input": {"path": "b"}},
]


def get_http_status(error):
    return error.status_code if isinstance(error, openai.APIStatusError) else error.code


@each_format
@each_mode
def test_placeholder_matches_request(name, stream, path):
    async def main(run):
        return [await generate(name, stream, mode=mode) for mode in (None, "schema", "tool")]

    outcome = record_and_replay(main, path, model="scripted")
    text, structured, forced = outcome.value
    assert text == Answer(PLACEHOLDER_TEXT, [], "stop")
    assert Score.model_validate_json(structured.text) == Score(**SCORE)
    assert forced.tool_calls == [("rate", SCORE)]
    assert outcome.statuses == ["end_turn", "end_turn", "tool_use"]
    assert outcome.result.cost > 0


@each_format
@each_mode
def test_responder_reads_task_and_returns_blocks(name, stream):
    def build_reply(prompt):
        assert {"chat": "messages", "responses": "input", "gemini": "contents"}[name] in prompt.request
        assert prompt.task(Verdict) == Verdict(True, "x")
        return BLOCKS

    answer = simulate(
        lambda run: generate(name, stream, '{"fixed":true,"note":"x"}'), responder=build_reply
    ).value
    assert answer == Answer("Reading.", [("read", block["input"]) for block in BLOCKS[2:]], "stop")


@each_format
@each_mode
def test_token_limit_truncates_reply(name, stream):
    outcome = simulate(lambda run: generate(name, stream, limit=6))
    assert outcome.value == Answer(PLACEHOLDER_TEXT[:23], [], "limit")
    assert outcome.statuses == ["max_tokens"]


@each_format
def test_overlong_prompt_gets_400(name):
    async def main(run):
        with pytest.raises(API_ERRORS) as caught:
            await generate(name, text="word " * 200)
        return get_http_status(caught.value)

    outcome = simulate(main, {"scripted.context_window": 100})
    assert (outcome.value, outcome.statuses) == (400, ["prompt_too_long"])


@each_format
@each_mode
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("truncated", Answer(PLACEHOLDER_TEXT[:23], [], "limit")),
        ("invalid_json", Answer(PLACEHOLDER_TEXT[:23], [], "stop")),
        ("refusal", Answer("", [], "refusal")),
        ("empty_reply", Answer("", [], "stop")),
    ],
)
def test_fault_corrupts_first_reply(name, stream, kind, expected):
    async def main(run):
        return [await generate(name, stream) for _ in range(2)]

    fault = {"kind": kind} | ({"endpoint": "model"} if kind == "empty_reply" else {})
    assert simulate(main, fault=fault).value == [expected, Answer(PLACEHOLDER_TEXT, [], "stop")]


@each_format
@pytest.mark.parametrize(("kind", "expected"), [("rate_limited", 429), ("overloaded", 503), ("outage", 500)])
def test_fault_rejects_request(name, kind, expected):
    async def main(run):
        with pytest.raises(API_ERRORS) as caught:
            await generate(name)
        return get_http_status(caught.value)

    assert simulate(main, fault={"kind": kind}).value == expected


@each_format
@each_mode
@pytest.mark.parametrize("kind", ["timeout", "stream_cut"])
def test_fault_breaks_connection(name, stream, kind):
    async def main(run):
        # Google's SDK raises the exceptions of whichever HTTP client is installed.
        with pytest.raises(Exception) as caught:
            await generate(name, stream)
        return "Timeout" in caught.typename, run.now

    outcome = simulate(main, fault={"kind": kind, "count": 2})  # Google's SDK retries a disconnection once
    is_timeout, seconds = outcome.value
    assert (is_timeout, 30 <= seconds <= 31, outcome.statuses[0]) == (
        kind == "timeout",
        kind == "timeout",
        kind,
    )


def test_embeddings_are_unit_vectors_of_text():
    async def main(run):
        async with openai.AsyncOpenAI() as client:
            reply = await client.embeddings.create(model="text-embedding-3-small", input=["a", "b", "a"])
        return [item.embedding for item in reply.data]

    outcome = simulate(main)
    first, second, third = outcome.value
    assert first == third != second
    assert (len(first), math.hypot(*first)) == (1536, pytest.approx(1, abs=1e-4))
    assert (outcome.statuses, outcome.result.tokens > 0) == (["embedded"], True)


def test_key_ignores_host_path_and_api_key(provider):
    def get_key(create_client):
        async def main(run):
            async with create_client() as client:
                await client.chat.completions.create(
                    model="gpt-5", messages=[{"role": "user", "content": "x"}]
                )

        return simulate(main).get_events(CallStarted)[0].key

    assert get_key(openai.AsyncOpenAI) == get_key(
        lambda: openai.AsyncAzureOpenAI(azure_endpoint=provider.url, api_version="1", api_key="other")
    )


@each_format
def test_report_shows_format(name, path):
    record(
        lambda run: generate(name, limit=500, mode="schema"),
        path,
        model="scripted",
        responder=lambda _: BLOCKS,
    )
    [call] = read_calls(path)
    turns, _ = parse_request(call.request)
    assert turns == [Turn("system", [Part("text", "Be brief.")]), Turn("user", [Part("text", "Hello")])]
    assert [part[:3] for part in parse_reply(call).parts] == [
        ("thinking", "Which file?", ""),
        ("text", "Reading.", ""),
        *[("tool_call", block["input"], "read") for block in BLOCKS[2:]],
    ]
    info = get_request_info(call.endpoint, call.request)
    assert (info.parameters["max_tokens"], info.output_type) == (500, "json")
    assert get_reply_info(call).finish_reason == "tool_call"


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "tool", "tool_call_id": "c", "content": '{"n":1}'}]},
        {"input": [{"type": "function_call_output", "call_id": "c", "output": '{"n":1}'}]},
        {"contents": [{"role": "user", "parts": [{"functionResponse": {"id": "c", "response": {"n": 1}}}]}]},
    ],
)
def test_report_shows_tool_result(body):
    [_, turn], _ = parse_request(body)
    assert turn.parts == [Part("tool_result", [Part("text", '{"n":1}')], "", "c")]
