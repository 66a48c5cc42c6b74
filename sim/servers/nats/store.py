"""The messages of a stream, with its limits and its checks on publish."""

import time
from asyncio import Handle
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass

from sortedcontainers import SortedDict, SortedList

from sim.bus.deduplication import DeduplicationWindow
from sim.bus.message import Envelope
from sim.bus.subjects import has_wildcard, have_common_subject
from sim.codec import Json
from sim.kernel import VirtualLoop
from sim.servers.nats.requests import (
    ApiError,
    MessageRequest,
    PurgeRequest,
    StreamConfig,
    create_unsupported_error,
)
from sim.servers.nats.wire import Packet

_UNSUPPORTED_HEADERS = (
    "Nats-TTL",
    "Nats-Batch-",
    "Nats-Schedule",
    "Nats-Incr",
    "Nats-Expected-Last-Subject-Sequence-",
)


@dataclass(eq=False, slots=True)
class StoredMessage:
    sequence: int
    packet: Packet
    time_ns: int  # Unix time
    size: int
    envelope: Envelope
    is_routed: bool = False  # False while a fault withholds it from consumers


class MessageStore:
    """Stores messages under `config`, expires them on `loop`, and calls `on_remove` with each and a reason."""

    def __init__(
        self, config: StreamConfig, loop: VirtualLoop, on_remove: Callable[[StoredMessage, str], None]
    ) -> None:
        self.config = config
        self.messages: SortedDict[int, StoredMessage] = SortedDict()
        self.sequences_by_subject: dict[str, SortedList[int]] = {}
        self.last_sequence = max(config.first_seq - 1, 0)
        self.byte_count = 0
        self._loop = loop
        self._on_remove = on_remove
        self._dedup_window = DeduplicationWindow(loop)
        self._last_id = ""
        self._expiry_timer: Handle | None = None

    def find_original(self, headers: dict[str, str]) -> int | None:
        """Return the sequence of the message of which one with `headers` is a duplicate, or None."""
        return self._dedup_window.find_original(headers.get("Nats-Msg-Id"), self.config.duplicate_window)

    def check_message(self, packet: Packet, headers: dict[str, str]) -> None:
        """Raise `ApiError` if the stream rejects `packet`, which has `headers`."""
        config, sequences = self.config, self.sequences_by_subject.get(packet.subject) or SortedList()
        if unsupported := [name for name in headers if name.startswith(_UNSUPPORTED_HEADERS)]:
            raise create_unsupported_error(f"the header {unsupported[0]}")
        for suffix, actual, error_code, description in (
            ("Stream", config.name, 10060, "expected stream does not match"),
            ("Last-Sequence", self.last_sequence, 10071, "wrong last sequence: {}"),
            ("Last-Subject-Sequence", sequences[-1] if sequences else 0, 10071, "wrong last sequence: {}"),
            ("Last-Msg-Id", self._last_id, 10070, "wrong last msg ID: {}"),
        ):
            if headers.get(f"Nats-Expected-{suffix}", str(actual)) != str(actual):
                raise ApiError(error_code, description.format(actual))
        if "Nats-Rollup" in headers and (not config.allow_rollup_hdrs or config.deny_purge):
            raise ApiError(10111, "rollup not permitted", 500)
        if 0 < config.max_msg_size < len(packet.header_block) + len(packet.body):
            raise ApiError(10054, "message size exceeds maximum allowed")
        if config.discard == "new":
            is_replacement = 0 < config.max_msgs_per_subject <= len(sequences)
            if is_replacement and config.discard_new_per_subject:
                raise ApiError(10077, "maximum messages per subject exceeded", 503)
            if not is_replacement and 0 < config.max_msgs <= len(self.messages):
                raise ApiError(10077, "maximum messages exceeded", 503)
            freed = self.messages[sequences[0]].size if is_replacement else 0
            if 0 < config.max_bytes < self.byte_count + self._get_size(packet) - freed:
                raise ApiError(10077, "maximum bytes exceeded", 503)

    def append(self, packet: Packet, headers: dict[str, str], envelope: Envelope) -> StoredMessage:
        """Store and return `packet`, which has `headers` and is the broker's `envelope`. Apply the limits."""
        sequence = self.last_sequence = self.last_sequence + 1
        message = StoredMessage(sequence, packet, time.time_ns(), self._get_size(packet), envelope)
        self.messages[sequence] = message
        self.sequences_by_subject.setdefault(packet.subject, SortedList()).add(sequence)
        self.byte_count += message.size
        self._last_id = headers.get("Nats-Msg-Id", "")
        if self._last_id and not self.find_original(headers):
            self._dedup_window.add(self._last_id, sequence)
        self._enforce_limits(packet.subject)
        if rollup := headers.get("Nats-Rollup"):
            self.purge(PurgeRequest(filter=packet.subject if rollup == "sub" else ">", keep=1))
        if not self._expiry_timer:
            self._expire_messages()
        return message

    def reconfigure(self, config: StreamConfig) -> None:
        """Apply the limits of `config` to the stored messages."""
        self.config = config
        for subject in list(self.sequences_by_subject):
            self._enforce_limits(subject)
        self._expire_messages()

    def remove(self, sequence: int, reason: str) -> None:
        """Remove the message `sequence`, if it is stored, for `reason`."""
        if message := self.messages.pop(sequence, None):
            sequences = self.sequences_by_subject[message.packet.subject]
            sequences.remove(sequence)
            if not sequences:
                del self.sequences_by_subject[message.packet.subject]
            self.byte_count -= message.size
            self._on_remove(message, reason)

    def purge(self, request: PurgeRequest) -> int:
        """Remove the messages that `request` selects, and return their count."""
        sequences = [
            each for each in self.list_sequences(request.filter) if not request.seq or each < request.seq
        ]
        sequences = sequences[: -request.keep or None]
        for sequence in sequences:
            self.remove(sequence, "the stream was purged")
        return len(sequences)

    def iter_subjects(self, *patterns: str) -> Iterator[str]:
        """Yield the stored subjects that match any of `patterns`."""
        subjects = self.sequences_by_subject
        for subject in subjects if any(map(has_wildcard, patterns)) else dict.fromkeys(patterns):
            if subject in subjects and any(have_common_subject(subject, pattern) for pattern in patterns):
                yield subject

    def list_sequences(self, *patterns: str) -> list[int]:
        """Return the sequences of the messages that match any of `patterns`, in order."""
        return sorted(
            each for subject in self.iter_subjects(*patterns) for each in self.sequences_by_subject[subject]
        )

    def find_message(self, request: MessageRequest) -> StoredMessage | None:
        """Return the message that `request` selects, or None."""
        sequence = request.seq
        if request.last_by_subj:
            sequence = max(self.list_sequences(request.last_by_subj), default=0)
        elif request.next_by_subj:
            sequence = next(
                (each for each in self.list_sequences(request.next_by_subj) if each >= sequence), 0
            )
        return self.messages.get(sequence)

    def get_state(self) -> Json:
        """Return the counts and the bounds that stream information includes."""
        first = next(iter(self.messages), self.last_sequence and self.last_sequence + 1)
        state = {"messages": len(self.messages), "bytes": self.byte_count}
        state |= {
            "first_seq": first,
            "last_seq": self.last_sequence,
            "num_subjects": len(self.sequences_by_subject),
        }
        deleted_count = self.last_sequence - first + 1 - len(self.messages) if self.messages else 0
        return state | ({"num_deleted": deleted_count} if deleted_count else {})

    def _get_size(self, packet: Packet) -> int:
        """Include the record overhead of the server's file or memory store."""
        overhead = 16 if self.config.storage == "memory" else 34 if packet.header_block else 30
        return overhead + len(packet.subject.encode()) + len(packet.header_block) + len(packet.body)

    def _enforce_limits(self, subject: str) -> None:
        config, reason = self.config, "it exceeded a limit of the stream"
        while 0 < config.max_msgs_per_subject < len(self.sequences_by_subject.get(subject, ())):
            self.remove(self.sequences_by_subject[subject][0], reason)
        while 0 < config.max_msgs < len(self.messages) or 0 < config.max_bytes < self.byte_count:
            self.remove(next(iter(self.messages)), reason)

    def _expire_messages(self) -> None:
        if self._expiry_timer:
            self._expiry_timer.cancel()
            self._expiry_timer = None
        while self.config.max_age and self.messages:
            sequence, message = self.messages.peekitem(0)
            if (delay_ns := message.time_ns + self.config.max_age - time.time_ns()) > 0:
                self._expiry_timer = self._loop.call_later_ns(
                    delay_ns, self._expire_messages, context=Context()
                )
                return
            self.remove(sequence, "it exceeded the stream's max_age")
