"""Keeps the label of a cassette true to the hosts that answered its model calls."""

from sim.exchange.source import Source
from sim.llm.providers.registry import find_provider

_DEFAULT_LABELS = ("anthropic", "custom")  # which a header holds before any host is known


def update_label(source: Source, provider_id: str | None) -> None:
    """Add `provider_id` (None for an unknown host) to the label of `source`, unless the user chose that label."""
    cassette = source.cassette
    if cassette is None or cassette.source not in _DEFAULT_LABELS:
        return
    # A call in progress is not in the cassette yet, so the command keeps the set of labels.
    if "labels" not in source.budget_usage:
        calls = filter(None, map(cassette.find_call, cassette.keys()))
        has_model_call = any(find_provider(call.endpoint) for call in calls)
        source.budget_usage["labels"] = cassette.label.split("+") if has_model_call else []
    labels = source.budget_usage["labels"] = sorted({*source.budget_usage["labels"], provider_id or "custom"})
    if "+".join(labels) != source.name:
        source.set_name("+".join(labels))
