"""A refund workflow in four hops: triage -> approval -> payments -> mail.

A payment is not idempotent. If `payments` crashes between the payment and its ack, the bus redelivers
the message and the customer is paid twice, unless the request has an idempotency key.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import sim

ORDER_ISSUES = ["arrived broken", "never arrived", "is the wrong size", "was charged twice"]
NOISE_LINES = [
    "health check ok",
    "cache miss",
    "slow query, retrying",
    "connection reset, reconnected",
    "pool 80% full",
]


class Settings(sim.Settings):
    tickets: sim.Count = 5
    idempotent: bool = False
    noise: int = 0  # unrelated log lines per delivery


@dataclass
class SupportTicket:
    ticket: str
    text: str


@dataclass
class Claim:
    order: str
    wants_refund: bool


@dataclass
class Payout:
    account: str
    cents: int


@dataclass
class Receipt:
    transfer: int


@dataclass
class Bank:
    """State outside the agents, which survives their crashes."""

    transfers: list[str] = field(default_factory=list)
    transfers_by_key: dict[str, int] = field(default_factory=dict)

    def transfer_to(self, account: str, key: str | None) -> int:
        """Pay `account`, unless the idempotency `key` was used before. Return the transfer number."""
        if key in self.transfers_by_key:
            return self.transfers_by_key[key]
        self.transfers.append(account)
        if key:
            self.transfers_by_key[key] = len(self.transfers)
        return len(self.transfers)


async def main(run: sim.Run, settings: Settings) -> None:
    """Publish `settings.tickets` tickets in `run`, and check that each order is refunded exactly once."""
    bank = Bank()
    mailed: set[str] = set()
    accounts = {f"order-{n}": f"account-{7000 + 13 * n}" for n in range(1, settings.tickets + 1)}

    async def triage_ticket(ticket: SupportTicket, delivery: sim.Delivery) -> None:
        run.publish("claims", await run.ask("triage", ticket, Claim, respond_as_triage))

    async def approve_claim(claim: Claim, delivery: sim.Delivery) -> None:
        await asyncio.sleep(1)
        if claim.wants_refund and claim.order in accounts:
            run.publish("payouts", Payout(accounts[claim.order], 2500))

    async def pay_refund(payout: Payout, delivery: sim.Delivery) -> None:
        await asyncio.sleep(2)
        # The correlation id names the order. A message id would change if an earlier hop ran twice.
        key = delivery.message.correlation if settings.idempotent else None
        run.publish("receipts", Receipt(bank.transfer_to(payout.account, key)))

    async def mail_receipt(receipt: Receipt, delivery: sim.Delivery) -> None:
        mailed.add(delivery.message.correlation)

    for name, subject, body_type, handler in [
        ("triage", "tickets", SupportTicket, triage_ticket),
        ("approval", "claims", Claim, approve_claim),
        ("payments", "payouts", Payout, pay_refund),
        ("mail", "receipts", Receipt, mail_receipt),
    ]:
        run.bus.declare(subject, body_type)
        run.agent(name, serve_subject, run, subject, body_type, handler, settings.noise)
    for number, order in enumerate(accounts):
        issue = ORDER_ISSUES[int(run.luck(order) * len(ORDER_ISSUES))]
        ticket = SupportTicket(f"T{900 + number}", f"My {order} {issue}. Please refund it.")
        run.publish("tickets", ticket, correlation=order)
    await run.quiet()

    payment_counts = Counter(bank.transfers)
    for order, account in accounts.items():
        payment_count = payment_counts[account]
        suffix = "" if order in mailed else ", and the customer was never told"
        run.verdict(order, payment_count == 1 and not suffix, f"was refunded {payment_count} times{suffix}")
        run.check(
            "refunded_at_most_once",
            payment_count <= 1,
            f"{order} was paid {payment_count} times",
            subjects=[order],
        )
        run.check("refunded_at_least_once", payment_count >= 1, f"{order} was never paid", subjects=[order])
    run.metric(
        "refunded_once",
        sum(payment_count == 1 for payment_count in payment_counts.values()),
        out_of=len(accounts),
    )
    run.metric("extra_payments", payment_counts.total() - len(payment_counts))


async def serve_subject(
    run: sim.Run, subject: str, body_type: type, handler: Callable[..., Awaitable[None]], noise: int
) -> None:
    """Pass each `body_type` on `subject` of `run` to `handler`, after logging `noise` unrelated lines."""
    async for delivery in run.subscribe(subject):
        for line in range(noise):
            run.log(NOISE_LINES[int(run.luck(f"{subject}/{run.now}/{line}") * len(NOISE_LINES))])
        try:
            await handler(delivery.read(body_type), delivery)
        except sim.ModelError:
            delivery.nak("the model gave no usable reply")
        else:
            delivery.ack()


def respond_as_triage(prompt: sim.Prompt) -> Claim:
    """Return the scripted model's claim for the ticket in `prompt`."""
    text = prompt.task(SupportTicket).text
    return Claim(order=text.split()[1], wants_refund="refund" in text)
