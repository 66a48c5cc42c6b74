"""A group for a front end that chooses the receiver and the time of each delivery."""

from asyncio import Handle

from sim.bus.context import BusContext
from sim.bus.group import Group, Lease, Member, QueueEntry
from sim.journal.context import Actor

_PROCESSING_TIMEOUT_NS = 30_000_000_000  # the bus's default lease


class DirectedGroup(Group):
    """Journals deliveries and injects their faults. A lease lasts until its answer, or the next delivery."""

    has_lease_timers = False

    def __init__(self, name: str, context: BusContext) -> None:
        super().__init__(name, context)
        self._members_by_actor: dict[Actor, _DirectedMember] = {}

    def deliver(self, entry: QueueEntry, actor: Actor) -> Lease | None:
        """Deliver `entry` to `actor`. Return the lease, or None if the entry was dropped or is exhausted."""
        if entry.attempt_count and entry not in self._returned:
            has_crashed = entry.lease and not entry.lease.member.actor.alive
            self.return_entry(entry, "disconnected" if has_crashed else "lease_expired")
        self._undelivered.pop(entry, None)
        self._returned.pop(entry, None)
        if actor not in self._members_by_actor:
            self._members_by_actor[actor] = _DirectedMember(self, actor)
        member = self._members_by_actor[actor]
        return member.inbox.pop() if not entry.is_settled and self._try_deliver(entry, member) else None

    def assume_processing(self, lease: Lease) -> None:
        """Keep `lease`, which has no ack, open until it is confirmed or times out, so that a crash loses it."""
        member = self._members_by_actor[lease.member.actor]
        timer = self.context.tracker.start_timer(_PROCESSING_TIMEOUT_NS, member.confirm_lease, lease)
        member.unconfirmed[lease] = timer

    def confirm_processed(self, actor: Actor, lease: Lease | None = None) -> None:
        """Settle the deliveries with no ack to `actor` as processed: `lease`, or by default all of them."""
        if member := self._members_by_actor.get(actor):
            for each in [lease] if lease else list(member.unconfirmed):
                member.confirm_lease(each)

    def close(self) -> None:
        for actor in self._members_by_actor:
            self.confirm_processed(actor)
        super().close()


class _DirectedMember(Member):
    def __init__(self, group: Group, actor: Actor) -> None:
        super().__init__(group, actor)
        self.unconfirmed: dict[Lease, Handle] = {}  # deliveries with no ack, and their timeouts

    def confirm_lease(self, lease: Lease) -> None:
        if timer := self.unconfirmed.pop(lease, None):
            timer.cancel()
            if lease.entry.lease is lease:
                lease.finish("acked", "no ack is expected", lease.event_index)

    def _handle_crash(self) -> None:
        for lease in list(self.unconfirmed):
            if self.actor.crash_event is not None and lease.entry.lease is lease:  # not a normal exit
                lease.entry.cause = self.actor.crash_event
                self.group.settle_entry(lease.entry, "lost", "its consumer died with no sign of finishing it")
            self.confirm_lease(lease)
        super()._handle_crash()

    def has_reader(self) -> bool:
        return False

    def wake_reader(self) -> None:
        raise AssertionError("a member of a directed group has no requests")
