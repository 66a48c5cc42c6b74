import asyncio
import re

import anthropic
import pytest
from llm_harness import MODEL, ask, create_message, read_calls, record, record_and_replay
from provider import Reply

from sim import BadInput, GaveOut

PRICES = {"prices": {MODEL: {"input": 1, "output": 10}, "large": {"input": 5, "output": 50}}}
SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}


def ask_concurrently(count):
    return lambda run: asyncio.gather(*(ask(run, number) for number in range(count)))


def send_messages(count=1, **fields):
    async def main(run):
        client = anthropic.AsyncAnthropic()
        await asyncio.gather(*(create_message(client, str(n), extra_body=fields) for n in range(count)))

    return main


def reply_with_usage(**usage):
    return lambda body: Reply("x", fields={"usage": {"input_tokens": 1000, "output_tokens": 100} | usage})


def test_cap_holds_with_concurrent_calls(provider, path):
    provider.reply = lambda body: Reply("x", output_tokens=body["max_tokens"])
    with pytest.raises(GaveOut, match=r"budget of \$0.3500 .* budget.dollars"):
        record(
            ask_concurrently(20), path, PRICES | {"budget.dollars": 0.35, "roles.worker.max_tokens": 10_000}
        )
    assert len(provider.requests) == len(read_calls(path)) == 3


def test_calls_wait_while_reservations_exceed_cap(provider, path):
    provider.latency = 0.01
    record(ask_concurrently(5), path, PRICES | {"budget.dollars": 0.15, "roles.worker.max_tokens": 10_000})
    assert (len(provider.requests), provider.max_in_flight) == (5, 1)


def test_concurrency_limit_holds_and_adds_latency(provider, path):
    provider.latency = 0.05
    outcome = record(ask_concurrently(6), path, {"budget.concurrency": 2})
    assert provider.max_in_flight == 2
    assert outcome.result.virtual_seconds >= 0.15


def test_unpriced_model_is_refused_under_dollar_cap(provider, path):
    with pytest.raises(BadInput, match=r'(?s)Nothing was sent.*\[prices."tiny-1.5"\]\ninput ='):
        record(ask, path, {"roles.worker.model": "tiny-1.5", "budget.dollars": 1})
    assert provider.requests == []


def test_unpriced_model_is_allowed_on_loopback(provider, path, capsys):
    assert record(ask, path, {"roles.worker.model": "tiny"}).result.cost is None
    assert re.fullmatch(r"live calls: 1, tokens: \d+, cost: unknown\n", capsys.readouterr().err)


def test_unpriced_model_is_capped_by_tokens(provider, path):
    provider.reply = lambda body: Reply("x", output_tokens=4000)
    settings = {"roles.worker.model": "tiny", "budget.dollars": 1, "budget.tokens": 10_000}
    with pytest.raises(GaveOut, match="tiny has no price"):
        record(ask_concurrently(5), path, settings)
    assert len(provider.requests) == 2


def test_unpriced_fallback_model_is_refused(provider, path):
    with pytest.raises(BadInput, match="`tiny` has no known price"):
        record(send_messages(fallbacks=[{"model": "tiny"}]), path, {"budget.dollars": 1})
    assert provider.requests == []


def test_variant_budget_applies(provider, cli, tmp_path):
    (tmp_path / "team.py").write_text("async def main(run):\n    await run.ask('worker', 'task', str)\n")
    (tmp_path / "team.toml").write_text(
        'topology = "team.py:main"\n[roles.worker]\nprompt = "Work."\n'
        "[variants.default_cap]\n[variants.low_cap.budget]\ndollars = 0.0001\n"
        '[variants.low_cap.roles.worker]\nprompt = "Work more."\n'
    )
    result = cli("run", "team.toml", "--live")
    assert (result.code, [body["system"] for body in provider.requests]) == (3, ["Work."])
    assert "budget of $0.0001" in result.err


def build_iteration(kind, input_tokens, **fields):
    return {"type": kind, "input_tokens": input_tokens, "output_tokens": 100, **fields}


@pytest.mark.parametrize(
    ("fields", "usage", "expected_cost"),
    [
        pytest.param({}, {}, 0.002, id="plain"),
        pytest.param({"inference_geo": "us"}, {}, 0.0022, id="requested_region"),
        pytest.param({}, {"inference_geo": "us"}, 0.0022, id="workspace_region"),
        pytest.param(
            {"tools": [SEARCH_TOOL]}, {"server_tool_use": {"web_search_requests": 3}}, 0.032, id="server_tool"
        ),
        pytest.param(
            {"context_management": {"edits": [{"type": "compact_20260112"}]}},
            {"iterations": [build_iteration("compaction", 50_000), build_iteration("message", 1000)]},
            0.053,
            id="compaction",
        ),
        pytest.param(
            {"fallbacks": [{"model": "large"}]},
            {
                "iterations": [
                    build_iteration("message", 1000),
                    build_iteration("fallback_message", 1000, model="large"),
                ]
            },
            0.012,
            id="fallback",
        ),
    ],
)
def test_cost_includes_each_billed_item(provider, path, fields, usage, expected_cost):
    provider.reply = reply_with_usage(**usage)
    assert record_and_replay(send_messages(**fields), path, PRICES).result.cost == pytest.approx(
        expected_cost
    )


def test_cap_holds_for_cost_that_request_does_not_bound(provider, path):
    iterations = [build_iteration("compaction", 298_000), build_iteration("message", 0)]  # $0.30
    provider.reply = reply_with_usage(iterations=iterations)
    main = send_messages(10, context_management={"edits": [{"type": "compact_20260112"}]})
    with pytest.raises(GaveOut, match="budget"):
        record(main, path, PRICES | {"budget.dollars": 1})
    assert len(provider.requests) == 3


def test_fast_mode_has_its_own_price(provider, path, tmp_path):
    provider.reply = reply_with_usage()
    standard = record(send_messages(model="claude-opus-5-5"), path).result.cost
    fast = record(send_messages(model="claude-opus-5-5", speed="fast"), tmp_path / "fast.jsonl").result.cost
    assert fast > standard > 0


def test_progress_agrees_with_result(provider, path, capsys):
    result = record(ask_concurrently(3), path).result
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3
    assert lines[-1].startswith(f"live calls: 3, tokens: {result.tokens:,}, cost: ")
