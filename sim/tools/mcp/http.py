"""Serves a client of the streamable HTTP transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit

import msgspec

from sim.codec import Json
from sim.exchange.gateway import Gateway
from sim.net.messages import HttpRequest, HttpResponse
from sim.tools.mcp.messages import CONNECTION_RESET, is_opening_request, is_self_contained, parse_message
lazy from sim.tools.mcp.connection import Outgoing
lazy from sim.tools.mcp.http_connection import HttpConnection
lazy from sim.tools.mcp.session import Session

_SESSION_HEADER = "mcp-session-id"
_EVENT_STREAM = "text/event-stream"
_VERSION_HEADER = "mcp-protocol-version"


async def handle_mcp_request(gateway: Gateway, request: HttpRequest) -> HttpResponse | None:
    """Return the response to `request` from `gateway`, or None if `request` is not MCP.

    The client gets a session id of the simulator's, which the real server never sees.
    """
    session_id = request.headers.get(_SESSION_HEADER, "")
    # A session refers to its gateway, so a weak dictionary would keep both alive.
    sessions: dict[str, Session] = vars(gateway).setdefault("mcp_sessions", {})
    session = sessions.get(session_id)
    if session and request.method == "DELETE":
        session.close()
        return HttpResponse(200, [], b"")
    if session and request.method == "GET":
        # The protocol lets a server decline this stream. The real one's messages arrive with the requests.
        return HttpResponse(405, [("allow", "POST, DELETE")], b"")
    # A client of the older HTTP+SSE transport does not accept an event stream in reply to a POST.
    if request.method != "POST" or not (session or _EVENT_STREAM in request.headers.get("accept", "")):
        return None
    message = parse_message(request.content)
    if message is None or not (session or is_opening_request(message) or _VERSION_HEADER in request.headers):
        return None
    headers = []
    if session is None:
        url = urlsplit(request.url)
        label = f"{url.netloc.rpartition('@')[2]}{url.path}"
        session = Session(gateway, {"url": request.url}, label, HttpConnection())
        if message.get("method") == "initialize":
            session_id = f"sim-session-{len(sessions) + 1}"
            sessions[session_id] = session
            headers.append((_SESSION_HEADER, session_id))
    elif session.is_closed:
        return HttpResponse(404, [], b"")
    if "id" not in message or "method" not in message:
        session.receive_message(Outgoing(message, request))
        return HttpResponse(202, [], b"")
    events: asyncio.Queue[Json] = asyncio.Queue()
    task = session.start_request(Outgoing(message, request), events.put_nowait)
    task.add_done_callback(lambda _: events.put_nowait({} if task.cancelled() else task.result()))
    if session_id not in sessions:
        task.add_done_callback(lambda _: session.close())

    def handle_disconnect() -> None:
        if is_self_contained(message):  # in earlier versions, only a notification cancels a request
            session.cancel_request(message["id"])

    try:
        first_event = await events.get()
    except asyncio.CancelledError:
        handle_disconnect()
        raise
    if first_event.get("failure") == CONNECTION_RESET:
        raise ConnectionResetError(first_event["failure"])
    if http := first_event.get("http"):
        return HttpResponse(http["status"], list(http["headers"].items()), http["body"].encode())
    if "response" in first_event:
        body = msgspec.json.encode(first_event["response"])
        return HttpResponse(
            first_event.get("status", 200), [*headers, ("content-type", "application/json")], body
        )
    stream = _iter_event_stream(first_event, events, handle_disconnect)
    return HttpResponse(200, [*headers, ("content-type", _EVENT_STREAM)], stream)


async def _iter_event_stream(
    event: Json, events: asyncio.Queue[Json], on_close: Callable[[], None]
) -> AsyncIterator[bytes]:
    try:
        while "message" in event:
            yield _encode_event(event["message"])
            event = await events.get()
        if "response" in event:
            yield _encode_event(event["response"])
        elif "failure" in event:
            raise ConnectionResetError(event["failure"])
    finally:
        on_close()


def _encode_event(message: Json) -> bytes:
    return b"event: message\ndata: %s\n\n" % msgspec.json.encode(message)
