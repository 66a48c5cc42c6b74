"""The subscriptions of all clients, and the choice of receivers for a subject."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sim.bus.subjects import SubjectIndex
from sim.kernel import draw
from sim.servers.connection import ClientConnection
from sim.servers.nats.wire import Packet


@dataclass(eq=False)
class Subscription:
    """The interest of `connection` in `pattern`, under the client's id `sid`. `queue` is empty or a group."""

    connection: ClientConnection
    pattern: str
    queue: str
    sid: str
    accepts_headers: bool
    close_callbacks: list[Callable[[], None]] = field(default_factory=list)
    sent_count: int = 0
    max_count: int | None = None

    @property
    def group_name(self) -> str:
        return self.queue or f"{self.connection.actor.name}:{self.pattern}"

    def send(self, packet: Packet) -> None:
        """Write `packet` to the client, and unsubscribe if it is the last of `max_count`."""
        target = " ".join(filter(None, (packet.subject, self.sid, packet.reply))).encode()
        block, body = packet.header_block, packet.body
        if block and self.accepts_headers:
            sizes = len(block), len(block) + len(body)
            self.connection.send(b"HMSG %b %d %d\r\n%b%b\r\n" % (target, *sizes, block, body))
        else:
            self.connection.send(b"MSG %b %d\r\n%b\r\n" % (target, len(body), body))
        self.sent_count += 1
        if self.sent_count == self.max_count:
            self.close()

    def close(self) -> None:
        """Unsubscribe. A repeated call has no effect."""
        while self.close_callbacks:
            self.close_callbacks.pop(0)()


class SubscriptionTable:
    """Finds subscriptions by subject. `seed` chooses the member of a queue group, as the server does at random."""

    def __init__(self, seed: int) -> None:
        self.subscriptions: dict[Subscription, None] = {}
        self._index: SubjectIndex[Subscription] = SubjectIndex(reserved_prefixes=())
        self._seed = seed
        self._draw_counts: dict[str, int] = {}

    def add(self, subscription: Subscription) -> None:
        """Add `subscription` until it closes. Raise `ValueError` if its pattern is malformed."""

        def remove_subscription() -> None:
            self._index.remove(subscription.pattern, subscription)
            del self.subscriptions[subscription]

        self._index.add(subscription.pattern, subscription)
        self.subscriptions[subscription] = None
        subscription.close_callbacks.append(remove_subscription)

    def match(self, subject: str) -> list[Subscription]:
        """Return the subscriptions of running clients that match `subject`."""
        return [each for each in self._index.match(subject) if each.connection.can_receive]

    def select_receivers(self, subject: str, excluded: ClientConnection | None = None) -> list[Subscription]:
        """Return each plain subscription to `subject` and one of each queue group, none on `excluded`."""
        queues: dict[str, list[Subscription]] = {}
        for subscription in self.match(subject):
            if subscription.connection is not excluded:
                queues.setdefault(subscription.queue, []).append(subscription)
        receivers = queues.pop("", [])
        for queue, members in queues.items():
            count = self._draw_counts[queue] = self._draw_counts.get(queue, 0) + 1
            receivers.append(members[int(draw(self._seed, f"queue/{queue}/{count}") * len(members))])
        return receivers

    def send(self, packet: Packet, excluded: ClientConnection | None = None) -> bool:
        """Send the protocol message `packet`, except to `excluded`. Return True if it had a receiver."""
        receivers = self.select_receivers(packet.subject, excluded) if packet.subject else []
        for subscription in receivers:
            subscription.send(packet)
        return bool(receivers)
