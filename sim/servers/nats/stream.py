"""A stream: its store, its consumers and its retention policy."""

import time
from functools import partial

from sim.bus.subjects import SubjectIndex, have_common_subject
from sim.codec import Json
from sim.servers.context import ServerContext
from sim.servers.nats.consumer import Consumer
from sim.servers.nats.receivers import PullConsumer, PushConsumer
from sim.servers.nats.requests import ApiError, ConsumerConfig, StreamConfig
from sim.servers.nats.store import MessageStore, StoredMessage
from sim.servers.nats.subscriptions import SubscriptionTable
from sim.servers.nats.wire import format_time, is_protocol_subject

_IMMUTABLE_OPTIONS = (
    "deliver_policy", "opt_start_seq", "opt_start_time", "ack_policy", "filter_subject", "filter_subjects",
    "deliver_subject", "deliver_group", "idle_heartbeat", "flow_control", "max_waiting",
)  # fmt: skip


class Stream:
    """A stream with `config`, on a server with `context` and the subscriptions in `table`."""

    def __init__(self, config: StreamConfig, context: ServerContext, table: SubscriptionTable) -> None:
        self.name = config.name
        self.store = MessageStore(config, context.loop, self._discard_message)
        self.consumers: dict[str, Consumer] = {}
        self.filters: SubjectIndex[Consumer] = SubjectIndex(reserved_prefixes=())
        self._context = context
        self._table = table
        self._created_ns = time.time_ns()

    def route(self, message: StoredMessage) -> bool:
        """Pass the stored `message` to its consumers. Return False if the stream no longer stores it for any."""
        if message.sequence not in self.store.messages:
            return False
        consumers = [
            each
            for each in self.filters.match(message.packet.subject)
            if each.start_sequence <= message.sequence
        ]
        for consumer in consumers:
            consumer.add_message(message)
        message.is_routed = (
            True  # only now, or a consumer with no acks would release it before the next has it
        )
        self._release_message(message.sequence, is_processed=False)
        return bool(consumers) or message.sequence in self.store.messages

    def put_consumer(self, config: ConsumerConfig) -> Consumer:
        """Create or update the consumer with `config`, and return it. Raise `ApiError` if it is invalid."""
        _validate_consumer(config)
        if consumer := self.consumers.get(config.name):
            for option in _IMMUTABLE_OPTIONS:
                if getattr(config, option) != getattr(consumer.config, option):
                    raise ApiError(10012, f"{option} can not be updated", 500)
            consumer.reconfigure(config)
            return consumer
        self._check_new_consumer(config)
        is_journalled = not all(map(is_protocol_subject, self.store.config.subjects))
        consumer_class = PushConsumer if config.deliver_subject else PullConsumer
        consumer = self.consumers[config.name] = consumer_class(
            self.name, config, self._context, self._table, is_journalled
        )
        consumer.on_processed = partial(self._release_message, is_processed=True)
        consumer.on_inactive = partial(self.delete_consumer, consumer)
        for pattern in dict.fromkeys(config.filters):
            self.filters.add(pattern, consumer)
        sequences = self._select_initial_sequences(config)
        if config.deliver_policy != "all":
            consumer.start_sequence = config.opt_start_seq or next(
                iter(sequences), self.store.last_sequence + 1
            )
        consumer.stream_sequence = consumer.start_sequence - 1
        for sequence in sequences:
            if self.store.messages[sequence].is_routed:
                consumer.add_message(self.store.messages[sequence])
        consumer.restart_inactivity_timer()
        return consumer

    def delete_consumer(self, consumer: Consumer) -> None:
        """Delete `consumer`, and release the messages that were retained for it."""
        del self.consumers[consumer.config.name]
        for pattern in dict.fromkeys(consumer.config.filters):
            self.filters.remove(pattern, consumer)
        sequences = list(consumer.entries)
        consumer.delete()
        for sequence in sequences:
            self._release_message(sequence, is_processed=False)

    def get_info(self) -> Json:
        """Return the stream's information, as the API reports it."""
        state = self.store.get_state() | {"consumer_count": len(self.consumers)}
        return {
            "config": self.store.config.to_json(),
            "created": format_time(self._created_ns),
            "state": state,
        }

    def _check_new_consumer(self, config: ConsumerConfig) -> None:
        if 0 < self.store.config.max_consumers <= len(self.consumers):
            raise ApiError(10026, "maximum consumers limit reached")
        if self.store.config.retention != "workqueue":
            return
        if config.ack_policy != "explicit":
            raise ApiError(10098, "workqueue stream requires explicit ack")
        if self.consumers and config.filters == [">"]:
            raise ApiError(10099, "multiple non-filtered consumers not allowed on workqueue stream")
        existing = [pattern for consumer in self.consumers.values() for pattern in consumer.config.filters]
        if any(have_common_subject(left, right) for left in existing for right in config.filters):
            raise ApiError(10100, "filtered consumer not unique on workqueue stream")
        if config.deliver_policy != "all":
            raise ApiError(10101, "consumer must be deliver all on workqueue stream")

    def _select_initial_sequences(self, config: ConsumerConfig) -> list[int]:
        store = self.store
        match config.deliver_policy:
            case "new":
                return []
            case "last":
                return store.list_sequences(*config.filters)[-1:]
            case "last_per_subject":
                return sorted(
                    store.sequences_by_subject[each][-1] for each in store.iter_subjects(*config.filters)
                )
        start_ns = round(config.opt_start_time.timestamp() * 1e6) * 1000 if config.opt_start_time else 0
        return [
            sequence
            for sequence in store.list_sequences(*config.filters)
            if sequence >= (config.opt_start_seq or 0) and store.messages[sequence].time_ns >= start_ns
        ]

    def _release_message(self, sequence: int, is_processed: bool) -> None:
        """Remove the message `sequence` if the retention policy no longer needs it."""
        retention, message = self.store.config.retention, self.store.messages.get(sequence)
        if retention == "workqueue" and is_processed:
            self.store.remove(sequence, "it was acknowledged")
        elif retention == "interest" and message and message.is_routed:
            consumers = self.filters.match(message.packet.subject)
            if not any(sequence in each.entries for each in consumers):
                self.store.remove(sequence, "no consumer has an interest in it")

    def _discard_message(self, message: StoredMessage, reason: str) -> None:
        for consumer in self.filters.match(message.packet.subject):
            if entry := consumer.entries.get(message.sequence):
                consumer.settle_entry(entry, "dropped", reason)
                # Deferred, so that the rest of a purge is not delivered.
                consumer.context.tracker.schedule_operation(0, consumer.dispatch)


