"""A request, its cassette key, and its recorded reply."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from sim.codec import Json, encode_canonical, hash_bytes
from sim.journal.events import Usage
from sim.recording.idempotency import split_idempotency_keys
from sim.recording.redaction import Redactor, skip_name_scan

OUTSIDE = "outside"  # the endpoint of a `sim.recorded` function
_PROPERTIES = b'"properties"'

Chunk = tuple[int, Json]  # the nanoseconds since a stream's previous event, and the next event


class Request:
    """The parts of a call that determine its reply: an `endpoint`, a JSON `body` and the names of `betas`.

    With a `redactor`, `stored_body`, `data` and `hash` are computed without credentials, and without
    the project's absolute paths.
    """

    __slots__ = ("betas", "body", "data", "directories", "endpoint", "hash", "stored_body")

    def __init__(
        self, endpoint: str, body: Json, betas: tuple[str, ...] = (), redactor: Redactor | None = None
    ) -> None:
        self.endpoint = endpoint
        self.betas = betas
        self.body = self.stored_body = body
        self.data = encode_canonical((endpoint, betas, body))
        self.directories = directories = redactor.directories if redactor else None
        if directories and directories.hider.may_change(self.data):
            body = self.stored_body = directories.hider.replace(body)
            self.data = encode_canonical((endpoint, betas, body))
        self.hash = hash_bytes(self.data)
        if redactor and redactor.may_contain_secret(self.data, self.hash):
            if (redacted_body := redactor.redact(body, fills_missing=True)) == body:
                skip_name_scan(self.hash)
            else:
                self.stored_body = redacted_body
                self.data = encode_canonical((endpoint, betas, redacted_body))
                self.hash = hash_bytes(self.data)

    def compute_identity(self) -> str:
        """Return a hash that is equal for requests which differ only in their idempotency keys."""
        return hash_bytes(encode_canonical((self.endpoint, split_idempotency_keys(self.stored_body)[0])))

    def hash_property_order(self) -> str:
        """Return a hash of the order of the properties in the body's JSON Schemas, which `hash` ignores."""
        if _PROPERTIES not in self.data:
            return ""
        fields = [
            msgspec.json.encode({name: value})
            for name, value in self.stored_body.items()
            if type(value) in (dict, list)
        ]
        return _hash_property_order(*[field for field in fields if _PROPERTIES in field])


@lru_cache(maxsize=64)  # requests repeat their tools and output schemas
def _hash_property_order(*fields: bytes) -> str:
    body = {name: value for field in fields for name, value in msgspec.json.decode(field).items()}
    orders = list(_iter_property_orders(body))
    return hash_bytes(encode_canonical(orders))[:12] if orders else ""


def _iter_property_orders(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if isinstance(properties := value.get("properties"), dict):
            yield list(properties)
        value = [value[name] for name in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _iter_property_orders(item)


class Call(msgspec.Struct, kw_only=True):
    """A request and its reply, without credentials."""

    key: str
    agent: str
    endpoint: str
    betas: tuple[str, ...]
    draw: int
    repeat: int
    load_request: Callable[[], Json]  # a replay does not need the request, so it is unpacked on demand
    latency_ns: int
    reply: Json
    status: int = 200
    headers: dict[str, str] = {}
    chunks: list[Chunk] | None = None
    usage: tuple[Usage, ...] = ()  # what was billed, if the reply's own token counts do not show all of it
    # A hash of the inputs that `key` ignores, such as the order of schema properties. None in format 1.
    revision: str | None = ""
    idempotency_key: str = ""  # a hash of the generated key that a real effect was sent with
    is_redacted: bool = False  # `reply` has a placeholder in place of a credential
    directories: dict[str, str] = {}  # by placeholder, the absolute paths of the checkout that made the call
    line_number: int = 0  # in the cassette that it was read from
    original_reply: Json | None = (
        None  # with its credentials, or with the paths of this checkout; never stored
    )

    @property
    def request(self) -> Json:
        return self.load_request()

    @property
    def visible_reply(self) -> Json:
        """The reply that the caller receives."""
        return self.reply if self.original_reply is None else self.original_reply


class KeyedRequest:
    """Occurrence number `repeat` of `request` from `agent` in `draw`. `namespace` is mixed into the key."""

    __slots__ = (
        "agent",
        "draw",
        "idempotency_key",
        "identity",
        "key",
        "namespace",
        "repeat",
        "request",
        "revision",
    )

    def __init__(self, request: Request, agent: str, draw: int, repeat: int, namespace: str = "") -> None:
        self.request = request
        self.agent = agent
        self.draw = draw
        self.repeat = repeat
        self.namespace = namespace
        self.revision = self.idempotency_key = ""
        # The scripted model draws from `identity`, so that changing one rate affects no other value.
        self.identity = f"{request.hash}/{draw}/{repeat}/{agent}"
        self.key = hash_bytes(f"{namespace}/{self.identity}".encode())

    def build_call(self, reply: Json, latency_ns: int, **fields: Any) -> Call:
        """Return the call in which `reply` arrived after `latency_ns`. `fields` are further `Call` fields."""
        request = self.request
        return Call(
            key=self.key,
            agent=self.agent,
            endpoint=request.endpoint,
            betas=request.betas,
            draw=self.draw,
            repeat=self.repeat,
            load_request=lambda: request.stored_body,
            latency_ns=latency_ns,
            reply=reply,
            revision=self.revision,
            idempotency_key=self.idempotency_key,
            directories=request.directories.paths if request.directories else {},
            is_redacted=fields.get("original_reply") not in (None, reply),
            **fields,
        )


def get_draw(seed: int, draws: int | None) -> int:
    """Return the index of the model sample that `seed` uses when `draws` samples serve all seeds."""
    return seed if draws is None else seed % draws
