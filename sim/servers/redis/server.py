"""One Redis server: its data, its blocked clients and its expiry timer."""

import time
from asyncio import Handle
from collections.abc import Callable
from contextvars import Context
from math import ceil

from sim.servers.context import ServerContext
from sim.servers.redis.database import Database
from sim.servers.redis.messaging import Messaging


class RedisServer:
    """The state of one server in `context`."""

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        self.database = Database()
        # By database index and key, oldest first. Each function retries a command, unless its queue
        # is in the set of those that were found empty.
        self.blocked: dict[tuple[int, bytes], dict[Callable[[set[object]], None], None]] = {}
        self._messaging: dict[int, Messaging] = {}
        self._expiry_timer: Handle | None = None

    def get_messaging(self, index: int) -> Messaging:
        """Return the messages of the database `index`."""
        if index not in self._messaging:
            self._messaging[index] = Messaging(self.context, self.database, index, self.finish_command)
        return self._messaging[index]

    def finish_command(self) -> None:
        """Retry the commands that are blocked on a changed key, and schedule the next expiry notification."""
        changed_keys = self.database.changed_keys
        while changed_keys:
            key = next(iter(changed_keys))
            del changed_keys[key]
            empty_queues: set[object] = set()
            for retry in list(self.blocked.get(key, ())):
                retry(empty_queues)
        if self.database.config.get(b"notify-keyspace-events"):
            self._schedule_expiry()

    def _schedule_expiry(self) -> None:
        """fakeredis expires a key when a command runs, which is too late for a subscriber."""
        if self._expiry_timer:
            self._expiry_timer.cancel()
        if deadlines := [each._expiry_heap[0][0] for each in self.database.dbs.values() if each._expiry_heap]:
            delay_ms = max(0, ceil((min(deadlines) - time.time()) * 1000)) + 1
            self._expiry_timer = self.context.loop.call_later_ns(
                delay_ms * 10**6, self._expire_keys, context=Context()
            )

    def _expire_keys(self) -> None:
        self.database.remove_expired_keys()
        self._schedule_expiry()
