"""Reads list prices from the data in the `genai-prices` package, without the network.

A price name is `MODEL[/VARIANT][ at PROVIDER]`, such as `gpt-5/priority` or `qwen/qwen3-32b at groq`.
Importing that package takes longer than a whole shipped study, so each result is cached on disk for a day.
"""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import msgspec
lazy from genai_prices.data_snapshot import get_snapshot
lazy from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from sim.kernel import suspend_simulation
from sim.storage import write_atomically

PREMIUM_TIERS = ("ultrafast", "fast", "priority")  # the standard price is too low for these
WEB_SEARCH_DOLLARS = 0.01  # where no price is listed

_TIERS = (*PREMIUM_TIERS, "flex")
_PRICE_NAME = re.compile(rf"(.*?)(?:/({'|'.join(_TIERS)}|audio|image|file_search))?(?: at (\S+))?", re.DOTALL)
_DEFAULT_CACHE_HOME = os.path.expanduser("~/.cache")  # noqa: PTH111  (`Path.home` raises without a home)


class Rates(NamedTuple):
    """Dollars per million tokens, per search and per request, for a prompt of more than `start` tokens."""

    start: int
    input: float
    output: float
    cache_write: float
    cache_read: float
    hour_cache: float
    web_search: float
    request: float


class _CacheFile(msgspec.Struct):
    stamp: str
    rates: dict[str, tuple[Rates, ...] | None] = {}


def add_tier(model: str, tier: object) -> str:
    """Return the price name of `model` in the service `tier`, which may be any provider's term or None."""
    name = str(tier).lower().removeprefix("on_demand_").removeprefix("service_tier_")
    return f"{model}/{name}" if name in _TIERS else model


def split_price_name(name: str) -> tuple[str, str | None, str | None]:
    """Return the model, the variant and the provider in the price `name`."""
    match = _PRICE_NAME.fullmatch(name)
    assert match
    return match[1], match[2], match[3]


def find_provider_id(url: str) -> str | None:
    """Return the library's name for the provider at `url`, or None if it lists none."""
    try:
        return get_snapshot().find_provider(None, None, url).id
    except LookupError:
        return None


@cache
def load_rates(model: str) -> tuple[Rates, ...] | None:
    """Return what `read_rates` does for `model`, from the disk cache if possible."""
    with suspend_simulation():
        spec = find_spec("genai_prices")
        assert spec and spec.origin
        stamp = f"{Path(spec.origin).stat().st_mtime_ns}/{datetime.now(UTC).date()}"
        path = Path(os.environ.get("XDG_CACHE_HOME") or _DEFAULT_CACHE_HOME, "topology-sim", "prices.json")
        cache_file = _CacheFile(stamp)
        with suppress(OSError, msgspec.DecodeError):
            if (stored_file := msgspec.json.decode(path.read_bytes(), type=_CacheFile)).stamp == stamp:
                cache_file = stored_file
        if model not in cache_file.rates:
            cache_file.rates[model] = read_rates(model)
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, msgspec.json.encode(cache_file))
    return cache_file.rates[model]


def read_rates(model: str) -> tuple[Rates, ...] | None:
    """Return today's list prices of `model` by ascending tier, or None if the library has none."""
    name, variant, provider_id = split_price_name(model)
    if (info := _find_model(name, provider_id)) is None:
        return None
    contexts = [{"speed": variant}, {"service_tier": variant}]
    context = next((each.when for each in info.price_variants or () if each.when in contexts), None)
    if context is None and variant in PREMIUM_TIERS:
        return None
    today = datetime.now(UTC)
    # Some prices depend on the time of day, and a budget must assume the highest.
    prices = [info.get_prices(today.replace(hour=hour), context) for hour in range(24)]
    price = max(prices, key=lambda each: _get_rate(each, "output_mtok", 0) or 0)
    if price.input_mtok is None:
        return None
    tiered_prices = [value for value in vars(price).values() if isinstance(value, TieredPrices)]
    return tuple(
        _build_rates(price, start, variant)
        for start in sorted({0, *(tier.start for each in tiered_prices for tier in each.tiers)})
    )


def _find_model(name: str, provider_id: str | None) -> ModelInfo | None:
    # The library infers a provider from most names, but not from those of OpenAI's embedding models.
    for each_id in [provider_id] if provider_id else [None, "openai"]:
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, each_id, None)[1]
    return None


def _build_rates(price: ModelPrice, start: int, variant: str | None) -> Rates:
    def get_rate(name: str, default: float) -> float:
        rate = _get_rate(price, name, start)
        return default if rate is None else rate

    input_rate, output_rate = get_rate("input_mtok", 0), get_rate("output_mtok", 0)
    if variant in ("audio", "image"):
        input_rate = get_rate(f"input_{variant}_mtok", input_rate)
        output_rate = get_rate(f"output_{variant}_mtok", output_rate)
    cache_write = get_rate("cache_write_mtok", input_rate)
    searches = "storage_searches_kcount" if variant == "file_search" else "web_searches_kcount"
    return Rates(
        start,
        input_rate,
        output_rate,
        cache_write,
        get_rate("cache_read_mtok", input_rate),
        get_rate("cache_write_1h_mtok", cache_write),
        get_rate(searches, WEB_SEARCH_DOLLARS * 1000) / 1000,
        get_rate("requests_kcount", 0) / 1000,
    )


def _get_rate(price: ModelPrice, name: str, start: int) -> float | None:
    value = getattr(price, name)
    if isinstance(value, TieredPrices):
        value = next((tier.price for tier in reversed(value.tiers) if tier.start <= start), value.base)
    return None if value is None else float(value)
