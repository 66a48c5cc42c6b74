"""Recognizes the commands that publish, deliver or acknowledge a message."""

from collections.abc import Callable
from typing import Any

from fakeredis._helpers import SimpleError

from sim.journal.context import Actor
from sim.servers.context import ServerContext
from sim.servers.payload import Payload, decode_text
from sim.servers.redis.database import Database
from sim.servers.redis.lists import Lists
from sim.servers.redis.streams import EntryPayload, Streams
from sim.servers.redis.topics import Topics

PUBLISH_COMMANDS = ("xadd", "publish", "spublish", "lpush", "rpush", "lpushx", "rpushx")
_MOVE_COMMANDS = ("lmove", "blmove", "rpoplpush", "brpoplpush")
LIST_READ_COMMANDS = ("lpop", "rpop", "blpop", "brpop", "lmpop", "blmpop", *_MOVE_COMMANDS)


class Messaging:
    """The messages in one database. The parameters are those of `Channels`."""

    def __init__(
        self, context: ServerContext, database: Database, index: int, on_delayed_write: Callable[[], None]
    ) -> None:
        self.topics = Topics(context, database, index, on_delayed_write)
        self._lists = Lists(context, database, index, on_delayed_write)
        self._streams = Streams(context, database, index, on_delayed_write)
        self._context = context
        self._database = database
        self._index = index

    def publish(self, actor: Actor, name: str, key: bytes, options: list[bytes], values: list[bytes]) -> Any:
        """Execute the command `name` of `actor`, which writes `values` to `key` with `options`. Return its reply."""
        if self._context.try_crash(actor):
            return None
        if name == "xadd":
            return self._streams.publish(actor, name, key, EntryPayload(options, values))
        channels = self.topics if name.endswith("publish") else self._lists
        return [channels.publish(actor, name, key, Payload(value)) for value in values][-1]

    def acknowledge(self, actor: Actor, name: str, arguments: list[bytes], execute: Callable[[], Any]) -> Any:
        """Execute the XACK or LREM `name` of `actor` with `arguments`, by `execute`. Return its reply.

        The reply counts a dropped ack, so that the client cannot detect the loss.
        """
        key = arguments[0]
        if name == "lrem":
            if not self._lists.begin_removal(key, arguments[2]):
                return 1
            count = execute()
            self._lists.end_removal(actor, key, arguments[2], count)
            return count
        if not self._streams.has_consumer_group(key, arguments[1]):
            return execute()
        group, ids = self._streams.get_consumer_group(key, arguments[1]), arguments[2:]
        accepted = [id for id in ids if actor.alive and self._streams.acknowledge(actor, group, id)]
        if accepted == ids:
            return execute()
        count = self._database.execute(self._index, name, *arguments[:2], *accepted) if accepted else 0
        return count if isinstance(count, SimpleError) else count + len(ids) - len(accepted)

    def filter_reply(
        self, actor: Actor, name: str, arguments: list[bytes], keys: list[bytes], reply: Any
    ) -> Any:
        """Journal the deliveries to `actor` in the `reply` to the command `name` with `arguments` and `keys`.

        Return `reply` without the messages that a fault dropped, or None if that leaves a read with none.
        """
        streams = self._streams
        if name in LIST_READ_COMMANDS:
            for key in keys[:1] if name in _MOVE_COMMANDS else keys:
                self._lists.add_reader(key)
                self._lists.get_group(key, decode_text(key)).confirm_processed(actor)  # it asks for more
            return None if reply is None else self._filter_elements(actor, name, keys, reply)
        if name in ("xread", "xreadgroup"):
            return self._filter_streams(actor, name, arguments, keys, reply)
        if name in ("xclaim", "xautoclaim"):
            group = streams.get_consumer_group(keys[0], arguments[1])
            records = streams.filter_records(
                actor, keys[0], group, reply if name == "xclaim" else reply[1], True
            )
            return records if name == "xclaim" else [reply[0], records, *reply[2:]]
        if name == "xgroup create":
            streams.get_consumer_group(*arguments[:2])
        elif name == "xgroup destroy" and reply:
            streams.delete_consumer_group(*arguments[:2])
        elif name == "xackdel":
            for id in arguments[-len(reply) :]:
                streams.acknowledge(actor, streams.get_consumer_group(*arguments[:2]), id)
        return reply

    def finish_write(self, name: str, keys: list[bytes]) -> None:
        """Settle the list elements that the completed command `name` removed from `keys`."""
        for key in keys if name in ("ltrim", "lset", "del", "unlink") else ():
            self._lists.discard_removed(key, name)

    def _filter_elements(self, actor: Actor, name: str, keys: list[bytes], reply: Any) -> Any:
        has_key = name in ("blpop", "brpop", "lmpop", "blmpop")
        key, popped = reply if has_key else (keys[0], reply)
        destination = keys[1] if name in _MOVE_COMMANDS else None
        values = [popped] if isinstance(popped, bytes) else popped
        sent = [value for value in values if self._lists.deliver(actor, key, value, values, destination)]
        if len(sent) == len(values):
            return reply
        return ([key, sent] if has_key else sent) if sent else None

    def _filter_streams(
        self, actor: Actor, name: str, arguments: list[bytes], keys: list[bytes], reply: Any
    ) -> Any:
        streams, sent = self._streams, dict(reply or ())
        has_ack = name == "xreadgroup" and b"NOACK" not in map(bytes.upper, arguments[3 : -2 * len(keys)])
        for key in keys:
            if name == "xreadgroup":
                group = streams.get_consumer_group(key, arguments[1])
            else:
                group = streams.get_group(key, f"{actor.name}:{decode_text(key)}", has_acks=False)
            group.confirm_processed(actor)  # it asks for more
            if sent.get(key):
                sent[key] = streams.filter_records(actor, key, group, sent[key], has_ack)
                if not sent[key]:
                    del sent[key]
        if not reply:
            return reply
        return (sent if isinstance(reply, dict) else [list(item) for item in sent.items()]) or None
