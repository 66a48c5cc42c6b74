"""Pull and push consumers: how a client asks for deliveries."""

from asyncio import Handle
from dataclasses import dataclass
from functools import cached_property

from sim.bus.group import Lease, Member
from sim.codec import Json
from sim.servers.nats.consumer import Consumer
from sim.servers.nats.requests import ApiError, PullRequest, parse_document
from sim.servers.nats.subscriptions import Subscription
from sim.servers.nats.wire import create_status


class _Receiver(Member):
    """The `subscription` on which a client receives from `consumer`. Receivers take turns by message."""

    def __init__(self, consumer: PullConsumer | PushConsumer, subscription: Subscription) -> None:
        super().__init__(consumer, subscription.connection.actor)
        self.consumer = consumer
        self.subscription = subscription
        subscription.close_callbacks.append(self.leave)

    def has_reader(self) -> bool:
        return bool(self.requests)

    def get_capacity(self) -> int:
        return 1

    def wake_reader(self) -> None:
        self.consumer.send_delivery(self, self.inbox.popleft())
        self.update_demand()

    def leave(self) -> None:
        super().leave()
        self.requests.clear()
        self.consumer.restart_inactivity_timer()


@dataclass(eq=False)
class _Pull:
    receiver: _Receiver
    reply: str
    request: PullRequest
    remaining_count: int
    expiry_timer: Handle | None = None


class PullConsumer(Consumer):
    """Delivers in reply to pull requests."""

    @cached_property
    def _receivers(self) -> dict[Subscription, _Receiver]:
        return {}

    @cached_property
    def _partial_pulls(self) -> dict[_Pull, None]:
        """The `no_wait` requests that have received a message, and end when no more are available."""
        return {}

    def pull(self, reply: str, body: bytes) -> None:
        """Serve the pull request in `body`, which is JSON or a batch size, on the subject `reply`."""
        try:
            request = parse_document({"batch": int(body)} if body.isdigit() else body, PullRequest)
            status = self._find_rejection(request)
        except ApiError as error:
            status = f"400 Bad Request - {error}"
        self.restart_inactivity_timer()
        if status:
            self.table.send(create_status(reply, status))
        elif subscription := next(iter(self.table.match(reply)), None):
            if subscription not in self._receivers:
                self._receivers[subscription] = _Receiver(self, subscription)
            pull = _Pull(self._receivers[subscription], reply, request, request.batch)
            pull.receiver.requests.append(pull)
            if request.expires:
                pull.expiry_timer = self.context.tracker.start_timer(request.expires, self._expire_pull, pull)
            if request.idle_heartbeat:
                self.context.tracker.start_timer(request.idle_heartbeat, self._send_heartbeat, pull)
            pull.receiver.update_demand()
            self.dispatch()

    def _find_rejection(self, request: PullRequest) -> str | None:
        config = self.config
        if config.max_batch and request.batch > config.max_batch:
            return f"409 Exceeded MaxRequestBatch of {config.max_batch}"
        if config.max_expires and request.expires > config.max_expires:
            return "409 Exceeded MaxRequestExpires"
        if request.no_wait and not request.expires and not self.has_backlog():
            return "404 No Messages"
        if self._count_pulls() == config.max_waiting:
            return "409 Exceeded MaxWaiting"
        return None

    def _count_pulls(self) -> int:
        return sum(len(member.requests) for member in self.waiting_members)

    def send_delivery(self, receiver: _Receiver, lease: Lease) -> None:
        """Send the message of `lease` in reply to the oldest request of `receiver`."""
        pull = receiver.requests[0]
        pull.remaining_count -= 1
        if not pull.remaining_count:
            self._end_pull(pull)
        elif pull.request.no_wait:
            self._partial_pulls[pull] = None
        if packet := self.begin_delivery(lease, pull):
            receiver.subscription.send(packet)

    def dispatch(self) -> None:
        super().dispatch()
        while self._partial_pulls and not self._is_dispatching:
            self._expire_pull(self._partial_pulls.popitem()[0])

    def _expire_pull(self, pull: _Pull) -> None:
        if pull in pull.receiver.requests:
            self._end_pull(pull)
            headers = {"Nats-Pending-Messages": pull.remaining_count, "Nats-Pending-Bytes": 0}
            self.table.send(create_status(pull.reply, "408 Request Timeout", headers))

    def _end_pull(self, pull: _Pull) -> None:
        pull.receiver.requests.remove(pull)
        if not pull.receiver.requests:
            self.waiting_members.pop(pull.receiver, None)
        if pull.expiry_timer:
            pull.expiry_timer.cancel()
        self.restart_inactivity_timer()

    def _send_heartbeat(self, pull: _Pull) -> None:
        if pull in pull.receiver.requests:
            self.table.send(create_status(pull.reply, "100 Idle Heartbeat", _get_positions(self)))
            self.context.tracker.start_timer(pull.request.idle_heartbeat, self._send_heartbeat, pull)

    def delete(self) -> None:
        for pull in [pull for member in self.members for pull in member.requests]:
            self.table.send(create_status(pull.reply, "409 Consumer Deleted"))
        super().delete()

    def get_info(self) -> Json:
        return super().get_info() | {"num_waiting": self._count_pulls()}


class PushConsumer(Consumer):
    """Delivers while its `deliver_subject` has a subscription. It never pauses for flow control."""

    _heartbeat_timer: Handle | None = None

    def bind(self, subscription: Subscription) -> None:
        """Deliver to `subscription`, if it is in the consumer's `deliver_group`."""
        if (
            subscription.queue == self.config.deliver_group
            and subscription.pattern == self.config.deliver_subject
        ):
            receiver = _Receiver(self, subscription)
            receiver.requests.append(None)  # a request that never ends
            receiver.update_demand()
            self._restart_heartbeat_timer()
            self.dispatch()

    def send_delivery(self, receiver: _Receiver, lease: Lease) -> None:
        """Send the message of `lease` to `receiver`, and to each subscriber that is in no queue group."""
        self._restart_heartbeat_timer()
        if packet := self.begin_delivery(lease, receiver):
            plain = [each for each in self.table.match(self.config.deliver_subject) if not each.queue]
            for subscription in dict.fromkeys((receiver.subscription, *plain)):
                subscription.send(packet)

    def _restart_heartbeat_timer(self) -> None:
        if self._heartbeat_timer:
            self._heartbeat_timer.cancel()
        if self.config.idle_heartbeat:
            self._heartbeat_timer = self.context.tracker.start_timer(
                self.config.idle_heartbeat, self._send_heartbeat
            )

    def _send_heartbeat(self) -> None:
        if self.members:
            self.table.send(
                create_status(self.config.deliver_subject, "100 Idle Heartbeat", _get_positions(self))
            )
            self._restart_heartbeat_timer()

    def get_info(self) -> Json:
        return super().get_info() | ({"push_bound": True} if self.members else {})


def _get_positions(consumer: Consumer) -> dict[str, int]:
    return {"Nats-Last-Consumer": consumer.consumer_sequence, "Nats-Last-Stream": consumer.stream_sequence}
