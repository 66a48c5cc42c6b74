"""Small topologies with one known bug each, and one with none."""

import asyncio
from collections import Counter

import sim

ORDERS = [f"order-{number}" for number in range(1, 6)]
AT_MOST_ONCE = {"bus.delivery": "at_most_once"}


async def run_orders(run, charge_orders):
    charges = Counter()
    run.agent("cashier", charge_orders, run, charges, set())
    for order in ORDERS:
        run.publish("orders", {"order": order}, correlation=order)
    await run.quiet()
    for order in ORDERS:
        run.check("charged_at_most_once", charges[order] <= 1, f"{order} was charged twice", subjects=[order])


async def deduplicate_in_database(run):
    async def charge_orders(run, charges, database):
        async for delivery in run.subscribe("orders"):
            if (order := delivery.message.correlation) not in database:
                database.add(order)
                charges[order] += 1
            await asyncio.sleep(1)
            delivery.ack()

    await run_orders(run, charge_orders)


async def deduplicate_in_memory(run):
    """Two faults: it remembers orders only in memory, so a duplicate after a crash is charged again."""

    async def charge_orders(run, charges, database):
        seen = set()
        async for delivery in run.subscribe("orders"):
            if (order := delivery.message.correlation) not in seen:
                seen.add(order)
                await asyncio.sleep(1)
                charges[order] += 1
            delivery.ack()

    await run_orders(run, charge_orders)


async def skip_database_on_error(run):
    """Three faults: when the model fails it skips the database, and then it has the bug of `deduplicate_in_memory`."""

    async def charge_orders(run, charges, database):
        seen = set()
        async for delivery in run.subscribe("orders"):
            if (order := delivery.message.correlation) not in seen | database:
                seen.add(order)
                try:
                    await run.ask("clerk", order, list[str])
                    database.add(order)
                except sim.ModelError:
                    pass
                charges[order] += 1
            delivery.ack()

    await run_orders(run, charge_orders)


async def run_race(run):
    """No fault: two agents wake at one instant, and only their usual order is right."""
    steps = []

    async def step(name):
        await asyncio.sleep(1)
        steps.append(name)

    await asyncio.gather(run.agent("writer", step, "write"), run.agent("reader", step, "read"))
    run.check("written_before_read", steps[0] == "write")


async def fail_on_seed(run):
    run.check("seed_is_not_7", run.seed % 10 != 7)


async def wait_for_reply(run):
    """One lost message and it waits for ever."""
    replies = run.subscribe("replies")
    run.publish("replies", {"answer": 1})
    async for delivery in replies:
        delivery.ack()
        return


async def poll_for_reply(run):
    replies = []

    async def read_messages():
        async for delivery in run.subscribe("replies"):
            replies.append(delivery.ack())

    run.agent("reader", read_messages)
    run.publish("replies", {"answer": 1})
    while not replies:
        await asyncio.sleep(60)
        run.note("still_waiting")


async def use_special_characters(run):
    """Its names contain characters that are special in a terminal, a shell, a path and TOML."""
    name = "../$(touch owned) [red]\x1b[2J\n[x]"
    seen = []

    async def read_messages():
        async for delivery in run.subscribe("notes"):
            seen.append(delivery.ack(name))

    run.agent("reader", read_messages)
    run.publish("notes", {}, correlation="other")
    run.publish("notes", {}, correlation=name)
    await run.quiet()
    run.check(name, len(seen) <= 2, name, subjects=[name])


async def read_unvalidated_body(run):
    async def charge_orders(run, charges, database):
        async for delivery in run.subscribe("orders"):
            charges[delivery.body["order"]] += 1
            delivery.ack()

    await run_orders(run, charge_orders)
