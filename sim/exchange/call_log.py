"""Keeps the requests and replies of one run, of which the journal has only hashes."""

import msgspec

from sim.codec import Json
from sim.recording.call import Call, Chunk, Request

_BLOCK_BYTES = 4096


class RequestData(msgspec.Struct, frozen=True):
    """The `data` of a `Request`, in `blocks` that it shares with the requests which start as it does."""

    blocks: tuple[bytes, ...]

    def __repr__(self) -> str:
        return f"<{sum(map(len, self.blocks)):,} bytes>"

    def decode_body(self) -> Json:
        """Return a new copy of the request's body."""
        body: Json = msgspec.json.decode(b"".join(self.blocks))[-1]
        return body


class LoggedCall(msgspec.Struct):
    """One call, without credentials. `reply` is what its caller received, after any fault."""

    endpoint: str
    name: str
    agent: str
    start_ns: int
    request_data: RequestData
    end_index: int | None = None  # of its last event; None while it is in progress
    status: int = 0
    reply: Json | None = None
    chunks: list[Chunk] | None = None

    @property
    def request(self) -> Json:
        return self.request_data.decode_body()

    def set_reply(self, call: Call) -> None:
        """Take the reply of `call`. Only the output of a process is in its stream events alone."""
        self.status, self.reply = call.status, call.reply if call.is_redacted else call.visible_reply
        self.chunks = call.chunks if self.endpoint == "process" else None


class CallLog:
    """The calls of a run, in the order in which they started."""

    def __init__(self) -> None:
        self.calls: list[LoggedCall] = []
        self._blocks: dict[bytes, bytes] = {}

    def add_call(self, request: Request, name: str, agent: str, start_ns: int) -> LoggedCall:
        """Append and return the call `name`, in which `agent` sent `request` at `start_ns`."""
        data, directories = request.data, request.directories
        if directories and directories.expander.may_change(data):
            data = msgspec.json.encode([directories.expander.replace(request.stored_body)], order="sorted")
        blocks: tuple[bytes, ...] = (data,)
        if len(data) > _BLOCK_BYTES:  # each request repeats its conversation, so copies would be quadratic
            pieces = (data[offset : offset + _BLOCK_BYTES] for offset in range(0, len(data), _BLOCK_BYTES))
            blocks = tuple(self._blocks.setdefault(piece, piece) for piece in pieces)
        self.calls.append(LoggedCall(request.endpoint, name, agent, start_ns, RequestData(blocks)))
        return self.calls[-1]
