"""Live calls in the OpenAI and Gemini formats, against replies that are written out here."""

import asyncio
import os

import pytest
from llm_harness import ask, post, read_calls, record, record_and_replay, reply_in_order
from provider import KEY, Raw, Rejection
from wire_formats import FORMATS, Answer, generate

from sim import BadInput, GaveOut
from sim.journal.events import CallFinished
from sim.llm.api_keys import PLACEHOLDER_KEY, provide_placeholder_keys
from sim.llm.price_list import read_rates

CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 300,
    "total_tokens": 1300,
    "prompt_tokens_details": {"cached_tokens": 400},
    "completion_tokens_details": {"reasoning_tokens": 200},
}
RESPONSE_USAGE = {
    "input_tokens": 1000,
    "output_tokens": 300,
    "total_tokens": 1300,
    "input_tokens_details": {"cached_tokens": 400, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 200},
}
GEMINI_USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 400,
    "candidatesTokenCount": 100,
    "thoughtsTokenCount": 200,
}
CHAT_BODY = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hello"}]}
OPENAI_URL = "https://api.openai.com/v1/chat/completions"
GROQ_URL = "https://api.groq.com/openai/v1/chat/completions"
GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"


def build_chat(body, reason="stop", **fields):
    header = {"id": "c", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "Hi there"},
            "finish_reason": reason,
        }
        return Raw(header | {"object": "chat.completion", "choices": [choice], "usage": CHAT_USAGE} | fields)
    header["object"] = "chat.completion.chunk"
    deltas = [({"role": "assistant", "content": "Hi "}, None), ({"content": "there"}, None), ({}, reason)]
    chunks = [header | {"choices": [{"index": 0, "delta": d, "finish_reason": r}]} for d, r in deltas]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append(header | {"choices": [], "usage": CHAT_USAGE})
    return Raw([b": waiting\n\n", *chunks, b"data: [DONE]\n\n"])


def build_response(body, items=(), text="Hi there"):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    start = {"id": "r", "object": "response", "created_at": 1, "model": body["model"], "output": []}
    start |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response = start | {"status": "completed", "output": [*items, item], "usage": RESPONSE_USAGE}
    if not body.get("stream"):
        return Raw(response)
    location = {"output_index": 0, "item_id": "m", "content_index": 0}
    events = [
        {"type": "response.created", "response": start},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", "part": part | {"text": ""}, **location},
        {"type": "response.output_text.delta", "delta": text, "logprobs": [], **location},
        {"type": "response.completed", "response": response},
    ]
    return Raw([event | {"sequence_number": number} for number, event in enumerate(events)])


def build_content(stream=False, usage=(), **fields):
    def build_chunk(text, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **fields}]}

    last = build_chunk("there" if stream else "Hi there", finishReason="STOP", **fields)
    last["usageMetadata"] = GEMINI_USAGE | dict(usage)
    return Raw([build_chunk("Hi "), last] if stream else last)


def serve_format(provider, name, stream=False):
    builders = {"chat": build_chat, "responses": build_response, "gemini": lambda body: build_content(stream)}
    provider.reply = builders[name]


def compute_token_cost(name):
    rates = read_rates(name)[0]
    return (600 * rates.input + 400 * rates.cache_read + 300 * rates.output) / 1e6


def record_post(path, url, body, settings=None, key=KEY):
    async def main(run):
        return (await post(url, body, key)).status

    return record_and_replay(main, path, settings).result


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_live_call_is_priced_and_replays(provider, path, name, stream):
    serve_format(provider, name, stream)
    outcome = record_and_replay(lambda run: generate(name, stream), path)
    assert outcome.value == Answer("Hi there", [], "stop")
    [finished] = outcome.get_events(CallFinished)
    assert (finished.input_tokens, finished.cache_read_tokens, finished.output_tokens) == (600, 400, 300)
    expected_cost = compute_token_cost("gemini-2.5-flash" if name == "gemini" else "gpt-5")
    assert outcome.result.cost == pytest.approx(expected_cost, abs=1e-6)
    assert "Hi there" in str(read_calls(path)[0].reply)
    assert KEY not in path.read_text()
    assert "max" not in str(provider.requests)  # the default cap covers the model's own limit


