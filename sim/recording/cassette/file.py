"""The calls and runs of a cassette. Only an index is in memory, so a lookup takes constant time."""

import math
import threading
from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from typing import Any, Self

import msgspec

from sim.codec import Json, hash_bytes
from sim.errors import BadInput
from sim.recording.call import Call, KeyedRequest, Request
from sim.recording.cassette import format1, sharing
from sim.recording.cassette.line_file import DECODE_ERRORS, LineFile, Position
from sim.recording.cassette.lines import (
    FORMAT_VERSION,
    MAX_LINE_BYTES,
    CallLine,
    EndLine,
    Header,
    Line,
    RunLine,
    SharedLine,
    UpdateLine,
)
from sim.recording.versions import get_versions
from sim.text import escape_controls

_MAX_DECODED_LINE_BYTES = 8192
_MAX_DECODED_LINE_COUNT = 8192
_COMMON_FIELDS = [name for name in CallLine.__struct_fields__ if name not in ("request", "reply")]


class Cassette:
    """Use `Cassette.open` to read a cassette, and `Cassette.open_for_writing` to also append to it."""

    def __init__(self, path: Path, writable: bool) -> None:
        self.path = path
        self.file = LineFile(path, writable)
        self.source = ""  # the only source that may append
        self.label = ""  # the name of the source in results
        self.salt = ""
        self.versions: dict[str, str] = {}
        self.has_end = True  # False if lines are missing after the last one
        self.last_call_line = 0
        self.last_format1_line = 0
        self.last_unstored_line = 0  # calls before this line may have been used by runs that are not stored
        self.keys_by_idempotency_key: dict[str, str] = {}  # of the first call that was sent with each
        self.key_variables: set[str] = set()  # of all runs
        self.directories: dict[tuple[str, str], None] = {}  # each placeholder and path of any call
        self.superseded_runs: list[Position] = []
        self._lock = threading.RLock()  # live replies are stored from another thread
        self._calls: dict[str, list[Position]] = {}
        self._calls_by_caller: dict[tuple[str, str, int], list[Position]] = {}
        self._calls_by_request: dict[tuple[str, int], list[Position]] = {}
        self._hashed_call_counts: dict[tuple[str, str, int], int] = {}
        self._runs: dict[str, Position] = {}
        self._run_seeds: dict[Position, int] = {}
        self._shared: dict[str, Position] = {}
        self._decoded_shared: dict[str, SharedLine] = {}
        self._unpacked_sizes: dict[str, int] = {}

    @classmethod
    def open(cls, path: Path, max_line_count: int | None = None) -> Self:
        """Index the first `max_line_count` lines at `path`. Raise `BadInput` if it is not a valid cassette."""
        cassette = cls(path, writable=False)
        cassette.refresh(max_line_count)
        if not cassette.file.line_count:
            raise BadInput(f"{path}:1: an empty cassette. Record into it with --record.")
        return cassette

    @classmethod
    def open_for_writing(
        cls, path: Path, source: str, versions: dict[str, str] | None = None, salt: str = ""
    ) -> Self:
        """Lock the cassette at `path`. A new one gets a header with `source`, `versions` and `salt`.

        Raise `BadInput` if it is locked or damaged, or if it was recorded from another source.
        """
        cassette = cls(path, writable=True)
        try:
            cassette.refresh()
            if not cassette.file.line_count:
                versions = versions or get_versions()
                cassette.append(Header(format=FORMAT_VERSION, source=source, versions=versions, salt=salt))
            if cassette.source != source:
                raise BadInput(
                    f"{path}:1: recorded from `{escape_controls(cassette.source)}`, so `{source}` may not add "
                    "to it. Use the same model source, or record to another file."
                )
        except BaseException:
            cassette.file.close()
            raise
        return cassette

    def close(self, unstored_runs: bool = True) -> None:
        """Write the end line and release the lock. `unstored_runs` is the field of `EndLine`."""
        with self._lock:
            try:
                # Format 1 calls are always treated as used, so reading them changes nothing.
                is_marked = max(self.last_unstored_line, self.last_format1_line) >= self.last_call_line
                is_needed = not self.has_end or (unstored_runs and not is_marked)
                if self.file.is_writable and self.file.line_count > 1 and is_needed:
                    self.append(EndLine(unstored_runs=unstored_runs))
            finally:
                self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._calls)

    def __bool__(self) -> bool:
        return True

    @property
    def is_truncated(self) -> bool:
        """Whether the end of the file is missing. Format 1 shows that only by a partial run line."""
        return not self.has_end or self.file.partial_line.startswith(b'{"kind":"run"')

    def keys(self) -> list[str]:
        """Return the key of each call, in the order of recording."""
        return list(self._calls)

    def find_call(self, key: str, revision: str | None = None, before: float = math.inf) -> Call | None:
        """Return the last call with `key` before line `before`. With `revision`, it must have that revision."""
        for position in reversed(self._calls.get(key, ())):
            if position.line_number < before:
                call = self._read_call(position)
                if revision is None or call.revision in (None, revision):
                    return call
        return None

    def find_occurrences(self, keyed_request: KeyedRequest, before: float = math.inf) -> list[Call]:
        """Return the calls before line `before` with the request identity and draw of `keyed_request`."""
        with self._lock:
            for caller, positions in self._calls_by_caller.items():
                if (caller[0], caller[2]) == (keyed_request.request.endpoint, keyed_request.draw):
                    for position in positions[self._hashed_call_counts.get(caller, 0) :]:
                        call = self._read_call(position)
                        request = Request(call.endpoint, call.request, call.betas)
                        # A stored stand-in has the same request under another key.
                        if call.key == KeyedRequest(request, call.agent, call.draw, call.repeat).key:
                            self._calls_by_request.setdefault(
                                (request.compute_identity(), call.draw), []
                            ).append(position)
                    self._hashed_call_counts[caller] = len(positions)
        positions = self._calls_by_request.get(
            (keyed_request.request.compute_identity(), keyed_request.draw), []
        )
        calls = (self._read_call(position) for position in sorted(positions) if position.line_number < before)
        latest_calls = {(call.key, call.revision): call for call in calls}
        return sorted(latest_calls.values(), key=lambda call: call.line_number)

    def iter_calls(self) -> Iterator[Call]:
        """Yield every call in the order of the file, including earlier calls with the same key."""
        return map(self._read_call, sorted(position for each in self._calls.values() for position in each))

    def iter_similar_calls(self, keyed_request: KeyedRequest, limit: int) -> Iterator[Call]:
        """Yield up to `limit` calls to the endpoint of `keyed_request`, those with its agent and draw first."""
        ranked_positions = (
            (agent != keyed_request.agent, draw != keyed_request.draw, position)
            for (endpoint, agent, draw), positions in self._calls_by_caller.items()
            if endpoint == keyed_request.request.endpoint
            for position in positions
        )
        return (self._read_call(position) for *_, position in nsmallest(limit, ranked_positions))

    def iter_runs(self, superseded: bool = False, seed: int | None = None) -> Iterator[tuple[int, RunLine]]:
        """Yield each current run, or each `superseded` one, after the line number that bounds its calls.

        With `seed`, yield only its runs.
        """
        for position in list(self.superseded_runs if superseded else self._runs.values()):
            if seed is not None and self._run_seeds[position] != seed:
                continue
            run: RunLine = self.file.read_line(position)
            run.scenario = msgspec.Raw(msgspec.json.encode(self._unpack(run.scenario, position)))
            # In format 1, a call that was recorded again comes after its run.
            yield max(position.line_number, self.last_format1_line + 1), run

    def add_call(self, call: Call, durable: bool = True) -> None:
        """Append `call`, which replaces an earlier one with its key. With `durable`, flush it to disk."""
        with self._lock:
            packer = sharing.Packer(self._shared)
            fields = {name: getattr(call, name) for name in _COMMON_FIELDS}
            if call.directories:  # a path is stored only with a call that has it
                data = msgspec.json.encode((call.request, call.reply, call.chunks))
                fields["directories"] = dict(
                    pair
                    for pair in call.directories.items()
                    if any(_encode_text(text) in data for text in pair)
                )
            line = CallLine(request=packer.pack_request(call.request), reply=call.reply, **fields)
            self.append(*packer.lines.values(), line, durable=durable)

    def add_run(self, run: RunLine) -> None:
        """Append `run`."""
        with self._lock:
            packer = sharing.Packer(self._shared)
            scenario = msgspec.json.encode(packer.pack(msgspec.json.decode(run.scenario)))
            journal = msgspec.json.format(run.journal, indent=-1)  # validated, and on one line
            line = msgspec.structs.replace(run, scenario=msgspec.Raw(scenario), journal=msgspec.Raw(journal))
            self.append(*packer.lines.values(), line)

    def append(self, *lines: Line, durable: bool = True) -> None:
        """Write and index `lines`. With `durable`, flush them to disk."""
        with self._lock:
            self.file.append(list(lines), durable)
            self.refresh()

    def refresh(self, max_line_count: int | None = None) -> None:
        """Index up to `max_line_count` lines that were appended since the last call."""
        with self._lock:
            for position, line in islice(self.file.iter_new_lines(), max_line_count):
                try:
                    self._index_line(line, position)
                except DECODE_ERRORS as error:
                    raise self.file.make_damage_error(position.line_number, error) from None

    def _index_line(self, line: Line, position: Position) -> None:
        match line:
            case CallLine():
                _get_reply(line)
                self._compute_unpacked_size(sharing.find_references(bytes(line.request)))
                self._calls.setdefault(line.key, []).append(position)
                self._calls_by_caller.setdefault((line.endpoint, line.agent, line.draw), []).append(position)
                self.last_call_line = position.line_number
                self.directories.update(dict.fromkeys(line.directories.items()))
                if line.idempotency_key:
                    self.keys_by_idempotency_key.setdefault(line.idempotency_key, line.key)
                if line.revision is None:
                    self.last_format1_line = position.line_number
                else:
                    self.has_end = False
            case SharedLine():
                if line.id != sharing.compute_shared_id(line):
                    raise ValueError("a shared value was edited or reordered, and no longer matches its hash")
                size = position.length + self._compute_unpacked_size(sharing.find_dependencies(line))
                self._unpacked_sizes[line.id], self._shared[line.id] = size, position
            case RunLine():
                self._compute_unpacked_size(sharing.find_references(bytes(line.scenario)))
                line.scenario = msgspec.Raw(msgspec.json.encode(self._unpack(line.scenario, position)))
                self.superseded_runs += [self._runs.pop(old) for old in line.supersedes if old in self._runs]
                self._runs.setdefault(compute_run_id(line), position)
                self._run_seeds[position] = line.seed
                self.key_variables.update(line.key_variables)
                self.has_end &= line.format == 1
            case EndLine():
                self.has_end = True
                if line.unstored_runs:
                    self.last_unstored_line = position.line_number
            case UpdateLine():
                self.salt, self.label, self.has_end = line.salt or self.salt, line.label or self.label, False
            case Header() if position.line_number == 1:
                self.source = self.label = line.source
                self.versions, self.salt = line.versions, line.salt
            case _:
                raise ValueError("a second header")

    def _compute_unpacked_size(self, shared_ids: list[str]) -> int:
        """References can nest, so a few lines could otherwise expand to an unbounded size."""
        try:
            size = sum([self._unpacked_sizes[shared_id] for shared_id in shared_ids])
        except KeyError as missing:
            raise ValueError(f"it needs the shared value {missing}, which no earlier line holds") from None
        if size > MAX_LINE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_LINE_BYTES >> 20} MiB")
        return size

    def _read_call(self, position: Position) -> Call:
        line: CallLine = self.file.read_line(position)

        def load_request() -> Json:
            if not isinstance(request := self._unpack(line.request, position), dict):
                raise self.file.make_damage_error(position.line_number, "its request is not an object")
            return request

        fields = msgspec.structs.asdict(line)
        del fields["request"]
        fields.update(load_request=load_request, reply=_get_reply(line), line_number=position.line_number)
        return Call(**fields)

    def _unpack(self, packed_json: msgspec.Raw, position: Position) -> Any:
        try:
            return sharing.unpack(msgspec.json.decode(packed_json), self._read_shared)
        except (*DECODE_ERRORS, KeyError, TypeError) as error:
            raise self.file.make_damage_error(position.line_number, error) from None

    def _read_shared(self, shared_id: str) -> SharedLine:
        """Each turn of a conversation needs the lines of all earlier turns, so short lines stay decoded."""
        if (line := self._decoded_shared.get(shared_id)) is None:
            line = self.file.read_line(position := self._shared[shared_id])
            if position.length <= _MAX_DECODED_LINE_BYTES:
                if len(self._decoded_shared) >= _MAX_DECODED_LINE_COUNT:
                    self._decoded_shared.clear()
                self._decoded_shared[shared_id] = line
        return line


def compute_run_id(run: RunLine) -> str:
    """Return a hash of the inputs and the outcome of `run`, whose scenario is unpacked."""
    scenario = msgspec.json.decode(run.scenario)
    return hash_bytes(
        msgspec.json.encode((scenario, run.seed, run.draws, run.digest, run.error, run.returned))
    )[:20]


def _encode_text(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _get_reply(line: CallLine) -> Json:
    if line.reply is None:
        return format1.assemble_reply(event for _, event in line.chunks or ())
    return line.reply
