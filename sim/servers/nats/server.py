"""Routes what clients publish: to subscriptions, to streams, or to the JetStream API."""

from collections.abc import Iterable

from sim.bus.directed_group import DirectedGroup
from sim.bus.message import Envelope, Rejection
from sim.bus.subjects import has_wildcard
from sim.codec import Json, encode
from sim.servers.connection import ClientConnection
from sim.servers.context import ServerContext
from sim.servers.nats.jetstream import JetStream
from sim.servers.nats.requests import ApiError
from sim.servers.nats.store import StoredMessage
from sim.servers.nats.stream import Stream
from sim.servers.nats.subscriptions import SubscriptionTable
from sim.servers.nats.wire import Packet, create_status, is_protocol_subject, parse_headers
from sim.servers.payload import Payload


class NatsServer:
    """The state of one server in `context`."""

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        self.table = SubscriptionTable(context.seed)
        self.jetstream = JetStream(context, self.table)
        self.client_count = 0
        self._groups: dict[str, DirectedGroup] = {}

    def get_group(self, name: str) -> DirectedGroup:
        """Return the broker's group for the subscriptions with the group name `name`."""
        if name not in self._groups:
            self._groups[name] = self.context.create_group(name)
        return self._groups[name]

    def publish(self, packet: Packet, sender: ClientConnection, options: Json) -> None:
        """Route `packet` from `sender`, whose CONNECT had `options`."""
        if packet.subject.startswith("$JS."):
            self.jetstream.handle_request(packet)
        elif packet.subject.startswith("$") or not self.context.try_crash(sender.actor):
            _Publication(self, packet, sender, options).start()


class _Publication:
    """The route of one published message, and of the copies that faults make."""

    def __init__(self, server: NatsServer, packet: Packet, sender: ClientConnection, options: Json) -> None:
        self._server = server
        self._packet = packet
        self._sender = sender
        self._headers = parse_headers(packet.header_block)
        self._excluded = None if options.get("echo", True) else sender
        self._reports_no_responders = options.get("no_responders", False)
        self._reply = packet.reply  # cleared by the server's reply, which copies do not repeat
        self._stored: dict[Envelope, tuple[Stream, StoredMessage]] = {}

    def start(self) -> None:
        packet, server = self._packet, self._server
        if not is_protocol_subject(packet.subject):
            self._payload = Payload(packet.body, self._headers)
            id = self._headers.get("Nats-Msg-Id")
            server.context.publish(self, self._sender.actor, packet.subject, self._payload, id)
            return
        if packet.subject.startswith("_INBOX"):  # the reply to a request
            server.context.confirm_processed(
                server.context.get_current_lease(self._sender.actor, packet.body)
            )
        has_receiver = server.table.send(packet, self._excluded)
        if streams := server.jetstream.subjects.match(packet.subject):
            envelope = Envelope(
                0, "", packet.subject, b"null", ("",), self._sender.actor.name, None, None, None
            )
            if not self._store_message(streams[0], packet, envelope, should_check=True):
                streams[0].route(self._stored[envelope][1])
        elif not has_receiver:
            self._report_no_responders()

    def list_destinations(self) -> Iterable[str]:
        patterns = [subscription.pattern for subscription in self._server.table.subscriptions]
        for stream in self._server.jetstream.streams.values():
            patterns += stream.store.config.subjects
            patterns += (each for consumer in stream.consumers.values() for each in consumer.config.filters)
        return [
            each
            for each in dict.fromkeys(patterns)
            if not has_wildcard(each) and not is_protocol_subject(each)
        ]

    def get_readers(self, subject: str) -> Iterable[object]:
        streams = self._server.jetstream.subjects.match(subject)
        consumers = [consumer for stream in streams for consumer in stream.filters.match(subject)]
        return [*consumers, *(subscription.group_name for subscription in self._server.table.match(subject))]

    def accept(self, envelope: Envelope, should_check: bool) -> Rejection | None:
        server, subject = self._server, envelope.subject
        if streams := server.jetstream.subjects.match(subject):
            return self._store_message(streams[0], self._create_packet(envelope), envelope, should_check)
        if self._reply and (
            not server.table.match(subject) or server.context.injector.find_orphan_fault(subject)
        ):
            self._report_no_responders()
        return None

    def deliver(self, envelope: Envelope) -> Rejection | None:
        context, packet = self._server.context, self._create_packet(envelope)
        receivers = self._server.table.select_receivers(envelope.subject, self._excluded)
        is_stored = envelope in self._stored
        if is_stored and not receivers:
            context.broker.retain(envelope)
        for subscription in receivers:
            group = self._server.get_group(subscription.group_name)
            entry = context.enqueue(group, envelope)
            if context.deliver(group, entry, subscription.connection.actor, entry, has_ack=False):
                subscription.send(packet)
        if is_stored:
            stream, message = self._stored.pop(envelope)
            is_stored = stream.route(message)
        if is_stored or receivers:
            return None
        return "unroutable", ""

    def _create_packet(self, envelope: Envelope) -> Packet:
        return self._packet._replace(subject=envelope.subject, body=self._payload.encode(envelope.data))

    def _store_message(
        self, stream: Stream, packet: Packet, envelope: Envelope, should_check: bool
    ) -> Rejection | None:
        store = stream.store
        rejection: Rejection | None = None
        receipt: Json = {"stream": stream.name}
        try:
            if should_check and (original := store.find_original(self._headers)):
                receipt |= {"seq": original, "duplicate": True}
                rejection = ("duplicate", "the broker has had this id")
            else:
                if should_check:
                    store.check_message(packet, self._headers)
                self._stored[envelope] = (stream, store.append(packet, self._headers, envelope))
                receipt["seq"] = store.last_sequence
        except ApiError as error:
            receipt |= error.reply | {"seq": 0}
            rejection = ("invalid", str(error))
        if not store.config.no_ack:
            self._server.table.send(Packet(self._reply, body=encode(receipt)))
        self._reply = ""
        return rejection

    def _report_no_responders(self) -> None:
        if self._reports_no_responders:
            self._server.table.send(create_status(self._reply, "503"))
        self._reply = ""