def test_chat_stream_hides_usage_that_client_did_not_request(provider, path):
    async def main(run):
        response = await post(f"{provider.url}/v1/chat/completions", CHAT_BODY | {"stream": True}, KEY)
        return b"".join([chunk async for chunk in response.body])

    provider.reply = build_chat
    outcome = record_and_replay(main, path)
    assert (b"usage" in outcome.value, outcome.value[-8:], outcome.result.tokens) == (
        False,
        b"[DONE]\n\n",
        1300,
    )


def test_chat_stream_without_usage_counts_worst_case(provider, path):
    async def main(run):
        for number in range(5):
            await generate("chat", True, str(number), limit=10_000)  # $0.10 at most

    provider.reply = lambda body: (
        Rejection(400, "unknown field stream_options") if "stream_options" in body else build_chat(body)
    )
    with pytest.raises(GaveOut, match="budget"):
        record(main, path, {"budget.dollars": 0.25})
    assert [call.usage[0].tokens > 0 for call in read_calls(path)] == [True, True]


def test_responses_stream_gives_live_caller_unredacted_reply(provider, path):
    provider.reply = lambda body: build_response(body, text=f"Use {KEY}")
    assert record(lambda run: generate("responses", True), path).value.text == f"Use {KEY}"
    assert KEY not in path.read_text()


def test_gemini_stream_without_finish_reason_is_not_stored(provider, path):
    provider.reply = lambda body: Raw(build_content(stream=True).body[:1])
    with pytest.raises(GaveOut, match="closed a stream"):
        record(lambda run: generate("gemini", True), path)
    assert read_calls(path) == []


def test_default_cap_admits_unlimited_requests_to_expensive_model(provider, path):
    provider.reply = build_chat
    main = lambda run: asyncio.gather(*(generate("chat", text=str(n), model="gpt-5.5") for n in range(12)))  # noqa: E731
    assert record(main, path).statuses == ["end_turn"] * 12


@pytest.mark.parametrize("name", FORMATS)
def test_unlimited_request_gets_limit_that_cap_covers(provider, path, name):
    serve_format(provider, name)
    prices = {model: {"input": 0, "output": 10} for model in ("gpt-5", "gemini-2.5-flash")}
    record_and_replay(lambda run: generate(name), path, {"budget.dollars": 0.05, "prices": prices})
    [body] = provider.requests
    limit = body.get("max_completion_tokens") or body.get("max_output_tokens")
    assert (limit or body["generationConfig"]["maxOutputTokens"]) == 4096


def test_reply_truncated_by_added_limit_is_not_stored(provider, path):
    provider.reply = lambda body: build_chat(body, "length")
    with pytest.raises(GaveOut, match=r"without a token limit .* the reply was longer"):
        record(lambda run: generate("chat"), path, {"budget.dollars": 0.05})
    assert read_calls(path) == []


@pytest.mark.parametrize(
    ("requested", "served"), [("priority", "priority"), ("priority", "default"), (None, "flex")]
)
def test_cost_follows_served_tier(provider, path, requested, served):
    provider.reply = lambda body: build_chat(body, service_tier=served)
    result = record_post(path, f"{provider.url}/v1/chat/completions", CHAT_BODY | {"service_tier": requested})
    assert result.cost == pytest.approx(
        compute_token_cost(f"gpt-5/{served}".removesuffix("/default")), abs=1e-6
    )


def test_cost_includes_openai_tool_fees(provider, path):
    items = [{"type": "web_search_call"}] * 2 + [{"type": "file_search_call"}] * 4
    provider.reply = lambda body: build_response(body, items)
    body = {"model": "gpt-5", "input": "Hello", "tools": [{"type": "web_search"}, {"type": "file_search"}]}
    fees = 2 * read_rates("gpt-5")[0].web_search + 4 * read_rates("gpt-5/file_search")[0].web_search
    result = record_post(path, f"{provider.url}/v1/responses", body | {"max_tool_calls": 6})
    assert result.cost == pytest.approx(compute_token_cost("gpt-5") + fees, abs=1e-6)
    assert fees > 0.02