def _validate_consumer(config: ConsumerConfig) -> None:
    is_push, policy = bool(config.deliver_subject), config.deliver_policy
    for is_invalid, error_code, description in (
        (
            config.backoff and 0 < config.max_deliver <= len(config.backoff),
            10116,
            "max deliver is required to be > length of backoff values",
        ),
        (is_push and config.max_waiting, 10080, "consumer in push mode can not set max waiting"),
        (
            not is_push and config.idle_heartbeat,
            10088,
            "consumer idle heartbeat requires a push based consumer",
        ),
        (not is_push and config.flow_control, 10089, "consumer flow control requires a push based consumer"),
        (
            config.flow_control and not config.idle_heartbeat,
            10108,
            "consumer with flow control also needs heartbeats",
        ),
        (
            config.filter_subject and config.filter_subjects,
            10136,
            "consumer cannot have both filter_subject and filter_subjects",
        ),
        (
            (policy == "by_start_sequence") != bool(config.opt_start_seq),
            10094,
            f"opt_start_seq conflicts with deliver_policy {policy}",
        ),
        (
            (policy == "by_start_time") != bool(config.opt_start_time),
            10094,
            f"opt_start_time conflicts with deliver_policy {policy}",
        ),
    ):
        if is_invalid:
            raise ApiError(error_code, description)
