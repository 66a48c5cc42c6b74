"""Enforces the spending caps of one command on its live model calls."""

import asyncio
import math
import shlex
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakKeyDictionary

import tomli_w
from msgspec.structs import replace

from sim.errors import BadInput, GaveOut
from sim.exchange.source import Source
from sim.journal.events import Usage
from sim.llm.gateway import ModelSettings
from sim.llm.pricing import compute_cost, find_rates
from sim.llm.providers.base import UsageBound
from sim.llm.settings import Budget, Price

_DEFAULT_MAX_TOKENS = 1_000_000
# A request without a token limit gets the first of these that fits, if the model's own limit does not.
_OUTPUT_LIMITS = (16_384, 8_192, 4_096, 2_048, 1_024, 512, 256)


@dataclass(eq=False)
class CostReservation:
    """The most that one call may use of the cap `limit`, which is in `unit` ("dollars" or "tokens")."""

    unit: str
    limit: float
    amount: float
    usage: list[Usage]
    is_strict: bool
    concurrency: int
    prices: Mapping[str, Price]
    assumed_limit: int | None  # as in `UsageBound`
    output_limit: int | None = None  # which the request must be sent with, for `amount` to hold

    @property
    def model(self) -> str:
        return self.usage[0].model if self.usage else ""

    def compute_amount(self, output_limit: int | None) -> float:
        """Return the most that the call may use, if it is sent with `output_limit` or else unchanged."""
        usage = self.usage
        if output_limit and self.assumed_limit:
            usage = [
                replace(
                    item,
                    output_tokens=item.output_tokens // self.assumed_limit * output_limit
                    or item.output_tokens,
                )
                for item in usage
            ]
        if self.unit == "tokens":
            return sum(item.tokens for item in usage)
        return compute_cost("", usage, self.prices) or 0


