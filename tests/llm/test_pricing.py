import subprocess
import sys

import genai_prices
import pytest

from sim.journal.events import CallFinished, Usage
from sim.llm.price_list import load_rates, read_rates
from sim.llm.pricing import compute_call_cost, compute_cost
from sim.llm.settings import Price


@pytest.mark.parametrize("input_tokens", [1_000, 300_000])  # below and above each long-context threshold
@pytest.mark.parametrize(
    ("name", "model", "options"),
    [
        ("claude-sonnet-5-5", "claude-sonnet-5-5", {}),
        ("claude-opus-5-5/fast", "claude-opus-5-5", {"price_context": {"speed": "fast"}}),
        ("gpt-5.5", "gpt-5.5", {}),
        ("gpt-5/priority", "gpt-5", {"price_context": {"service_tier": "priority"}}),
        ("gpt-5.5/flex", "gpt-5.5", {"price_context": {"service_tier": "flex"}}),
        ("gemini-2.5-pro", "gemini-2.5-pro", {}),
        ("text-embedding-3-small", "text-embedding-3-small", {"provider_id": "openai"}),
        ("llama-3.3-70b-versatile at groq", "llama-3.3-70b-versatile", {"provider_id": "groq"}),
        ("openai/gpt-4o at openrouter", "openai/gpt-4o", {"provider_id": "openrouter"}),
    ],
)
def test_compute_cost_equals_library(name, model, options, input_tokens):
    usage = genai_prices.Usage(input_tokens=input_tokens + 400, cache_read_tokens=400, output_tokens=70)
    expected = float(genai_prices.calc_price(usage, model, **options).total_price)
    assert compute_cost(name, [Usage(input_tokens, 70, cache_read_tokens=400)], {}) == pytest.approx(expected)


def test_user_price_applies_to_each_token_kind():
    finished = CallFinished(0, "end_turn", "", 1, 10, 300, 1000, hour_cache_tokens=100)
    cost = compute_call_cost("claude-sonnet-5-5", finished, {"claude-sonnet-5-5": Price(input=8, output=40)})
    assert cost == pytest.approx((8 + 400 + 2000 + 1600 + 800) / 1e6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("tiny", 2), ("tiny at groq", 2), ("tiny/flex", 2), ("tiny/priority", None), ("other", None)],
)
def test_user_price_covers_all_but_premium_tiers(name, expected):
    assert compute_cost(name, [Usage(1_000_000)], {"tiny": Price(input=2, output=9)}) == expected


def test_load_rates_cache_equals_library(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    names = ["claude-sonnet-5-5", "gemini-2.5-pro", "tiny"]
    expected = [read_rates(name) for name in names]
    assert [load_rates.__wrapped__(name) for name in names] == expected
    program = (
        "import sys; from sim.llm.price_list import load_rates\n"
        f"print([*map(load_rates, {names})], 'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{expected} False\n"


@pytest.mark.parametrize("content", ["{", '{"stamp": "old", "rates": {"gpt-5": null}}'])
def test_load_rates_ignores_damaged_or_stale_cache(tmp_path, monkeypatch, content):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "topology-sim").mkdir()
    (tmp_path / "topology-sim/prices.json").write_text(content)
    assert load_rates.__wrapped__("gpt-5") == read_rates("gpt-5") is not None
