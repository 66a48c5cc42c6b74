"""The kinds of line in a cassette."""

from typing import Annotated, Any

import msgspec

from sim.codec import Count, Index
from sim.journal.events import Usage

FORMAT_VERSION = 2
MAX_LINE_BYTES = 2**30
HEADER_START = b'{"kind":"cassette"'

Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Salt = Annotated[str, msgspec.Meta(pattern="^([0-9a-f]{32})?$")]


class _Line(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"):
    pass


class Header(_Line, kw_only=True, tag="cassette", forbid_unknown_fields=False):
    format: int
    source: str
    versions: dict[str, str]
    salt: Salt = ""


class UpdateLine(_Line, kw_only=True, tag="update"):
    """Sets what was not known when the header was written."""

    salt: Salt = ""
    label: str = ""  # the name of the source, if its calls went to another server than the header says


class SharedLine(_Line, kw_only=True, tag="shared"):
    """A value that later lines refer to by its hash."""

    id: str
    after: str | None = None  # the value is a list that continues this earlier one
    as_text: bool = False  # it represents its own JSON text, so that the files inside a task are shared
    joined: bool = False  # the list represents the concatenation of its strings
    value: Any


class CallLine(_Line, kw_only=True, tag="call"):
    """A `Call`. Format 1 has no `revision`, and a stream in format 1 has `chunks` but no `reply`."""

    key: str
    agent: str
    draw: int
    repeat: Index = 0
    endpoint: str = "/v1/messages"
    betas: tuple[str, ...] = ()
    revision: str | None = None
    request: msgspec.Raw
    latency_ns: Nanoseconds
    status: Annotated[int, msgspec.Meta(ge=100, le=999)] = 200
    headers: dict[str, str] = {}
    reply: dict[str, Any] | None = None
    chunks: list[tuple[Nanoseconds, dict[str, Any]]] | None = None
    usage: tuple[Usage, ...] = ()
    idempotency_key: str = ""
    is_redacted: bool = False
    directories: dict[str, str] = {}


class RunLine(_Line, tag="run"):
    """What a replay needs besides the calls. `scenario` and `journal` are each one JSON value."""

    scenario: msgspec.Raw
    seed: int
    draws: Count | None
    digest: str
    journal: msgspec.Raw
    code: dict[str, str] = {}  # the SHA-256 of each of the user's files, by relative path
    versions: dict[str, str] = {}
    error: str | None = None
    format: int = 1
    salt: Salt = ""
    returned: str | None = None  # the JSON of the value that `main` returned, or its hash
    key_variables: tuple[str, ...] = ()  # the names of the secret environment variables that it read
    scenario_file: str | None = None  # from which `sim cassette update` resolves the scenario again
    overrides: list[dict[str, Any]] = []  # of that file, by dotted key
    supersedes: tuple[str, ...] = ()  # the ids of earlier runs that this one replaces


class EndLine(_Line, kw_only=True, tag="end"):
    """The last line that each command writes, so that a truncated file can be detected."""

    unstored_runs: bool = False  # the command used calls in runs that have no `RunLine`, as a sweep does


Line = Header | UpdateLine | SharedLine | CallLine | RunLine | EndLine

decode_line = msgspec.json.Decoder(Line).decode
encode_lines = msgspec.json.Encoder().encode_lines
