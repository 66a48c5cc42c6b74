"""Consumer groups: durable queues, their competing members, and leases. Nothing here awaits."""

from abc import ABC, abstractmethod
from asyncio import Handle
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from sim.bus.context import BusContext
from sim.bus.message import Envelope, EventChain, Message
from sim.errors import RunFailed
from sim.faults.injector import FaultState
from sim.journal.context import Actor
from sim.journal.events import Delivered, EndState, Extended, Problem, Returned, Settled

ReturnReason = Literal["nak", "lease_expired", "disconnected"]

_MAX_ATTEMPT_COUNT = 50_000  # over two weeks of 30 s leases


class QueueEntry(Struct, eq=False):
    """The state of one message in one group, from its arrival until it is settled."""

    envelope: Envelope
    cause: int | None
    event_chain: EventChain
    attempt_count: int = 0
    is_settled: bool = False
    lease: Lease | None = None
    timer: Handle | None = None  # the delay of a nak, or the lease of a dropped delivery
    crash_counts: dict[FaultState, int] | None = None  # remaining crashes, by fault
    lost_answer: tuple[EndState, str] | None = None  # the state and note that only the receiver has


class Lease(Struct, eq=False):
    """One delivery of `entry` to `member`. Each `cause` is the index of the event that led to the call."""

    entry: QueueEntry
    member: Member
    group: Group
    message: Message
    attempt: int
    event_index: int | None  # of its `Delivered`
    timer: Handle | None = None

    def start_timer(self) -> None:
        """Schedule the expiry of this lease."""
        group, entry = self.group, self.entry
        self.timer = group.context.tracker.start_timer(
            group.get_lease_ns(entry), group.return_entry, entry, "lease_expired"
        )

    def finish(self, state: Literal["acked", "declined"], note: str, cause: int | None) -> None:
        """Settle the message as `state` with `note` and `cause`, unless the answer is late or dropped."""
        group, entry = self.group, self.entry
        if self._accept_answer("ack" if state == "acked" else "decline", cause):
            group.settle_entry(entry, state, note, self.member.actor.name)
            group.dispatch()
        elif group.context.settings.dedup_at_receiver:
            entry.lost_answer = (state, note)

    def nak(self, note: str, delay_ns: int, cause: int | None) -> None:
        """Requeue the message after `delay_ns`, with `note` and `cause`, unless the answer is late."""
        if self._accept_answer("nak", cause):
            self.group.return_entry(self.entry, "nak", note, self.member.actor.name, delay_ns)

    def extend(self, cause: int | None) -> None:
        """Restart the timer of the message's current lease, if it has one, and journal that with `cause`."""
        current = self.entry.lease
        if current and (current is self or self.group.context.settings.late_answers == "count"):
            self._record_event(Extended(self.message.number, self.group.name), cause)
            if current.timer:
                current.timer.cancel()
                current.start_timer()

    def take_crash(self) -> FaultState | None:
        """Return the crash fault to inject into this delivery, if any, and decrement its count."""
        entry, actor = self.entry, self.member.actor
        if actor.restart is None:
            return None
        if entry.crash_counts is None:
            entry.crash_counts = self.group.context.faults.match_crashes(entry.envelope, actor)
        for state, count in entry.crash_counts.items():
            if count:
                entry.crash_counts[state] -= 1
                return state
        return None

    def _accept_answer(self, answer: str, cause: int | None) -> bool:
        entry, context = self.entry, self.group.context
        if entry.is_settled or (entry.lease is not self and context.settings.late_answers != "count"):
            detail = f"the {answer} of message {self.message.number} came too late"
            self._record_event(Problem("late_answer", detail), cause)
            return False
        entry.cause = cause
        may_drop = entry.envelope.faults and answer == "ack" and context.is_at_least_once
        return not (may_drop and self.group.try_drop(entry, "ack"))

    def _record_event(self, event: Extended | Problem, cause: int | None) -> None:
        self.group.context.journal.add_as(event, self.member.actor.name, cause, self.entry.envelope.subjects)


