"""Journals the connections and HTTP requests between services, and carries causes across them."""

import re
from asyncio import Task
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from sim.journal import Journal
from sim.journal.context import current_cause, current_subjects
from sim.journal.events import Connected, ServiceRequest, ServiceResponse
from sim.net.external import get_current_task, set_reader_cause
from sim.net.streams import Segment, Stream

# Clients and servers start each head with a new write, so no parser has to follow the bodies.
_REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d)")
_CORRELATION_HEADER = re.compile(rb"\r\n(?:x-)?correlation-id: *([^\r\n]+)", re.IGNORECASE)


def observe_connection(journal: Journal, client: Stream, server: Stream) -> None:
    """Add to `journal` the connection from `client` to `server`, and the HTTP exchanges that follow on it."""
    assert client.host and server.host
    client_name, server_name = client.host.name, server.host.name
    requests: deque[tuple[int, Task[Any] | None]] = (
        deque()
    )  # each unanswered request, with the task that sent it

    def send_request(carry: Callable[[Segment], None], segment: Segment) -> None:
        if not isinstance(segment, OSError) and (match := _REQUEST_LINE.match(segment)):
            header = _CORRELATION_HEADER.search(bytes(segment).partition(b"\r\n\r\n")[0])
            subjects = (header[1].decode("latin-1"),) if header else current_subjects.get()
            event = ServiceRequest(server_name, *(each.decode("latin-1") for each in match.groups()))
            index = journal.add_as(event, client_name, current_cause.get(), subjects)
            requests.append((index, get_current_task()))
            server.on_read = partial(_enter_request, index, subjects)
        carry(segment)

    def send_response(carry: Callable[[Segment], None], segment: Segment) -> None:
        if requests and not isinstance(segment, OSError) and (match := _STATUS_LINE.match(segment)):
            request, sender = requests.popleft()
            cause = max(request, current_cause.get() or 0)
            subjects = journal.events[request].subjects
            index = journal.add_as(ServiceResponse(request, int(match[1])), server_name, cause, subjects)
            client.on_read = partial(set_reader_cause, sender, index)
        carry(segment)

    port = server.address[1] if isinstance(server.address, tuple) else 0
    journal.add_as(Connected(server_name, port), client_name, current_cause.get(), current_subjects.get())
    client.carrier = partial(send_request, client.carrier or client.deliver)
    server.carrier = partial(send_response, server.carrier or server.deliver)


def _enter_request(index: int, subjects: tuple[str, ...]) -> None:
    current_cause.set(index)
    current_subjects.set(subjects)
