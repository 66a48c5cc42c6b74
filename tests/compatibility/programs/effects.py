"""`sim.recorded` functions. Each real call appends a line to effects.log."""

import asyncio
import random
import uuid
from dataclasses import dataclass
from pathlib import Path

import sim


@dataclass
class Receipt:
    order: int
    items: list[tuple[str, int]]


class PaymentError(Exception):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


def log_effect():
    """Append a line to effects.log, and return the line count."""
    with Path("effects.log").open("a") as file:
        file.write("effect\n")
    return len(Path("effects.log").read_text().splitlines())


@sim.recorded(stand_in=lambda order: Receipt(order, []))
async def charge_order(order: int) -> Receipt:
    return Receipt(order, [("serial", log_effect())])


@sim.recorded(stand_in="stand-in", name="email", ignore=["connection"])
def send_email(idempotency_key: str, jitter: float, connection) -> str:
    return f"email-{log_effect()}"


@sim.recorded(stand_in=None)
async def raise_error(kind: str) -> None:
    log_effect()
    if kind == "custom":
        raise PaymentError("declined", 402) from KeyError("card")
    if kind == "group":
        raise ExceptionGroup("two errors", [ValueError("first"), OSError(2, "second")])
    raise ConnectionResetError("transient")


@dataclass
class Account:
    name: str

    @sim.recorded(stand_in=0)
    async def get_balance(self) -> int:
        return log_effect()


def make_reader(table):
    @sim.recorded(stand_in="row")
    def read_row(index: int) -> str:
        return f"{table}-{index}-{log_effect()}"

    return read_row


async def consume_orders(run):
    async for delivery in run.subscribe("orders"):
        run.note("receipt", text=repr(await charge_order(delivery.body["order"])))
        delivery.ack()


async def main(run):
    for _ in range(2):
        run.note("email", id=send_email(str(uuid.uuid4()), random.random(), object()))
    for name in ("left", "right"):
        run.note("balance", value=await Account(name).get_balance())
        run.note("row", value=await asyncio.to_thread(make_reader(name), 1))
    for kind in ("custom", "group", "transient"):
        try:
            await raise_error(kind)
        except Exception as error:
            run.note("error", text=repr(error), cause=repr(error.__cause__), code=getattr(error, "code", 0))
    run.agent("payments", consume_orders, run)
    for order in range(3):
        run.publish("orders", {"order": order})
    await run.quiet()
