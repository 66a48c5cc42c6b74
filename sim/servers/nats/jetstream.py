"""The JetStream API: the requests on `$JS.API` and the answers on `$JS.ACK`."""

from collections.abc import Iterable
from typing import Any

from sim.bus.subjects import SubjectIndex, has_wildcard, have_common_subject
from sim.codec import Json, encode
from sim.servers.context import ServerContext
from sim.servers.nats.consumer import Consumer
from sim.servers.nats.receivers import PullConsumer, PushConsumer
from sim.servers.nats.requests import (
    ApiError,
    ConsumerConfig,
    ConsumerRequest,
    InfoRequest,
    ListRequest,
    MessageRequest,
    PurgeRequest,
    StreamConfig,
    create_unsupported_error,
    parse_document,
)
from sim.servers.nats.stream import Stream
from sim.servers.nats.subscriptions import Subscription, SubscriptionTable
from sim.servers.nats.wire import Packet, add_headers, create_status, format_time

_ACCOUNT_LIMITS = (
    "max_memory", "max_storage", "max_streams", "max_consumers", "max_ack_pending", "memory_max_stream_bytes",
    "storage_max_stream_bytes",
)  # fmt: skip


class JetStream:
    """The streams of a server with `context` and the subscriptions in `table`."""

    def __init__(self, context: ServerContext, table: SubscriptionTable) -> None:
        self.streams: dict[str, Stream] = {}
        self.subjects: SubjectIndex[Stream] = SubjectIndex(reserved_prefixes=())
        self._context = context
        self._table = table
        self._push_consumers: dict[str, list[PushConsumer]] = {}  # by deliver subject
        self._ephemeral_count = self._request_count = self._error_count = 0

    def bind_subscription(self, subscription: Subscription) -> None:
        """Start the push consumers that deliver to `subscription`."""
        for consumer in self._push_consumers.get(subscription.pattern, ()):
            if not consumer.is_deleted:
                consumer.bind(subscription)

    def handle_request(self, packet: Packet) -> None:
        """Execute `packet`, whose subject starts with `$JS.`, and send the reply."""
        tokens = packet.subject.split(".")[1:]
        try:
            match tokens:
                case ["ACK", stream, consumer, _, _, sequence, _, _] if sequence.isdecimal():
                    self._handle_answer(self._find_consumer(stream, consumer), int(sequence), packet)
                case ["API", "CONSUMER", "MSG", "NEXT", stream, consumer]:
                    self._handle_pull(self._find_consumer(stream, consumer), packet.reply, packet.body)
                case ["API", "DIRECT", "GET", stream, *subject]:
                    self._table.send(self._get_directly(stream, ".".join(subject), packet))
                case _:
                    self._request_count += 1
                    self._table.send(Packet(packet.reply, body=encode(self._call_api(tokens, packet))))
        except ApiError as error:
            self._error_count += 1
            self._table.send(Packet(packet.reply, body=encode(error.reply)))

    def _call_api(self, tokens: list[str], packet: Packet) -> Json:
        body = packet.body
        match tokens[1:] if tokens[:1] == ["API"] else None:
            case ["INFO"]:
                return self._get_account_info()
            case ["STREAM", "CREATE" | "UPDATE" as action, name]:
                return self._put_stream(
                    name, parse_document(body, StreamConfig), action == "UPDATE"
                ).get_info()
            case ["STREAM", "NAMES" | "LIST" as action]:
                request = parse_document(body, ListRequest)
                streams = self._find_streams([request.subject or ">"])
                return _create_page("streams", {each.name: each for each in streams}, action, request.offset)
            case ["STREAM", "INFO", name]:
                stream = self._get_stream(name)
                info, counts = stream.get_info(), stream.store.sequences_by_subject
                if pattern := parse_document(body, InfoRequest).subjects_filter:
                    subjects = stream.store.iter_subjects(*_validate_patterns([pattern]))
                    info["state"]["subjects"] = {each: len(counts[each]) for each in subjects} or None
                return info
            case ["STREAM", "DELETE", name]:
                stream = self._get_stream(name)
                for consumer in list(stream.consumers.values()):
                    stream.delete_consumer(consumer)
                self._remove_subjects(self.streams.pop(name))
                return {"success": True}
            case ["STREAM", "PURGE", name]:
                store, purge = self._get_stream(name).store, parse_document(body, PurgeRequest)
                _validate_patterns([purge.filter])
                if store.config.deny_purge:
                    raise ApiError(10110, "stream purge not permitted", 500)
                if purge.seq and purge.keep:
                    raise ApiError(10003, "a purge cannot have both seq and keep")
                return {"success": True, "purged": store.purge(purge)}
            case ["STREAM", "MSG", "GET", name]:
                if not (message := self._get_stream(name).store.find_message(_parse_message_request(body))):
                    raise ApiError(10037, "no message found", 404)
                subject, _, header_block, data = message.packet
                fields = {"subject": subject, "seq": message.sequence, "hdrs": header_block, "data": data}
                return {
                    "message": {key: value for key, value in fields.items() if value}
                    | {"time": format_time(message.time_ns)}
                }
            case ["STREAM", "MSG", "DELETE", name]:
                store, sequence = self._get_stream(name).store, _parse_message_request(body).seq
                if store.config.deny_delete:
                    raise ApiError(10057, "message delete not permitted", 500)
                if sequence not in store.messages:
                    raise ApiError(10057, "no message found", 500)
                store.remove(sequence, "it was deleted from the stream")
                return {"success": True}
            case ["CONSUMER", "CREATE", name, *rest] | ["CONSUMER", "DURABLE", "CREATE", name, *rest]:
                return self._put_consumer(
                    self._get_stream(name), "".join(rest[:1]), parse_document(body, ConsumerRequest)
                )
            case ["CONSUMER", "NAMES" | "LIST" as action, name]:
                offset = parse_document(body, ListRequest).offset
                return _create_page("consumers", self._get_stream(name).consumers, action, offset)
            case ["CONSUMER", "INFO" | "DELETE" as action, name, consumer_name]:
                stream = self._get_stream(name)
                if consumer_name not in stream.consumers:
                    raise ApiError(10014, "consumer not found", 404)
                if action == "INFO":
                    return stream.consumers[consumer_name].get_info()
                stream.delete_consumer(stream.consumers[consumer_name])
                return {"success": True}
        raise create_unsupported_error(f"the request {packet.subject}")

    def _get_stream(self, name: str) -> Stream:
        if name not in self.streams:
            raise ApiError(10059, "stream not found", 404)
        return self.streams[name]

    def _find_consumer(self, stream_name: str, name: str) -> Consumer | None:
        return self.streams[stream_name].consumers.get(name) if stream_name in self.streams else None

    def _find_streams(self, patterns: list[str]) -> list[Stream]:
        return [
            stream
            for stream in self.streams.values()
            if any(
                have_common_subject(left, right)
                for left in stream.store.config.subjects
                for right in patterns
            )
        ]

    def _remove_subjects(self, stream: Stream) -> None:
        for pattern in dict.fromkeys(stream.store.config.subjects):
            self.subjects.remove(pattern, stream)

    def _put_stream(self, name: str, config: StreamConfig, is_update: bool) -> Stream:
        stream = self._get_stream(name) if is_update else self.streams.get(name)
        if config.name != name:
            raise ApiError(10056, "stream name in subject does not match request")
        if 0 < config.max_age < config.duplicate_window:
            raise ApiError(10052, "duplicates window can not be larger then max age", 500)
        if stream and not is_update and config != stream.store.config:
            raise ApiError(10058, "stream name already in use with a different configuration")
        if any(other is not stream for other in self._find_streams(_validate_patterns(config.subjects))):
            raise ApiError(10065, "subjects overlap with an existing stream")
        if stream:
            for option in ("retention", "storage", "max_consumers"):
                if getattr(config, option) != getattr(stream.store.config, option):
                    raise ApiError(10052, f"stream configuration update can not change {option}", 500)
            self._remove_subjects(stream)
            stream.store.reconfigure(config)
        else:
            stream = self.streams[name] = Stream(config, self._context, self._table)
        for pattern in config.subjects:
            self.subjects.add(pattern, stream)
        return stream

    def _put_consumer(self, stream: Stream, name: str, request: ConsumerRequest) -> Json:
        config = parse_document(request.config, ConsumerConfig)
        _validate_patterns(config.filters)
        config.name = config.durable_name or config.name or name
        if not config.name:
            self._ephemeral_count += 1
            config.name = f"ephemeral-{self._ephemeral_count}"
        existing = stream.consumers.get(config.name)
        if request.action == "create" and existing and existing.config != config:
            raise ApiError(10148, "consumer already exists")
        if request.action == "update" and not existing:
            raise ApiError(10149, "consumer does not exist")
        consumer = stream.put_consumer(config)
        info = consumer.get_info()
        if not existing and isinstance(consumer, PushConsumer):
            self._push_consumers.setdefault(config.deliver_subject, []).append(consumer)
            for subscription in self._table.match(config.deliver_subject):
                consumer.bind(subscription)
        return info

    def _handle_answer(self, consumer: Consumer | None, sequence: int, packet: Packet) -> None:
        verb, _, argument = packet.body.partition(b" ")
        if consumer is None:
            self._table.send(create_status(packet.reply, "503"))
        elif consumer.answer(sequence, verb, argument):
            if verb == b"+NXT":
                self._handle_pull(consumer, packet.reply, argument)
            else:
                self._table.send(Packet(packet.reply))

    def _handle_pull(self, consumer: Consumer | None, reply: str, body: bytes) -> None:
        if isinstance(consumer, PullConsumer):
            consumer.pull(reply, body)
        else:
            self._table.send(create_status(reply, "409 Consumer is push based" if consumer else "503"))

    def _get_directly(self, name: str, subject: str, packet: Packet) -> Packet:
        if name not in self.streams or not self.streams[name].store.config.allow_direct:
            return create_status(packet.reply, "503")
        try:
            request = _parse_message_request({"last_by_subj": subject} if subject else packet.body)
        except ApiError as error:
            return create_status(packet.reply, f"408 Bad Request - {error}")
        if not (message := self.streams[name].store.find_message(request)):
            return create_status(packet.reply, "404 Message Not Found")
        headers = {
            "Nats-Stream": name,
            "Nats-Subject": message.packet.subject,
            "Nats-Sequence": message.sequence,
            "Nats-Time-Stamp": format_time(message.time_ns),
        }
        return Packet(
            packet.reply, "", add_headers(message.packet.header_block, headers), message.packet.body
        )

    def _get_account_info(self) -> Json:
        stores = [stream.store for stream in self.streams.values()]
        return {
            "memory": sum(store.byte_count for store in stores if store.config.storage == "memory"),
            "storage": sum(store.byte_count for store in stores if store.config.storage == "file"),
            "streams": len(stores),
            "consumers": sum(len(stream.consumers) for stream in self.streams.values()),
            "limits": dict.fromkeys(_ACCOUNT_LIMITS, -1) | {"max_bytes_required": False},
            "api": {"total": self._request_count, "errors": self._error_count},
        }


def _validate_patterns(patterns: Iterable[str]) -> list[str]:
    patterns = list(patterns)
    try:
        for pattern in patterns:
            has_wildcard(pattern)
    except ValueError as error:
        raise ApiError(10003, str(error)) from error
    return patterns


def _parse_message_request(source: bytes | Json) -> MessageRequest:
    request = parse_document(source, MessageRequest)
    _validate_patterns(filter(None, (request.last_by_subj, request.next_by_subj)))
    return request


def _create_page(key: str, items: dict[str, Any], action: str, offset: int) -> Json:
    page = [name if action == "NAMES" else items[name].get_info() for name in sorted(items)[offset:]]
    return {"total": len(items), "offset": offset, "limit": max(1024, len(page)), key: page}
