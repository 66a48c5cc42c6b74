"""The state that a run's servers share: the broker, and the deliveries that each client is processing."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from sim.bus import Broker
from sim.bus.directed_group import DirectedGroup
from sim.bus.group import Lease, QueueEntry
from sim.bus.message import Envelope, Route, decode_json
from sim.bus.settings import BusSettings
from sim.faults.injector import Injector
from sim.faults.kinds import Crash
from sim.journal import Journal
from sim.journal.context import Actor
from sim.kernel import VirtualLoop
from sim.servers.payload import Payload

_WITH_ACKS = BusSettings(max_deliveries="unlimited", on_disconnect="wait")
_WITHOUT_ACKS = BusSettings(delivery="at_most_once")
_MAX_CANDIDATE_COUNT = 32  # bounds the cost of finding a cause under a large prefetch


@dataclass(eq=False)
class ServerContext:
    """The `broker`, `journal`, `injector`, `loop` and `seed` of a run. All of its servers share one."""

    broker: Broker
    journal: Journal
    injector: Injector
    loop: VirtualLoop
    seed: int
    _batches: dict[Actor, tuple[object, deque[Lease]]] = field(default_factory=dict, init=False)
    _open_leases: dict[Actor, OrderedDict[Lease, frozenset[bytes] | None]] = field(
        default_factory=dict, init=False
    )  # oldest first, with the values in each body once they are needed
    _crashes: dict[Lease | Actor, Callable[[], None]] = field(default_factory=dict, init=False)
    _call_crashes: dict[Lease, Callable[[], None]] = field(default_factory=dict, init=False)

    def create_group(self, name: str, has_acks: bool = False) -> DirectedGroup:
        """Return a new group `name`, whose deliveries stay open until they are answered if `has_acks`."""
        group = DirectedGroup(name, self.broker.create_context(_WITH_ACKS if has_acks else _WITHOUT_ACKS))
        self.broker.add_group(group)
        return group

    def enqueue(self, group: DirectedGroup, envelope: Envelope) -> QueueEntry:
        """Queue `envelope` in `group`, and return its entry."""
        entry = self.broker.create_entry(envelope)
        group.enqueue(entry)
        return entry

    def get_current_lease(
        self, actor: Actor, content: bytes = b"", correlation: str | None = None
    ) -> Lease | None:
        """Return the delivery for which `actor` sends `content` with `correlation`, or None if it has had none.

        Concurrent handlers share a connection, so this is inferred. The unanswered delivery with `correlation`
        wins, then the one with the most body values in `content`, then the first unanswered of the latest batch.
        """
        if actor not in self._batches:
            return None
        leases = self._batches[actor][1]
        while len(leases) > 1 and leases[0].entry.lease is not leases[0]:
            leases.popleft()
        open_leases = self._open_leases[actor]
        candidates = dict.fromkeys([leases[0]])
        for lease in list(islice(open_leases, _MAX_CANDIDATE_COUNT)):
            if lease.entry.lease is lease:
                candidates[lease] = None
            else:
                del open_leases[lease]
        if len(candidates) == 1:
            return leases[0]

        def rank_lease(lease: Lease) -> tuple[bool, int]:
            envelope = lease.entry.envelope
            values = open_leases.get(lease) or frozenset(_iter_values(decode_json(envelope.data)))
            if lease in open_leases:
                open_leases[lease] = values
            return envelope.subjects[0] == correlation, sum(value in content for value in values)

        best = max(candidates, key=rank_lease)
        # Copies of one message look alike, and are processed in order.
        copies = (each for each in candidates if each.message.id == best.message.id)
        return min(copies, key=lambda lease: lease.event_index or 0)

    def publish(
        self, route: Route, actor: Actor, subject: str, payload: Payload, id: str | None = None
    ) -> None:
        """Publish `payload` on `subject` along `route`, with `actor` as its sender and `id` as its id."""
        lease = self.get_current_lease(actor, payload.data, payload.correlation)
        is_answered = lease and lease.entry.lease is not lease
        if lease and is_answered and payload.correlation not in (None, lease.message.correlation):
            lease = None  # the client has started another job by itself
        correlation = payload.correlation or (lease.message.correlation if lease else None)
        cause = lease.event_index if lease else None
        self.broker.submit(
            route, actor.name, subject, payload.data, id=id, correlation=correlation, cause=cause
        )
        if lease and correlation == lease.message.correlation:
            self.confirm_processed(lease)

    def confirm_processed(self, lease: Lease | None) -> None:
        """Settle `lease` if it has no ack, since its receiver has sent a result."""
        if lease and isinstance(lease.group, DirectedGroup):
            lease.group.confirm_processed(lease.member.actor, lease)

    def deliver(
        self, group: DirectedGroup, entry: QueueEntry, actor: Actor, batch: object, has_ack: bool
    ) -> bool:
        """Deliver `entry` of `group` to `actor`. `batch`, `has_ack` and the result are as for `begin_delivery`."""
        lease = group.deliver(entry, actor)
        return lease is not None and self.begin_delivery(lease, batch, has_ack)

    def begin_delivery(self, lease: Lease, batch: object, has_ack: bool) -> bool:
        """Return True if the message of `lease` is to be sent, and False if its receiver has crashed.

        Deliveries with the same `batch` are processed in order. `has_ack` is False if no answer will follow.
        """
        actor = lease.member.actor
        if not actor.alive:  # its connection is not yet reset
            if not has_ack:
                lease.group.settle_entry(lease.entry, "lost", "its consumer died")
            return False
        if actor not in self._batches or self._batches[actor][0] is not batch:
            self._batches[actor] = (batch, deque())
        self._batches[actor][1].append(lease)
        open_leases = self._open_leases.setdefault(actor, OrderedDict())
        while open_leases and (oldest := next(iter(open_leases))).entry.lease is not oldest:
            del open_leases[oldest]
        open_leases[lease] = None
        if state := lease.take_crash():
            assert isinstance(state.fault, Crash)
            envelope = lease.entry.envelope
            crash = partial(
                self.injector.crash_actor,
                state,
                actor,
                envelope.subjects,
                message=envelope.number,
                cause=lease.event_index,
            )
            if state.fault.when == "before_work":
                crash()
                return False
            if state.fault.when == "during_call":
                actor.pending_call_crash = self._call_crashes[lease] = crash
            else:
                self._crashes[lease if has_ack else actor] = crash
        if not has_ack and isinstance(lease.group, DirectedGroup):
            lease.group.assume_processing(lease)
        elif not has_ack:  # JetStream reports it as acknowledged from now on
            lease.finish("acked", "no ack is expected", lease.event_index)
        return True

    def try_crash(self, answered: Lease | Actor) -> bool:
        """Return True if an `after_work` fault crashes the client before its answer takes effect.

        `answered` is the lease of an ack. A delivery with no ack is answered by its actor's next message.
        """
        if crash := self._crashes.pop(answered, None):
            crash()
        elif isinstance(answered, Lease) and answered in self._call_crashes:
            actor = answered.member.actor
            if actor.pending_call_crash is self._call_crashes.pop(answered):
                actor.pending_call_crash = None
        return crash is not None


def _iter_values(body: object) -> Iterator[bytes]:
    """Yield the text of each string and number in `body`."""
    if isinstance(body, dict | list):
        for item in body.values() if isinstance(body, dict) else body:
            yield from _iter_values(item)
    elif type(body) in (str, int, float):
        yield str(body).encode(errors="replace")
