"""Computes the cost of model calls, from the scenario's prices or from the `genai-prices` library."""

from collections.abc import Iterable, Mapping
from functools import cache

from sim.journal.events import CallFinished, Usage
from sim.llm.price_list import PREMIUM_TIERS, WEB_SEARCH_DOLLARS, Rates, load_rates, split_price_name
from sim.llm.settings import Price


def find_rates(model: str, prices: Mapping[str, Price]) -> tuple[Rates, ...] | None:
    """Return the rates of `model` by ascending tier, from `prices` or else the library. None if unknown."""
    price = find_user_price(model, prices) if prices else None
    return _convert_price(price) if price else load_rates(model)


def find_user_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """Return the entry in `prices` for the price name `model`. A premium tier needs an entry of its own."""
    name, variant, _ = split_price_name(model)
    standard = None if variant in PREMIUM_TIERS else prices.get(name)
    return prices.get(model) or prices.get(f"{name}/{variant}") or standard


@cache
def _convert_price(price: Price) -> tuple[Rates, ...]:
    cache_write = price.input * 1.25 if price.cache_write is None else price.cache_write
    cache_read = price.input * 0.1 if price.cache_read is None else price.cache_read
    return (
        Rates(0, price.input, price.output, cache_write, cache_read, price.input * 2, WEB_SEARCH_DOLLARS, 0),
    )


def compute_cost(
    model: str, usage: Iterable[Usage | CallFinished], prices: Mapping[str, Price]
) -> float | None:
    """Return the dollars for `usage` of `model` at `prices`, or None if a model in it has no price."""
    dollars = 0.0
    for item in usage:
        if (tiers := find_rates((isinstance(item, Usage) and item.model) or model, prices)) is None:
            return None
        prompt_tokens = item.tokens - item.output_tokens
        rates = next((tier for tier in reversed(tiers) if prompt_tokens > tier.start), tiers[0])
        short_cache_tokens = item.cache_write_tokens - item.hour_cache_tokens
        token_dollars = (
            item.input_tokens * rates.input
            + item.output_tokens * rates.output
            + (short_cache_tokens * rates.cache_write + item.hour_cache_tokens * rates.hour_cache)
            + item.cache_read_tokens * rates.cache_read
        ) / 1e6
        if isinstance(item, Usage):
            token_dollars = token_dollars * item.multiplier + item.web_searches * rates.web_search
        dollars += token_dollars + rates.request
    return dollars


def compute_call_cost(model: str, finished: CallFinished, prices: Mapping[str, Price]) -> float | None:
    """Return the dollars for the call of `model` that ended with `finished`, as `compute_cost` does at `prices`."""
    return compute_cost(model, finished.usage or (finished,), prices)