class Member(ABC):
    """The connection of `actor` to `group`. A front end implements the abstract methods, and reads `inbox`."""

    def __init__(self, group: Group, actor: Actor) -> None:
        self.group = group
        self.actor = actor
        self.tracker = group.context.tracker
        self.requests: deque[Any] = deque()  # one item, defined by the front end, for each waiting reader
        self.inbox: deque[Lease] = deque()  # prefetched, and not yet read
        self.leases: dict[Lease, None] = {}  # neither answered nor expired
        self.current_lease: Lease | None = None  # the last one read, until it is answered
        if actor.alive:
            group.members[self] = None
            self.tracker.restarting_groups.get(actor.name, {}).pop(group, None)
            actor.crash_callbacks.append(self._handle_crash)

    @abstractmethod
    def has_reader(self) -> bool:
        """Return True if `inbox` may still be read."""

    @abstractmethod
    def wake_reader(self) -> None:
        """Complete the oldest request. The group calls this after it has filled `inbox`."""

    def get_capacity(self) -> int:
        """Return the number of deliveries that `prefetch` allows now."""
        context = self.group.context
        return context.settings.prefetch - (len(self.leases) if context.is_at_least_once else 0)

    def update_demand(self) -> None:
        """Join the group's waiting members if there is a request that a delivery may fill."""
        if self.requests and not self.inbox and self.get_capacity() and self.actor.alive:
            self.group.waiting_members[self] = None

    def clear_current(self, lease: Lease) -> None:
        """Mark `lease` as no longer being processed."""
        if self.current_lease is lease:
            self.current_lease = None
            self.tracker.notify_waiters()

    def ensure_timer(self, lease: Lease) -> None:
        """Start the timer of `lease` if it is open. At most once, it has none until its reader moves on."""
        if lease in self.leases and not lease.timer:
            lease.start_timer()

    def check_readers(self) -> None:
        """Let every open lease expire if no reader remains."""
        if not self.has_reader():
            for lease in self.leases:
                self.ensure_timer(lease)
            self.tracker.notify_waiters()

    def has_work(self) -> bool:
        """Return True if a delivery is being processed or is unread."""
        return bool(self.current_lease or self.inbox)

    def leave(self) -> None:
        """Stop receiving deliveries. Open leases continue."""
        self.group.members.pop(self, None)
        self.group.waiting_members.pop(self, None)

    def _handle_crash(self) -> None:
        group, actor = self.group, self.actor
        self.leave()
        if actor.will_restart:
            self.tracker.restarting_groups.setdefault(actor.name, {})[group] = None
        for lease in list(self.leases):
            if actor.crash_event is not None:
                lease.entry.cause = actor.crash_event
            if group.context.settings.on_disconnect == "requeue" or not group.context.is_at_least_once:
                group.return_entry(lease.entry, "disconnected")
        self.tracker.notify_waiters()


