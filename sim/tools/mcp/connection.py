"""The connection to a real MCP server, which exists in the live thread from the first real request."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from sim.codec import Json
from sim.exchange.live import LiveCallThread
from sim.tools.mcp.interactive import POLL_INTERVAL_S, InteractiveExchange
from sim.tools.mcp.messages import CANCELLED, build_notification, is_related


class Outgoing(NamedTuple):
    """A `message` for the server, and the `envelope` that the transport received it in."""

    message: Json
    envelope: Any = None


class LiveRequest(NamedTuple):
    """A request in progress. One that only restores the session's state has no `exchange`."""

    message: Json
    reply: asyncio.Future[Json]
    exchange: InteractiveExchange | None


class Connection(ABC):
    """Sends requests, and assigns each message from the server to the request that records it."""

    def __init__(self) -> None:
        self.backlog: deque[Outgoing] = deque()  # what the server must receive before the next request
        self.live_thread: LiveCallThread  # set before the first real request
        self._requests: dict[Any, LiveRequest] = {}
        self._unassigned_events: list[Json] = []
        self._backlog_lock = asyncio.Lock()
        self._call_count = 0
        self._is_closed = False

    @abstractmethod
    async def send(self, outgoing: Outgoing, request: LiveRequest | None = None) -> None:
        """Send `outgoing`. If it is `request`, a failure of the transport becomes the reply."""

    @abstractmethod
    async def close(self) -> None:
        """End the session, and release the server."""

    async def cancel(self, outgoing: Outgoing) -> None:
        """Tell the server that the reply to the request in `outgoing` is no longer needed."""
        await self.send(
            Outgoing(build_notification(CANCELLED, requestId=outgoing.message["id"]), outgoing.envelope)
        )

    async def call(self, outgoing: Outgoing, exchange: InteractiveExchange) -> Json:
        """Send the backlog and then the request in `outgoing`, and return the reply for `exchange`."""
        self._call_count += 1
        request = LiveRequest(outgoing.message, asyncio.get_running_loop().create_future(), exchange)
        send_task = asyncio.create_task(self._send_request(outgoing, request))
        send_task.add_done_callback(lambda task: _forward_exception(task, request.reply))
        try:
            while (action := await exchange.wait_for_action(request.reply)) and "response" in action:
                await self.send(Outgoing(action["response"], outgoing.envelope))
            if request.reply.done():
                return request.reply.result()
            if self._requests.pop(outgoing.message["id"], None):
                await self.cancel(outgoing)
            return {"is_cancelled": True}
        finally:
            send_task.cancel()
            self._requests.pop(outgoing.message["id"], None)
            self._call_count -= 1
            if self._is_closed and not self._call_count:
                await self.close()

    async def supervise(self, is_unused: Callable[[], bool]) -> None:
        """Send the backlog while requests wait for it, and close the connection once `is_unused()`."""
        try:
            while self._call_count or not is_unused():
                await asyncio.sleep(POLL_INTERVAL_S)
                if self._requests and self.backlog:
                    await self._send_backlog()
        finally:
            self._is_closed = True
            await self.close()

    def receive_message(self, message: Json, request: LiveRequest | None = None) -> None:
        """Handle the server's `message`, which belongs to `request` if the transport can tell."""
        if "method" in message:
            related_requests = (each for each in self._requests.values() if is_related(message, each.message))
            self.receive_event({"message": message}, request or next(related_requests, None))
        elif request := request or self._requests.get(message.get("id")):
            self.set_reply(request, {name: message[name] for name in ("result", "error") if name in message})

    def receive_event(self, event: Json, request: LiveRequest | None = None) -> None:
        """Record `event` with `request`, or else with the newest request in progress, or else the next one."""
        for candidate in (request, *reversed(self._requests.values())):
            if candidate and candidate.exchange and not candidate.reply.done():
                candidate.exchange.add_event(event)
                return
        self._unassigned_events.append(event)

    def set_reply(self, request: LiveRequest, reply: Json) -> None:
        """Make `reply` the reply to `request`, unless it has one."""
        if not request.reply.done():
            request.reply.set_result(reply)

    def fail_requests(self, reply: Json) -> None:
        """Make `reply` the reply to every request in progress."""
        for request in self._requests.values():
            self.set_reply(request, reply)

    async def _send_request(self, outgoing: Outgoing, request: LiveRequest) -> None:
        await self._send_backlog()
        self._requests[outgoing.message["id"]] = request
        events, self._unassigned_events = self._unassigned_events, []
        for event in events:
            self.receive_event(event, request)
        await self.send(outgoing, request)

    async def _send_backlog(self) -> None:
        async with self._backlog_lock:
            while self.backlog:
                outgoing = self.backlog.popleft()
                if "id" not in outgoing.message or "method" not in outgoing.message:
                    await self.send(outgoing)
                    continue
                request = LiveRequest(outgoing.message, asyncio.get_running_loop().create_future(), None)
                self._requests[outgoing.message["id"]] = request
                try:
                    await self.send(outgoing, request)
                    await request.reply
                finally:
                    del self._requests[outgoing.message["id"]]


def _forward_exception(task: asyncio.Task[None], future: asyncio.Future[Json]) -> None:
    if not task.cancelled() and (error := task.exception()) and not future.done():
        future.set_exception(error)
