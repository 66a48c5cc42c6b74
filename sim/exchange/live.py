"""Runs live calls on a real event loop in another thread, and passes their replies into virtual time."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from contextvars import Context
lazy import ssl
lazy from http.cookiejar import CookieJar, DefaultCookiePolicy

lazy import httpx2

from sim.codec import Json
from sim.exchange.pending_call import ReplyPart
from sim.kernel import Reservation, suspend_simulation
from sim.recording.call import Call, Chunk


class LiveFeed:
    """The feed of a live call. Each part gets the delay that the cassette will hold. `start` sends the call."""

    def __init__(self, start: Callable[[LiveFeed], None]) -> None:
        self.is_cancelled = False  # the run has ended, so the call must not be sent or retried
        self.headers: Mapping[str, str] = {}
        self.chunks: list[Chunk] = []
        self._start: Callable[[LiveFeed], None] | None = start
        self._lock = threading.Lock()
        self._last_reservation: Reservation
        self._open_reservation: Reservation | None = None
        self._backlog: deque[tuple[int, ReplyPart]] = deque()
        self._last_arrival_ns = 0

    def fill(self, reservation: Reservation) -> None:
        with suspend_simulation(), self._lock:
            self._last_reservation = reservation
            if self._backlog:
                reservation.schedule_value(*self._backlog.popleft())
            else:
                self._open_reservation = reservation
            start, self._start = self._start, None
            if start:
                start(self)

    def add_event(self, event: Json, *later_events: Json) -> None:
        """Pass `event` to the run, in one batch with any `later_events`, and append them to `chunks`."""

        def append_chunks(delay_ns: int) -> ReplyPart:
            self.chunks += [(delay_ns, event), *((0, each) for each in later_events)]
            return [event, *later_events] if later_events else event

        self._add_part(append_chunks)

    def complete(
        self, store_call: Callable[[int, list[Chunk] | None], Call], last_event: Json | None = None
    ) -> None:
        """End the feed with the result of `store_call(latency_ns, chunks)`. A stream ends with `last_event`."""

        def build_completion(delay_ns: int) -> Call:
            chunks = None if last_event is None else [*self.chunks, (delay_ns, last_event)]
            return store_call(sum(gap_ns for gap_ns, _ in self.chunks) + delay_ns, chunks)

        self._add_part(build_completion)

    def fail(self, error: BaseException) -> None:
        """End the run with `error`."""
        self._last_reservation.fail(error)

    def _add_part(self, build_part: Callable[[int], ReplyPart]) -> None:
        """The delay is fixed before `build_part` runs, since that may write to disk."""
        with self._lock:
            now_ns = time.monotonic_ns()
            reservation, self._open_reservation = self._open_reservation, None
            delay_ns = reservation.freeze_delay() if reservation else max(1, now_ns - self._last_arrival_ns)
            self._last_arrival_ns = now_ns
            part = build_part(delay_ns)
            if reservation:
                reservation.deliver(part)
            else:
                self._backlog.append((delay_ns, part))


class LiveCallThread:
    """The thread in which the live calls of one command run. Create it under `suspend_simulation`."""

    def __init__(self) -> None:
        self._futures: dict[str, Future[None]] = {}
        self._http_clients: dict[ssl.SSLContext | None, httpx2.AsyncClient] = {}
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sim-live", daemon=True)
        Context().run(self._thread.start)

    def create_feed(self, key: str, send: Callable[[LiveFeed], Awaitable[None]]) -> LiveFeed:
        """Return a feed for the call `key`, which runs `send(feed)` in this thread when it is first read."""

        async def send_or_fail(feed: LiveFeed) -> None:
            try:
                await send(feed)
            except BaseException as error:
                feed.fail(error)

        def start_request(feed: LiveFeed) -> None:
            future = self._futures[key] = asyncio.run_coroutine_threadsafe(send_or_fail(feed), self._loop)
            future.add_done_callback(lambda _: self._futures.pop(key, None))

        return LiveFeed(start_request)

    def get_http_client(self, tls_context: ssl.SSLContext | None = None) -> httpx2.AsyncClient:
        """Return the client for coroutines in this thread, which verifies servers as `tls_context` does."""
        if tls_context not in self._http_clients:
            limits = httpx2.Limits(max_connections=None)
            # The program's own client handles cookies, so this one must not add any.
            cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
            self._http_clients[tls_context] = httpx2.AsyncClient(
                verify=tls_context or True, limits=limits, cookies=cookies
            )
        return self._http_clients[tls_context]

    def wait_for_call(self, key: str) -> None:
        """Block until the call `key` is no longer in progress."""
        if future := self._futures.get(key):
            with suspend_simulation():
                wait([future])

    def close(self) -> None:
        """Wait for the calls in progress, and stop the thread."""
        with suspend_simulation():
            try:
                wait(list(self._futures.values()))
                asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _shut_down(self) -> None:
        for client in self._http_clients.values():
            await client.aclose()
        await self._loop.shutdown_asyncgens()