class Group:
    """A durable queue whose members compete for its messages."""

    has_lease_timers = True

    def __init__(self, name: str, context: BusContext) -> None:
        self.name = name
        self.context = context
        self.patterns: dict[str, bool] = {}  # True if assigned, False if subscribed
        self.members: dict[Member, None] = {}
        self.waiting_members: OrderedDict[Member, None] = OrderedDict()  # oldest request first
        self._pending: dict[QueueEntry, None] = {}  # delivered at least once, and not settled
        self._undelivered: OrderedDict[QueueEntry, None] = OrderedDict()
        self._returned: OrderedDict[QueueEntry, None] = OrderedDict()
        self._dedup_keys: set[tuple[str, int | None]] = set()

    def enqueue(self, entry: QueueEntry) -> None:
        """Queue `entry` for delivery, or settle it as a duplicate."""
        if self.context.settings.dedup_at_receiver:
            if entry.envelope.dedup_key in self._dedup_keys:
                self.settle_entry(entry, "duplicate", "the receiver has had this id")
                return
            self._dedup_keys.add(entry.envelope.dedup_key)
        self._undelivered[entry] = None
        self.context.tracker.active_groups[self] = None
        self.dispatch()

    def dispatch(self) -> None:
        """Fill the requests of waiting members, with redeliveries first."""
        while self.waiting_members and (self._undelivered or self._returned) and self._can_deliver():
            member = next(iter(self.waiting_members))
            capacity = member.get_capacity()
            while capacity and self._can_deliver():
                entry, _ = (self._returned or self._undelivered).popitem(last=False)
                capacity -= self._try_deliver(entry, member)
            if member.inbox or not capacity:
                del self.waiting_members[member]
                member.wake_reader()

    def _can_deliver(self) -> bool:
        if self._returned or not self._undelivered:
            return bool(self._returned)
        limit = self.context.settings.max_pending
        return limit == "unlimited" or len(self._pending) < limit

    def _try_deliver(self, entry: QueueEntry, member: Member) -> bool:
        if entry.lost_answer:
            self.settle_entry(entry, *entry.lost_answer)
            return False
        context, envelope = self.context, entry.envelope
        self._pending[entry] = None
        entry.attempt_count += 1
        if envelope.faults and self.try_drop(entry, "delivery"):
            if not context.is_at_least_once:
                self.settle_entry(entry, "dropped")
            elif self.has_lease_timers:
                self._defer_entry(entry, self.get_lease_ns(entry), self.return_entry, "lease_expired")
            return False
        self._record_event(
            entry, Delivered(envelope.number, self.name, entry.attempt_count), member.actor.name
        )
        message = Message(envelope, entry.event_chain)
        lease = entry.lease = Lease(entry, member, self, message, entry.attempt_count, entry.cause)
        member.leases[lease] = None
        member.inbox.append(lease)
        context.tracker.pending_count += 1
        if context.is_at_least_once and self.has_lease_timers:
            lease.start_timer()
        return True

    def try_drop(self, entry: QueueEntry, packet: str) -> bool:
        """Return True if a fault drops the `packet` ("delivery" or "ack") of `entry`."""
        event_index = self.context.faults.inject_drop(entry.envelope, packet, self.name, entry.cause)
        if event_index is not None:
            entry.cause = event_index
        return event_index is not None

    def get_lease_ns(self, entry: QueueEntry) -> int:
        """Return the length of the lease for the current attempt of `entry`."""
        settings = self.context.settings
        backoff = settings.backoff
        return (backoff[min(entry.attempt_count, len(backoff)) - 1] if backoff else settings.lease).ns

    def return_entry(
        self, entry: QueueEntry, reason: ReturnReason, note: str = "", actor: str = "bus", delay_ns: int = 0
    ) -> None:
        """Requeue `entry` after `delay_ns`, or settle it if exhausted. Journal `reason`, `note` and `actor`."""
        self._detach_entry(entry)
        if not self.context.is_at_least_once and reason != "nak":
            note = "its consumer " + ("died" if reason == "disconnected" else "moved on")
            self.settle_entry(entry, "lost", note)
        else:
            self._record_event(entry, Returned(entry.envelope.number, self.name, reason, note), actor)
            if delay_ns and self.context.is_at_least_once:
                self._defer_entry(entry, delay_ns, self._requeue_entry, note)
            else:
                self._requeue_entry(entry, note)
        self.dispatch()

    def _requeue_entry(self, entry: QueueEntry, note: str) -> None:
        self._detach_entry(entry)
        max_deliveries = self.context.settings.max_deliveries
        if not self.context.is_at_least_once or entry.attempt_count == max_deliveries:
            self.settle_entry(entry, *(entry.lost_answer or ("exhausted", note)))
        elif entry.attempt_count == _MAX_ATTEMPT_COUNT and max_deliveries == "unlimited":
            self.context.tracker.loop.abort(
                RunFailed(
                    f"the message {entry.envelope.id!r} was delivered to {self.name} {entry.attempt_count:,} times. "
                    "Decline it, give its nak a delay, or set bus.max_deliveries."
                )
            )
        else:
            self._returned[entry] = None
        self.dispatch()

    def _defer_entry(
        self, entry: QueueEntry, delay_ns: int, callback: Callable[[QueueEntry, Any], None], argument: str
    ) -> None:
        self.context.tracker.pending_count += 1
        entry.timer = self.context.tracker.start_timer(delay_ns, callback, entry, argument)

    def _detach_entry(self, entry: QueueEntry) -> None:
        """End the lease or the delay of `entry`, or remove it from the redelivery queue."""
        if lease := entry.lease:
            if lease.timer:
                lease.timer.cancel()
            entry.lease = lease.timer = None
            del lease.member.leases[lease]
            if lease.member.requests:
                lease.member.update_demand()
            self.context.tracker.end_operation()
        elif entry.timer:
            entry.timer.cancel()
            entry.timer = None
            self.context.tracker.end_operation()
        else:
            self._returned.pop(entry, None)

    def settle_entry(self, entry: QueueEntry, state: EndState, note: str = "", actor: str = "bus") -> None:
        """Give `entry` its final `state`, journalled with `note` under the name `actor`."""
        context, envelope = self.context, entry.envelope
        self._detach_entry(entry)
        entry.is_settled = True
        self._pending.pop(entry, None)
        self._undelivered.pop(entry, None)
        if state in ("exhausted", "lost", "dropped"):  # never processed, so a retry is not a duplicate
            self._dedup_keys.discard(envelope.dedup_key)
        event = Settled(envelope.number, state, self.name, note, context.should_park(envelope, state))
        self._record_event(entry, event, actor)
        if event.parked:
            context.park(envelope, event, entry.cause)
        context.tracker.notify_waiters()  # it may have left the queue without a lease

    def _record_event(self, entry: QueueEntry, event: Delivered | Returned | Settled, actor: str) -> None:
        entry.cause = self.context.journal.add_as(event, actor, entry.cause, entry.envelope.subjects)
        entry.event_chain = entry.envelope.event_chain = (event, entry.event_chain)

    def has_backlog(self) -> bool:
        """Return True if a message is queued for delivery or redelivery."""
        return bool(self._undelivered or self._returned)

    def has_work(self) -> bool:
        """Return True if a message is unsettled, or a member is processing one."""
        return bool(self._undelivered or self._pending) or any(member.has_work() for member in self.members)

    def is_busy(self) -> bool:
        """Return True if there is work and a reader that can do it."""
        has_backlog = self.has_backlog()
        return any(member.has_reader() and (has_backlog or member.has_work()) for member in self.members)

    def close(self) -> None:
        """Settle every remaining message."""
        for entry in (*self._pending, *self._undelivered):
            if entry.lease and entry.lease.timer and not self.context.is_at_least_once:
                self.settle_entry(entry, "lost", "its consumer moved on")
            else:
                self.settle_entry(entry, "pending")
