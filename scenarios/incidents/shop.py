"""A shop sends orders to a cashier, which must charge each exactly once. Every incident uses this topology."""

import asyncio
from collections import Counter
from typing import Literal

import sim


class Settings(sim.Settings):
    orders: sim.Count = 3
    charging_takes: sim.Duration = sim.Duration(2)
    extend_every: sim.Duration | None = None  # the interval between lease extensions
    card_fails_until: sim.Duration = sim.Duration(0)
    retry: Literal["never", "same_id", "correction"] = "never"  # how the shop resends an unpaid order
    retry_after: sim.Duration = sim.Duration(60)
    closes_after: sim.Duration = sim.Duration("1h")


async def main(run: sim.Run, settings: Settings) -> None:
    """Run the shop in `run` until `settings.closes_after`, and check each order's charges."""
    charges: Counter[str] = Counter()  # the bank's records, which survive a crash
    orders = [f"order-{number}" for number in range(1, settings.orders + 1)]
    run.agent("cashier", charge_orders, run, settings, charges)
    run.agent("shop", publish_orders, run, settings, orders, charges)
    await asyncio.sleep(settings.closes_after.seconds)

    parked = {entry.message.correlation for entry in run.bus.parked}
    for order in orders:
        outcome = f"charged {charges[order]} times" if charges[order] > 1 else "charged"
        if not charges[order]:
            outcome = "parked" if order in parked else "vanished"
        run.verdict(order, outcome in ("charged", "parked"), outcome)
        run.check("charged_at_most_once", charges[order] <= 1, f"{order} was {outcome}", subjects=[order])
        run.check("no_silent_loss", outcome != "vanished", f"{order} vanished", subjects=[order])
    run.metric("orders_paid", len(charges), out_of=len(orders))
    run.metric("extra_charges", charges.total() - len(charges))
    run.metric("orders_parked", len(parked))


async def publish_orders(run: sim.Run, settings: Settings, orders: list[str], charges: Counter[str]) -> None:
    """Publish `orders` in `run`, and resend those without `charges` as `settings.retry` specifies."""
    numbers = {order: run.bus.publish(f"orders.{order}", order, id=order) for order in orders}
    if settings.retry == "never":
        return
    await asyncio.sleep(settings.retry_after.seconds)
    for order in orders:
        if not charges[order]:
            corrects = numbers[order] if settings.retry == "correction" else None
            run.publish(f"orders.{order}", order, id=order, corrects=corrects)


async def charge_orders(run: sim.Run, settings: Settings, charges: Counter[str]) -> None:
    """Add each order in `run` to `charges`. Decline it before `settings.card_fails_until`."""
    async for delivery in run.subscribe("orders.*"):
        if run.now < settings.card_fails_until.seconds:
            delivery.decline("the card was refused")
            continue
        heartbeat = asyncio.create_task(extend_lease(delivery, settings.extend_every))
        await asyncio.sleep(settings.charging_takes.seconds)
        heartbeat.cancel()
        charges[delivery.body] += 1
        delivery.ack()


async def extend_lease(delivery: sim.Delivery, interval: sim.Duration | None) -> None:
    """Extend the lease of `delivery` after each `interval`, if one is given."""
    while interval:
        await asyncio.sleep(interval.seconds)
        delivery.extend()