class BudgetTracker:
    """Admits a call only if the caps hold when it and all pending calls cost their maximum.

    Variants with the same cap share it, and the whole command stays within the largest cap. `usage` holds
    the totals, which outlive the live thread that this tracker belongs to.
    """

    def __init__(self, usage: dict[str, Any]) -> None:
        self._used: dict[tuple[str, float], float] = usage.setdefault(
            "used", defaultdict(float)
        )  # by unit and limit
        self._max_limits: dict[str, float] = usage.setdefault("limits", {})
        self._pending: list[CostReservation] = []
        # By model, the largest charge that a call without a strict bound, or beyond its bound, has had.
        self._observed: dict[tuple[str, str], float] = usage.setdefault("observed", {})
        self._released = asyncio.Event()
        self._queue = asyncio.Lock()
        self._lock = threading.Lock()  # an allowance is charged from the run's thread

    def create_reservation(
        self, bound: UsageBound | None, settings: ModelSettings, is_loopback: bool
    ) -> CostReservation:
        """Return the reservation for a call with `bound` (None if it is free), under the budget in `settings`.

        Raise `BadInput` if a model has no price, unless the budget sets `tokens`, or `is_loopback` and it
        sets no `dollars`.
        """
        budget, prices = settings.budget, settings.prices
        usage, is_strict, assumed_limit, _ = bound or UsageBound([], True)
        unit, limit = "dollars", budget.max_dollars
        if compute_cost("", usage, prices) is None:
            if budget.tokens is None and not (is_loopback and budget.dollars is None):
                model = next(item.model for item in usage if find_rates(item.model, prices) is None)
                heading = tomli_w.dumps({"prices": {model.partition(" at ")[0]: {}}}).strip()
                raise BadInput(
                    f"the model `{model}` has no known price, so budget.dollars cannot cap it. Nothing was sent. "
                    f"Add its dollars per million tokens to the scenario:\n{heading}\ninput = 3.0\noutput = 15.0\n"
                    "Or cap its tokens with --set budget.tokens=N."
                )
            unit, limit = "tokens", budget.tokens or _DEFAULT_MAX_TOKENS
        self._max_limits[unit] = max(limit, self._max_limits.get(unit, 0))
        return CostReservation(unit, limit, 0, usage, is_strict, budget.concurrency, prices, assumed_limit)

    @asynccontextmanager
    async def hold(self, reservation: CostReservation) -> AsyncIterator[None]:
        """Wait until `reservation` fits, and hold it inside the block. Raise `GaveOut` if it never can."""
        async with self._queue:  # first in, first out
            while True:
                with self._lock:
                    if self._try_reserve(reservation):
                        break
                self._released.clear()
                await self._released.wait()
        try:
            yield
        finally:
            self._pending.remove(reservation)
            self._released.set()

    def covers_pending(self) -> bool:
        """Return True if the caps hold when every pending call is billed once more, at its maximum."""
        with self._lock:
            return all(self._get_remaining(each, self._pending) >= 0 for each in self._pending)

    def charge(
        self, reservation: CostReservation, usage: list[Usage], is_complete: bool
    ) -> tuple[int, float | None]:
        """Count the billed `usage` of `reservation`, and return its tokens and dollars.

        Unless `is_complete`, the reply did not report all that was billed, and the reservation is counted.
        """
        tokens, dollars = (
            sum(item.tokens for item in usage),
            compute_cost(reservation.model, usage, reservation.prices),
        )
        amount = tokens if reservation.unit == "tokens" else dollars
        if amount is None or (usage and not (tokens and is_complete)):
            amount = max(reservation.amount, amount or 0)
        self._add_usage(reservation, amount)
        if amount > reservation.amount or not reservation.is_strict:
            key = reservation.unit, reservation.model
            self._observed[key] = max(amount, self._observed.get(key, 0))
        return tokens, dollars

    def charge_worst_case(self, reservation: CostReservation) -> None:
        """Count all of `reservation`, for an attempt that may have been billed without a reply."""
        self._add_usage(reservation, reservation.amount)

    def charge_dollars(self, dollars: float, limit: float) -> None:
        """Count `dollars` against the cap `limit`. Raise `GaveOut` unless they fit beside the pending calls."""
        reservation = CostReservation("dollars", limit, dollars, [], True, 1, {}, None)
        with self._lock:
            self._max_limits["dollars"] = max(limit, self._max_limits.get("dollars", 0))
            if dollars > self._get_remaining(reservation, self._pending):
                raise GaveOut(self._format_refusal(reservation))
            self._used["dollars", limit] += dollars

    def _add_usage(self, reservation: CostReservation, amount: float) -> None:
        with self._lock:
            self._used[reservation.unit, reservation.limit] += amount

    def _try_reserve(self, reservation: CostReservation) -> bool:
        observed_cost = self._observed.get((reservation.unit, reservation.model))
        remaining_amount = self._get_remaining(reservation, self._pending)
        # Waiting for a pending call is better than a low limit.
        limits = _OUTPUT_LIMITS[:1] if self._pending else _OUTPUT_LIMITS
        for limit in (None, *(each for each in limits if each < (reservation.assumed_limit or 0))):
            reservation.output_limit = limit
            reservation.amount = max(reservation.compute_amount(limit), observed_cost or 0)
            if reservation.amount <= remaining_amount:
                break
        if reservation.amount > remaining_amount and not self._pending:
            raise GaveOut(self._format_refusal(reservation))
        # The first call without a strict bound runs alone, so that the next ones can reserve its cost.
        is_unmeasured = (
            observed_cost is None
            and not reservation.is_strict
            and not all(each.is_strict for each in self._pending)
        )
        if (
            is_unmeasured
            or reservation.amount > remaining_amount
            or len(self._pending) >= reservation.concurrency
        ):
            return False
        self._pending.append(reservation)
        return True

    def _get_remaining(
        self, reservation: CostReservation, pending_reservations: list[CostReservation]
    ) -> float:
        amounts = [
            *self._used.items(),
            *(((each.unit, each.limit), each.amount) for each in pending_reservations),
        ]
        total = math.fsum(amount for (unit, _), amount in amounts if unit == reservation.unit)
        own_amount = math.fsum(
            amount for cap, amount in amounts if cap == (reservation.unit, reservation.limit)
        )
        return min(reservation.limit - own_amount, self._max_limits[reservation.unit] - total)

    def _format_refusal(self, reservation: CostReservation) -> str:
        is_priced = reservation.unit == "dollars"
        format_amount = "${:,.4f}".format if is_priced else "{:,.0f} tokens".format
        note = "" if is_priced else f" ({reservation.model} has no price, so tokens cap it)"
        used_amount = reservation.limit - self._get_remaining(reservation, [])
        return (
            f"the budget of {format_amount(reservation.limit)} would not cover the next call{note}: "
            f"{format_amount(used_amount)} used, and it may take {format_amount(reservation.amount)}. "
            f"Run again to resume from the recorded calls, or raise the cap with --set budget.{reservation.unit}=N."
        )


_trackers: WeakKeyDictionary[object, BudgetTracker] = WeakKeyDictionary()


def get_budget_tracker(source: Source) -> BudgetTracker:
    """Return the tracker of the command that `source` belongs to."""
    return _trackers.setdefault(source.get_live_thread(), BudgetTracker(source.budget_usage))


def charge_allowance(source: Source, budget: Budget, name: str, reason: str) -> float:
    """Count and return the dollars that `budget.per_call` allows for a call of `name`, in the command of `source`.

    Raise `BadInput` with `reason` if it has no entry, and `GaveOut` if the cap does not cover them.
    """
    amounts = [
        dollars
        for pattern, dollars in budget.per_call.items()
        if pattern == name or fnmatchcase(name, pattern)
    ]
    if not amounts:
        line = tomli_w.dumps({name: 0.5}).strip()
        raise BadInput(
            f"{reason}, so budget.dollars cannot cap it. It was not sent. Add the most that one call may cost, in "
            f"dollars, to the scenario:\n[budget.per_call]\n{line}\n"
            f"Or pass --set {shlex.quote(f'budget.per_call={{{line}}}')}"
        )
    get_budget_tracker(source).charge_dollars(max(amounts), budget.max_dollars)
    return max(amounts)
