"""A JetStream consumer: a group of the broker, with sequence numbers and acknowledgement subjects."""

import time
from asyncio import Handle
from collections.abc import Callable

from sim.bus.group import Group, Lease, QueueEntry
from sim.bus.settings import BusSettings
from sim.codec import Json, encode
from sim.duration import SECOND_NS, Duration
from sim.journal.events import EndState
from sim.servers.context import ServerContext
from sim.servers.nats.requests import ConsumerConfig, NakOptions, create_unsupported_error, parse_document
from sim.servers.nats.store import StoredMessage
from sim.servers.nats.subscriptions import SubscriptionTable
from sim.servers.nats.wire import Packet, add_headers, format_time
from sim.servers.payload import decode_text

_ADVISORIES = {
    "acked": ("METRIC.CONSUMER.ACK", "metric.v1.consumer_ack"),
    "declined": ("ADVISORY.CONSUMER.MSG_TERMINATED", "advisory.v1.terminated"),
    "exhausted": ("ADVISORY.CONSUMER.MAX_DELIVERIES", "advisory.v1.max_deliver"),
}


def _create_settings(config: ConsumerConfig) -> BusSettings:
    if config.ack_policy == "none":
        return BusSettings(delivery="at_most_once")
    max_pending = config.max_ack_pending or 0
    return BusSettings(
        lease=Duration((config.ack_wait or 0) / SECOND_NS),
        backoff=tuple(Duration(step_ns / SECOND_NS) for step_ns in config.backoff),
        max_deliveries=config.max_deliver if config.max_deliver > 0 else "unlimited",
        max_pending=max_pending if max_pending > 0 else "unlimited",
        on_disconnect="wait",
    )


