"""Collects requests from the tier below until every sender has reported or the deadline passes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import msgspec

import sim
from sim.topologies._common.context import CompanyContext
from sim.topologies._common.messages import DUPLICATE_NOTE, Report, Request


class Inbox:
    """Durable: acknowledged messages survive a crash, and a restarted agent waits only for the rest."""

    def __init__(
        self,
        context: CompanyContext,
        address: str,
        senders: Sequence[str],
        tiers_below: int = 1,
        on_request: Callable[[Request], None] = lambda request: None,
    ) -> None:
        self._context = context
        self._run = context.run
        self._subjects = (f"requests.{address}", f"reports.{address}")
        self._deadline_s = context.settings.patience.seconds * tiers_below
        self._on_request = on_request
        self._pending_senders = dict.fromkeys(senders)
        self._pending_requests: dict[str, list[str]] = {}  # listed in a report, and not yet received
        self._requests: dict[str, Request] = {}
        self._seen_ids: set[str] = set()
        self._is_open = True
        self._is_handled = False
        self._decline_task: asyncio.Task[None] | None = None

    async def serve(self, handle_requests: Callable[[list[Request]], Awaitable[None]]) -> None:
        """Collect requests, pass them to `handle_requests` once, and decline any that arrive later."""
        subscription = self._run.subscribe(*self._subjects)
        if self._is_open:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._deadline_s - self._run.now):
                    while self._pending_senders or self._pending_requests:
                        self._receive_delivery(await subscription.next())
            self._close()
        if not self._is_handled:
            # Sorted, so that transit times do not affect the prompt.
            await handle_requests([self._requests[id_] for id_ in sorted(self._requests)])
            self._is_handled = True
        self._decline_task = asyncio.create_task(self._decline_late_deliveries(subscription))

    def _receive_delivery(self, delivery: sim.Delivery) -> None:
        message = delivery.message
        try:
            body = message.read(Request) if message.subject == self._subjects[0] else message.read(Report)
        except msgspec.ValidationError:
            delivery.decline("it cannot be read")  # the sender's report will reveal a missing request
            return
        if message.id in self._seen_ids:
            delivery.ack(DUPLICATE_NOTE)
            return
        self._seen_ids.add(message.id)
        if isinstance(body, Request):
            self._pending_requests.pop(message.id, None)
            self._requests[message.id] = body
            self._on_request(body)
        elif message.sender in self._pending_senders:
            del self._pending_senders[message.sender]
            self._pending_requests |= {id_: body.sent[id_] for id_ in body.sent if id_ not in self._requests}
        delivery.ack()

    def _close(self) -> None:
        run, suffix = self._run, f"within {self._deadline_s:g}s"
        self._is_open = False
        for sender in self._pending_senders:
            subjects = [sender, *self._context.risk_ids_by_agent[sender]]
            run.problem("no_report", f"no report came from {sender} {suffix}", subjects=subjects)
        for id_, subjects in self._pending_requests.items():
            run.problem("request_missing", f"no readable copy of {id_} came {suffix}", subjects=subjects)
        run.about(*self._context.list_subjects(list(self._requests.values())))
        run.note("heard", requests=self._requests)

    async def _decline_late_deliveries(self, subscription: sim.Subscription) -> None:
        async for delivery in subscription:
            delivery.decline("it came too late")
