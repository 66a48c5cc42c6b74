"""The total cost that terminal tables and pages show."""

from collections.abc import Mapping

TOOL_COST_METRIC = "tool_cents"


def compute_total_cost(model_cost: float | None, metrics: Mapping[str, float]) -> float | None:
    """Return `model_cost` plus the tool cost in `metrics`, in dollars, or None if `model_cost` is unknown."""
    return None if model_cost is None else model_cost + metrics.get(TOOL_COST_METRIC, 0) / 100
