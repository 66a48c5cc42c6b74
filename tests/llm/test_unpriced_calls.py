"""No request that a provider bills is sent outside the cap."""

import re
import shlex
import urllib.request
from pathlib import Path

import aiohttp
import anthropic
import httpx
import openai
import pytest
from llm_harness import build_request, post, record, record_and_replay
from provider import KEY, Raw

import sim
from sim.llm.unpriced import is_billed
from sim.net.messages import HttpRequest


@pytest.fixture(autouse=True)
def accept_any_request(provider):
    provider.requires_key = False
    provider.reply = lambda body: Raw({"id": "job"})


def call_bedrock(url):
    client = anthropic.AsyncAnthropicBedrock(base_url=url, api_key=KEY, aws_region="us-east-1")
    return client.messages.create(**build_request())


def call_vertex(url):
    client = anthropic.AsyncAnthropicVertex(
        base_url=url, access_token=KEY, region="global", project_id="shop"
    )
    return client.messages.create(**build_request())


CALLS = {
    "bedrock": call_bedrock,
    "vertex": call_vertex,
    "anthropic_batch": lambda url: anthropic.AsyncAnthropic().messages.batches.create(requests=[]),
    "openai_batch": lambda url: openai.AsyncOpenAI().batches.create(
        input_file_id="file", endpoint="/v1/responses", completion_window="24h"
    ),
    "image": lambda url: openai.AsyncOpenAI().images.generate(prompt="a bicycle"),
}


@pytest.mark.parametrize("model", ["anthropic", "scripted"])
@pytest.mark.parametrize("name", CALLS)
def test_unpriced_endpoint_is_refused_before_it_is_sent(provider, path, name, model):
    with pytest.raises(sim.BadInput, match=r'(?s)It was not sent.*\[budget.per_call\]\n"POST 127.0.0.1/'):
        record(lambda run: CALLS[name](provider.url), path, model=model)
    assert provider.requests == []


def test_suggested_option_admits_requests_until_cap(cli, provider, path):
    Path("app.py").write_text(
        "import urllib.request\n"
        "for number in range(20):\n"
        f"    urllib.request.urlopen('{provider.url}/model/nova.v1:0/converse', b'%d' % number).read()\n"
    )
    command = ("--live", "--record", path, "--", "python", "app.py")
    refusal = cli("run", *command)
    assert (refusal.code, provider.requests) == (2, [])
    option = shlex.split(re.search(r"Or pass (.*)", refusal.err)[1])
    assert (cli("run", *option, *command).code, len(provider.requests)) == (3, 10)
    assert (cli("run", *option, *command).code, len(provider.requests)) == (0, 20)


@sim.recorded
def post_with_urllib(url: str) -> None:
    urllib.request.urlopen(url, b"{}").close()


@sim.recorded
async def post_with_httpx(url: str) -> None:
    async with httpx.AsyncClient() as client:
        await client.post(url, json={})


@sim.recorded
async def post_with_aiohttp(url: str) -> None:
    async with aiohttp.ClientSession() as session, session.post(url, json={}):
        pass


@sim.recorded
def post_with_openai(url: str) -> None:
    with openai.OpenAI() as client:
        client.post(url, body={}, cast_to=object)


@pytest.mark.parametrize("function", [post_with_urllib, post_with_httpx, post_with_aiohttp, post_with_openai])
def test_model_call_inside_recorded_function_needs_allowance(provider, path, function):
    async def main(run):
        if result := function(f"{provider.url}/v1/chat/completions"):
            await result

    with pytest.raises(sim.BadInput, match="inside a `recorded` function"):
        record(main, path)
    assert provider.requests == []
    record_and_replay(main, path, {"budget.per_call": {"POST */chat/completions": 1}})
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("endpoint", "fields", "name"),
    [
        ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        (
            "/v1/messages",
            {"tools": [{"type": "web_fetch_20250910", "name": "a", "max_uses": 1}]},
            "web_fetch",
        ),
        ("/v1/messages", {"tools": [{"type": "code_execution_20250825", "name": "a"}]}, "code_execution"),
        ("/v1/responses", {"input": "a", "tools": [{"type": "web_search"}]}, "web_search"),
        (
            "/v1/responses",
            {"input": "a", "max_tool_calls": 1, "tools": [{"type": "code_interpreter"}]},
            "code_interpreter",
        ),
        ("/v1/models/gemini-2.5-flash:generateContent", {"tools": [{"googleSearch": {}}]}, "googleSearch"),
    ],
)
def test_unbounded_server_tool_needs_allowance_within_cap(provider, path, endpoint, fields, name):
    def main(run):
        return post(provider.url + endpoint, build_request(**fields), KEY)

    with pytest.raises(sim.BadInput, match=rf"\[budget.per_call\]\n{name} = "):
        record(main, path)
    with pytest.raises(sim.GaveOut, match=r"may take \$6"):
        record(main, path, {"budget.per_call": {name: 6}})
    assert provider.requests == []


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [
        ("POST https://bedrock-agent-runtime.us-east-1.amazonaws.com/retrieveAndGenerate", True),
        (
            "POST https://us-central1-aiplatform.googleapis.com/v1/projects/a/locations/b/endpoints/1:predict",
            True,
        ),
        ("POST https://api.cohere.com/v2/rerank", True),
        ("POST https://api.openai.com/v1/batches/1/cancel", False),
        ("POST https://api.openai.com/v1/files", False),
        ("GET https://api.anthropic.com/v1/messages/batches", False),
        ("POST https://sheets.googleapis.com/v4/spreadsheets", False),
        ("POST https://shipping.example.com/v1/batches", False),
    ],
)
def test_is_billed_classifies_request_without_sending_it(request_line, expected):
    assert is_billed(HttpRequest(*request_line.split(), {}, b"{}")) == expected
