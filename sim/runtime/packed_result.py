"""The form in which the result of a run passes between processes."""

import copy
from typing import NamedTuple, Self

from sim.codec import decode, encode
from sim.exchange.source import Source
from sim.journal.events import AnyEvent
from sim.recording.call import KeyedRequest
from sim.recording.miss import CassetteMiss
from sim.runtime.result import RunResult


class PackedResult(NamedTuple):
    result: RunResult
    journal: bytes  # a pickle would change the digest: msgspec omits a default only if it is the same object
    miss: tuple[KeyedRequest, str] | None  # a pickle would search the cassette, for a message that few read

    @classmethod
    def pack(cls, result: RunResult) -> Self:
        """Return the form of `result` to pickle."""
        error = result.error
        miss = (error.keyed_request, error.advice) if isinstance(error, CassetteMiss) else None
        return cls(
            copy.replace(result, events=[], error=None if miss else error), encode(result.events), miss
        )

    def unpack(self, source: Source) -> RunResult:
        """Return the result, of a run whose calls a copy of `source` answered."""
        error = CassetteMiss(self.miss[0], source.cassette, self.miss[1]) if self.miss else self.result.error
        return copy.replace(self.result, events=decode(self.journal, list[AnyEvent]), error=error)