class Consumer(Group):
    """The consumer with `config` of the stream `stream_name`. A subclass finds the receivers in `table`.

    Its deliveries are events and targets of faults if `is_journalled`.
    """

    on_processed: Callable[[int], None]  # called with the stream sequence of an acknowledged message
    on_inactive: Callable[[], None]

    def __init__(
        self,
        stream_name: str,
        config: ConsumerConfig,
        server: ServerContext,
        table: SubscriptionTable,
        is_journalled: bool,
    ) -> None:
        super().__init__(
            f"{stream_name}/{config.name}",
            server.broker.create_context(_create_settings(config), is_journalled),
        )
        server.broker.add_group(self)
        self.stream_name = stream_name
        self.config = config
        self.server = server
        self.table = table
        self.entries: dict[int, QueueEntry] = {}  # unsettled, by stream sequence
        self.start_sequence = 1
        self.stream_sequence = self.consumer_sequence = 0  # the highest that were delivered
        self.is_deleted = False
        self._is_journalled = is_journalled
        self._created_ns = time.time_ns()
        self._messages: dict[QueueEntry, StoredMessage] = {}
        self._unanswered: dict[int, Lease] = {}  # by consumer sequence
        self._first_deliveries: dict[QueueEntry, int] = {}  # consumer sequences
        self._inactivity_timer: Handle | None = None
        self._is_dispatching = False

    def reconfigure(self, config: ConsumerConfig) -> None:
        """Apply `config` to later deliveries."""
        self.config = config
        self.context.settings = _create_settings(config)
        self.dispatch()

    def add_message(self, message: StoredMessage) -> None:
        """Queue `message` for delivery."""
        entry = self.entries[message.sequence] = self.server.broker.create_entry(message.envelope)
        self._messages[entry] = message
        self.enqueue(entry)

    def dispatch(self) -> None:
        # A delivery with no ack is settled at once, which would recurse once for each queued message.
        if not self._is_dispatching and not self.context.tracker.is_closed:
            self._is_dispatching = True
            try:
                super().dispatch()
            finally:
                self._is_dispatching = False

    def begin_delivery(self, lease: Lease, batch: object) -> Packet | None:
        """Return the message of `lease`, which is part of `batch`, or None if a fault crashed its receiver."""
        message, has_ack = self._messages[lease.entry], self.config.ack_policy != "none"
        self.consumer_sequence += 1
        self.stream_sequence = max(self.stream_sequence, message.sequence)
        numbers = (
            lease.attempt,
            message.sequence,
            self.consumer_sequence,
            message.time_ns,
            len(self._undelivered),
        )
        reply = ".".join(map(str, ("$JS.ACK", self.stream_name, self.config.name, *numbers)))
        if has_ack:
            self._unanswered[self.consumer_sequence] = lease
            self._first_deliveries.setdefault(lease.entry, self.consumer_sequence)
        if self._is_journalled:
            if not self.server.begin_delivery(lease, batch, has_ack):
                return None
        elif not has_ack:
            lease.finish("acked", "", None)
        subject, _, header_block, body = message.packet
        if self.config.headers_only:
            header_block, body = add_headers(header_block, {"Nats-Msg-Size": len(body)}), b""
        return Packet(subject, reply, header_block, body)

    def answer(self, consumer_sequence: int, verb: bytes, argument: bytes) -> bool:
        """Apply the answer `verb` with `argument` to the delivery `consumer_sequence`.

        Return False if a fault crashed the client or dropped the ack. Raise `ApiError` for an invalid answer.
        """
        if verb not in (b"", b"+ACK", b"+OK", b"+NXT", b"+WPI", b"-NAK", b"+TERM"):
            raise create_unsupported_error(f"the acknowledgement {decode_text(verb)}")
        self.restart_inactivity_timer()
        if not (lease := self._unanswered.get(consumer_sequence)):
            return True
        cause = lease.event_index
        if verb == b"+WPI":
            lease.extend(cause)
            return True
        if self.server.try_crash(lease):
            return False
        if verb == b"-NAK":
            if not lease.entry.is_settled or lease.entry.attempt_count > lease.attempt:
                lease.nak("", parse_document(argument, NakOptions).delay, cause)
            return True
        if verb == b"+TERM":
            lease.finish("declined", decode_text(argument), cause)
        else:
            if self.config.ack_policy == "all" and not lease.entry.is_settled:
                self._acknowledge_earlier(self._messages[lease.entry].sequence, lease)
            lease.finish("acked", "", cause)
        if lease.entry.is_settled:
            del self._unanswered[consumer_sequence]
        return lease.entry.is_settled

    def _acknowledge_earlier(self, sequence: int, lease: Lease) -> None:
        for entry in [each for each in self._pending if self._messages[each].sequence < sequence]:
            self.settle_entry(entry, "acked", "a later message was acknowledged", lease.member.actor.name)

    def settle_entry(self, entry: QueueEntry, state: EndState, note: str = "", actor: str = "bus") -> None:
        super().settle_entry(entry, state, note, actor)
        sequence = self._messages.pop(entry).sequence
        del self.entries[sequence]
        self._first_deliveries.pop(entry, None)
        if state == "dropped" and entry.attempt_count and self.config.ack_policy == "none":
            self.consumer_sequence += 1  # an ordered consumer detects the gap
        if state in _ADVISORIES and (state != "acked" or self.config.sample_freq):
            subject, kind = _ADVISORIES[state]
            body = {"type": f"io.nats.jetstream.{kind}", "timestamp": format_time(time.time_ns())}
            advisory: Json = body | {"stream": self.stream_name, "consumer": self.config.name}
            advisory |= {"stream_seq": sequence, "deliveries": entry.attempt_count}
            self.table.send(
                Packet(f"$JS.EVENT.{subject}.{self.stream_name}.{self.config.name}", body=encode(advisory))
            )
        if state in ("acked", "declined"):
            self.on_processed(sequence)

    def has_receiver(self) -> bool:
        """Return True if a client is waiting for a delivery."""
        return any(member.requests for member in self.members)

    def restart_inactivity_timer(self) -> None:
        """Delete the consumer after its `inactive_threshold`, unless it has a receiver then."""
        if self._inactivity_timer:
            self._inactivity_timer.cancel()
        if threshold_ns := self.config.inactive_threshold:
            self._inactivity_timer = self.context.tracker.start_timer(threshold_ns, self._delete_if_inactive)

    def _delete_if_inactive(self) -> None:
        if not self.is_deleted and not self.has_receiver():
            self.on_inactive()

    def delete(self) -> None:
        """Settle the remaining messages, and stop delivering."""
        self.is_deleted = True
        for member in list(self.members):
            member.leave()
        for entry in list(self.entries.values()):
            self.settle_entry(entry, "dropped", "its consumer was deleted")

    def get_info(self) -> Json:
        """Return the consumer's information, as the API reports it."""
        delivered = {"consumer_seq": self.consumer_sequence, "stream_seq": self.stream_sequence}
        ack_floor = delivered if self.consumer_sequence else dict.fromkeys(delivered, 0)
        if first := next(iter(self._first_deliveries.items()), None):
            ack_floor = {
                "consumer_seq": first[1] - 1,
                "stream_seq": (first[1] > 1 and self._messages[first[0]].sequence - 1) or 0,
            }
        return {
            "stream_name": self.stream_name,
            "name": self.config.name,
            "created": format_time(self._created_ns),
            "config": self.config.to_json(),
            "delivered": delivered,
            "ack_floor": ack_floor,
            "num_ack_pending": len(self._pending),
            "num_redelivered": sum(entry.attempt_count > 1 for entry in self._pending),
            "num_waiting": 0,
            "num_pending": len(self._undelivered),
        }
