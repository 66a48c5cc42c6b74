"""Keeps SDK clients from the network, and patches each SDK only if something imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy import logging

from sim.exchange.registry import guard_calls
from sim.kernel import Patcher
from sim.llm.api_keys import provide_placeholder_keys
lazy from sim.llm.anthropic_hooks import install_hooks


def _drop_key_warning(patcher: Patcher, module: Any) -> None:
    """Google's SDK warns if both of its key variables are set, so a replay would print more than its recording."""

    def is_kept(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("Both GOOGLE_API_KEY and GEMINI_API_KEY")

    module.logger.addFilter(is_kept)
    patcher.on_exit(module.logger.removeFilter, is_kept)


_HOOKS = Patcher(
    {"anthropic": lambda patcher, _: install_hooks(patcher), "google.genai._api_client": _drop_key_warning}
)


@contextmanager
def block_live_calls(is_live: bool = False) -> Iterator[None]:
    """Inside this block no SDK client in the process reaches the network. Unless `is_live`, none needs a key."""
    with _HOOKS, provide_placeholder_keys(is_live), guard_calls():
        yield