def test_cost_includes_gemini_searches_and_image_tokens(provider, path):
    usage = {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]}
    provider.reply = lambda body: build_content(
        usage=usage, groundingMetadata={"webSearchQueries": ["a", "b"]}
    )
    model = "gemini-2.5-flash-image"
    [text], [image] = read_rates(model), read_rates(f"{model}/image")
    result = record_post(path, f"{provider.url}/v1/models/{model}:generateContent", {"contents": []})
    expected = compute_token_cost(model) + 2 * text.web_search + 100 * (image.output - text.output) / 1e6
    assert result.cost == pytest.approx(expected, abs=1e-6)
    assert image.output > text.output


def test_embeddings_are_priced(provider, path):
    provider.reply = lambda body: Raw({"data": [], "usage": {"prompt_tokens": 10**6, "total_tokens": 10**6}})
    result = record_post(
        path, f"{provider.url}/v1/embeddings", {"model": "text-embedding-3-small", "input": "x"}
    )
    assert result.cost == read_rates("text-embedding-3-small")[0].input


def test_host_selects_price(any_host, path):
    any_host.reply = build_chat
    result = record_post(path, GROQ_URL, CHAT_BODY | {"model": "llama-3.3-70b-versatile"})
    assert result.cost == pytest.approx(compute_token_cost("llama-3.3-70b-versatile at groq"), abs=1e-6)


def test_unpriced_model_on_remote_host_is_refused(any_host, path):
    with pytest.raises(BadInput, match=r"\[prices.tiny\]"):
        record_post(path, GROQ_URL, CHAT_BODY | {"model": "tiny"})
    assert any_host.requests == []


def test_label_names_each_host(any_host, path):
    any_host.reply = reply_in_order(build_chat(CHAT_BODY), build_content(), build_chat(CHAT_BODY))
    assert record_post(path, OPENAI_URL, CHAT_BODY).model == "openai"
    assert record_post(path, f"{GEMINI_URL}?key={KEY}", {"contents": []}).model == "google+openai"
    url = "https://gateway.example/v1/chat/completions"
    assert record_post(path, url, CHAT_BODY | {"seed": 1}).model == "custom+google+openai"
    assert KEY not in path.read_text()


@pytest.mark.parametrize(("url", "variable"), [(OPENAI_URL, "OPENAI_API_KEY"), (GROQ_URL, "GROQ_API_KEY")])
def test_missing_key_names_its_variable(any_host, path, url, variable):
    with pytest.raises(GaveOut, match=f"needs a key.*Set {variable}"):
        record_post(path, url, CHAT_BODY, key=PLACEHOLDER_KEY)
    assert any_host.requests == []


def test_loopback_server_needs_no_key(provider, path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    provider.requires_key = False
    assert record(ask, path).value == "Hello."


def test_placeholder_key_for_loopback_server_yields_to_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    with provide_placeholder_keys(is_live=True):
        assert os.environ["OPENAI_API_KEY"] == PLACEHOLDER_KEY
    (tmp_path / ".env").write_text("OPENAI_API_KEY=dummy\n")
    with provide_placeholder_keys(is_live=True):
        assert "OPENAI_API_KEY" not in os.environ


def test_placeholder_key_never_hides_real_key(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    with provide_placeholder_keys(is_live=False):
        assert (os.environ["OPENAI_API_KEY"], os.getenv("GOOGLE_API_KEY")) == (PLACEHOLDER_KEY, None)
    with provide_placeholder_keys(is_live=True):
        assert "OPENAI_API_KEY" not in os.environ  # so that a .env file can set it


@pytest.mark.parametrize(
    "endpoint", ["/v1/messages", "/v1/responses", "/v1/files", "/v1/models/m:countTokens"]
)
def test_other_api_is_not_model_call(provider, path, endpoint):
    assert record(lambda run: post(provider.url + endpoint, {"to": "+15550100"}, KEY), path).value is None
