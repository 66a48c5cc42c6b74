"""What may answer the external calls of one command: a cassette, offline code, or real hosts."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self
lazy import uuid

import msgspec

from sim.errors import BadInput
from sim.kernel import suspend_simulation
from sim.recording.call import Call, KeyedRequest
lazy from sim.exchange.live import LiveCallThread
lazy from sim.recording.cassette import Cassette
lazy from sim.recording.cassette.lines import UpdateLine

SCRIPTED = "scripted"


class Spend(msgspec.Struct, frozen=True):
    """The cost of the live model calls so far. `dollars` is None if any model had no price."""

    calls: int = 0
    tokens: int = 0
    dollars: float | None = 0.0


class Source:
    """A context manager that is shared by the runs of one command.

    `name` is `SCRIPTED`, or the label of the live model. `record` is a cassette to read and append to, and
    `cassette` one to only read. `draws` is the number of model samples for all seeds.
    `effects` says when an effect may be real. `stand_ins` overrides whether a `stand_in` answers a call that
    the cassette lacks. `format_version=1` selects the rules under which
    results of that format were computed. `on_spend` is called after each live model call.

    Raises `BadInput` for an invalid combination, or a cassette that cannot be used.
    """

    def __init__(
        self,
        name: str = SCRIPTED,
        *,
        record: Path | None = None,
        cassette: Path | None = None,
        draws: int | None = None,
        effects: Literal["never", "before_fault", "always"] = "never",
        stand_ins: bool | None = None,
        format_version: int = 2,
        on_spend: Callable[[Spend], None] | None = None,
    ) -> None:
        if record and cassette:
            raise BadInput("--record also reads its file, and --cassette only reads. Give one of them.")
        if name != SCRIPTED and not (record or cassette):
            raise BadInput("live calls are always recorded. Name a file to record to.")
        if draws is not None and draws < 1:
            raise BadInput(f"draws must be at least 1, got {draws}.")
        self.before: float = math.inf  # calls from this line on are ignored
        self.draws = draws
        self.records = record is not None
        self.replays = cassette is not None
        self.is_live = self.records and name != SCRIPTED
        self.effects = effects if self.records else "never"
        self.stand_ins = stand_ins
        self.format_version = format_version
        self.spend = Spend()
        self.budget_usage: dict[
            str, Any
        ] = {}  # kept by the budget; plain data, so that a child can return it
        self.keeps_calls = False  # results have `calls()`, which only a caller in Python can use
        self.unstored_run_count = 0
        self.cassette: Cassette | None = None
        self.salt_override: str | None = None
        self._on_spend = on_spend
        self._live_thread: LiveCallThread | None = None
        if record:
            self.cassette = Cassette.open_for_writing(
                record, name, salt=_create_salt() if self.is_live else ""
            )
        elif cassette:
            self.cassette = Cassette.open(cassette)
        self.key_variables = sorted(self.cassette.key_variables) if self.cassette else []
        self.initial_line_count = self.cassette.file.line_count if self.cassette else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for the live calls in progress, which are billed, and release the cassette's lock."""
        try:
            self.stop_live_thread()
        finally:
            if self.cassette:
                self.cassette.close(self.has_unstored_runs)

    @property
    def has_unstored_runs(self) -> bool:
        """Whether runs that the cassette does not store may have used its calls."""
        # The runs of a sweep that need no new call are all executed by its workers.
        return self.unstored_run_count > 0 or self.effects == "never"

    def stop_live_thread(self) -> None:
        """Wait for the live calls in progress. Call this before a fork, and before a forked child exits."""
        live_thread, self._live_thread = self._live_thread, None
        if live_thread:
            live_thread.close()

    def get_child_state(self) -> tuple[Spend, dict[str, Any]]:
        """Return what a forked child passes to `merge_child_state` in its parent."""
        return self.spend, self.budget_usage

    def merge_child_state(self, state: tuple[Spend, dict[str, Any]]) -> None:
        """Take over the spending in `state`, and index the lines that the child appended."""
        self.spend, self.budget_usage = state
        if self.records and self.cassette:
            self.cassette.refresh()

    @property
    def name(self) -> str:
        """The label of the model that answered."""
        return self.cassette.label if self.cassette else SCRIPTED

    @property
    def is_scripted(self) -> bool:
        return self.name == SCRIPTED

    @property
    def salt(self) -> str:
        """The value that is mixed into each run's entropy, so that two recordings send different UUIDs."""
        return (
            (self.cassette.salt if self.cassette else "")
            if self.salt_override is None
            else self.salt_override
        )

    @property
    def recorded_at_ns(self) -> int | None:
        """The Unix time at which the cassette got its salt, or None if it has none."""
        return salt.time * 10**6 if self.salt and (salt := uuid.UUID(self.salt)).version == 7 else None

    def add_salt(self) -> bool:
        """Give the cassette a salt before a real effect. Return False if it has one, or cannot have one."""
        assert self.cassette
        if self.cassette.salt or self.cassette.last_format1_line:  # format 1 requests contain unsalted values
            return False
        with suspend_simulation():
            self.cassette.append(UpdateLine(salt=_create_salt()))
        return True

    def set_name(self, name: str) -> None:
        """Label the cassette as recorded from `name`."""
        assert self.cassette
        with suspend_simulation():
            self.cassette.append(UpdateLine(label=name))

    def add_spend(self, tokens: int, dollars: float | None) -> None:
        """Count one live model call that used `tokens` and cost `dollars`."""
        total = None if dollars is None or self.spend.dollars is None else self.spend.dollars + dollars
        self.spend = Spend(self.spend.calls + 1, self.spend.tokens + tokens, total)
        if self._on_spend:
            self._on_spend(self.spend)

    def find_call(self, key: str, revision: str | None = None) -> Call | None:
        """Return the recorded call with `key` and, if it is given, `revision`."""
        if self.cassette is None:
            return None
        if self._live_thread:
            self._live_thread.wait_for_call(key)  # an earlier run may have failed during this call
        call = self.cassette.find_call(key, revision, self.before)
        # An explanation varies a stored run, and may need calls that later runs recorded.
        return self.cassette.find_call(key, revision) if call is None and self.stand_ins else call

    def find_substitute(self, keyed_request: KeyedRequest) -> Call | None:
        """Return a call that answers `keyed_request` in place of a miss. Only a forecast has one."""
        return None

    def store_call(self, call: Call, durable: bool) -> None:
        """Append `call` to the cassette, if this source records. With `durable`, flush it to disk."""
        if self.records and self.cassette:
            with suspend_simulation():
                self.cassette.add_call(call, durable)

    def get_live_thread(self) -> LiveCallThread:
        """Return the thread for live calls, which starts on first use."""
        if self._live_thread is None:
            with suspend_simulation():
                self._live_thread = LiveCallThread()
        return self._live_thread


def _create_salt() -> str:
    return uuid.uuid7().hex  # it also holds the time of the recording
