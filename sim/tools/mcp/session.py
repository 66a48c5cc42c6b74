"""The server's side of one MCP session, on any transport."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from sim.codec import Json
from sim.exchange.gateway import Gateway
from sim.exchange.live import LiveFeed
from sim.kernel import Reservation
from sim.tools.mcp import messages
from sim.tools.mcp.connection import Connection, Outgoing
from sim.tools.mcp.exchange import McpExchange
from sim.tools.mcp.interactive import InteractiveExchange, Sender

# These change what the server does later in the session, so a real server needs them even if they were replayed.
_SETUP_METHODS = frozenset(("initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"))


class Session:
    """Answers a client of `server` through `gateway`, and through `connection` if a request must be real.

    `server` identifies the server in keys, and `label` in the journal. `normalize` removes machine paths.
    """

    def __init__(
        self,
        gateway: Gateway,
        server: Json,
        label: str,
        connection: Connection,
        normalize: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self.is_closed = False
        self._gateway = gateway
        self._server = server
        self._label = label
        self._connection = connection
        self._normalize = normalize
        self._is_connected = False
        self._requests: dict[Any, tuple[InteractiveExchange, asyncio.Task[Json]]] = {}
        self._request_count = 0
        # By the id that the client sees, since requests from several recordings may share the server's id.
        self._server_requests: dict[str, tuple[InteractiveExchange, Any]] = {}

    def start_request(self, outgoing: Outgoing, on_event: Callable[[Json], None]) -> asyncio.Task[Json]:
        """Start the request in `outgoing`, and return a task for its reply, which cancellation cancels.

        `on_event` receives `{"message": ...}` for each message from the server before the reply, and any
        events of the transport.
        """
        request = outgoing.message
        exchange = McpExchange(self._gateway, request, self._server, self._label, self._normalize)
        exchange.open(partial(self._prepare_sender, outgoing))
        if not (exchange.is_live or exchange.is_rejected) and str(request["method"]) in _SETUP_METHODS:
            self._connection.backlog.append(
                outgoing._replace(message=request | {"id": f"sim-{request['id']}"})
            )
        self._request_count += 1
        reply_reader = self._read_reply(exchange, request, self._request_count, on_event)
        task: asyncio.Task[Json] = self._gateway.loop.create_task(reply_reader, name=f"MCP {exchange.name}")
        self._requests[request["id"]] = exchange, task
        task.add_done_callback(lambda _: self._requests.pop(request["id"], None))
        return task

    def receive_message(self, outgoing: Outgoing) -> None:
        """Handle the client's notification or response in `outgoing`."""
        message = outgoing.message
        if message.get("method") == messages.CANCELLED:
            self.cancel_request(messages.get_params(message).get("requestId"))
        elif "method" in message:
            self._connection.backlog.append(outgoing)
        elif entry := self._server_requests.pop(str(message.get("id")), None):
            exchange, server_id = entry
            response = message | {"id": server_id}
            if not exchange.add_action({"response": response}) and exchange.is_live:
                self._connection.backlog.append(outgoing._replace(message=response))

    def cancel_request(self, request_id: Any) -> None:
        """Cancel the request with `request_id`, if it is in progress."""
        if entry := self._requests.pop(request_id, None):
            exchange, task = entry
            if exchange.actor.alive:  # a crash tells the server nothing
                exchange.add_action({"cancel": True}, is_abort=True)
            task.cancel()

    def close(self) -> None:
        """Cancel the requests in progress, and release the real server."""
        for request_id in list(self._requests):
            self.cancel_request(request_id)
        self.is_closed = True

    async def _read_reply(
        self, exchange: InteractiveExchange, request: Json, serial: int, on_event: Callable[[Json], None]
    ) -> Json:
        def forward_event(event: Json) -> None:
            if (message := event.get("message")) is None:
                on_event(event)
                return
            if "id" in message:
                self._server_requests[f"{serial}/{message['id']}"] = exchange, message["id"]
                message = message | {"id": f"{serial}/{message['id']}"}
            elif message["method"] == messages.CANCELLED:
                params = messages.get_params(message)
                if (client_id := f"{serial}/{params.get('requestId')}") in self._server_requests:
                    message = message | {"params": params | {"requestId": client_id}}
            if message["method"] != messages.PROGRESS or "progressToken" in messages.get_meta(request):
                on_event({"message": messages.relate_message(message, request)})

        reply = await exchange.read_reply(forward_event)
        fields: Json = {name: reply[name] for name in ("result", "error") if name in reply}
        if fields:
            response = {"jsonrpc": "2.0", "id": request["id"], **fields}
            return reply | {"response": messages.relate_message(response, request)}
        return reply

    def _prepare_sender(self, outgoing: Outgoing) -> Sender:
        async def supervise_connection(feed: LiveFeed) -> None:
            await self._connection.supervise(lambda: self.is_closed or feed.is_cancelled)

        if not self._is_connected:
            self._is_connected = True
            self._connection.live_thread = self._gateway.source.get_live_thread()
            # The live thread waits for this feed before it stops. It has no parts, so of a reservation it needs
            # only `fail`, which the loop has too.
            self._gateway.create_live_feed(f"mcp/{id(self)}", supervise_connection).fill(
                cast("Reservation", self._gateway.loop)
            )
        return partial(self._connection.call, outgoing)
