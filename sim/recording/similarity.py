"""Finds the recorded call that a changed request most likely replaces."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import msgspec

from sim.codec import Json
from sim.recording.call import Call

_MAX_CANDIDATE_COUNT = 16  # calls keep roughly their order, and a limit keeps a long run's matching linear
_MAX_COMPARED_BYTES = 4096  # at each end of a request
_TARGET_FIELDS = ("function", "method", "server")
_find_words = re.compile(rb"[\w\x80-\xff]+").findall


class _Summary(NamedTuple):
    target: list[object]
    words: set[object]


def compute_jaccard_index[T](left: set[T], right: set[T]) -> float:
    """Return the share of the items in `left` or `right` that are in both."""
    return len(left & right) / (len(left | right) or 1)


class UnpairedCalls:
    """Those of `calls` that no other call has been paired with yet."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.by_key = {call.key: call for call in calls}
        self._keys_by_caller: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._summaries: dict[str, _Summary] = {}  # unpacking a long conversation is slow
        for call in self.by_key.values():
            self._keys_by_caller[call.agent, call.endpoint][call.key] = None

    def pop_call(self, key: str) -> Call | None:
        """Remove and return the call with `key`, if there is one."""
        if call := self.by_key.pop(key, None):
            del self._keys_by_caller[call.agent, call.endpoint][key]
            self._summaries.pop(key, None)
        return call

    def pop_most_similar(self, agent: str, endpoint: str, request: Json) -> Call | None:
        """Remove and return the one of the first few calls by `agent` to `endpoint` that is most like `request`."""
        target, words = _summarize_request(request)
        keys = (
            key for key in self._keys_by_caller[agent, endpoint] if self._get_summary(key).target == target
        )
        best_key = max(
            islice(keys, _MAX_CANDIDATE_COUNT),
            key=lambda key: compute_jaccard_index(words, self._get_summary(key).words),
            default="",
        )
        return self.pop_call(best_key)

    def _get_summary(self, key: str) -> _Summary:
        if key not in self._summaries:
            self._summaries[key] = _summarize_request(self.by_key[key].request)
        return self._summaries[key]


def _summarize_request(request: Json) -> _Summary:
    params, data = request.get("params"), msgspec.json.encode(request)
    target = [*map(request.get, _TARGET_FIELDS), isinstance(params, dict) and params.get("name")]
    words = _find_words(data[:_MAX_COMPARED_BYTES] + b" " + data[_MAX_COMPARED_BYTES:][-_MAX_COMPARED_BYTES:])
    # The turns of one conversation may have the same words, and differ in their number.
    lengths = [(name, len(value)) for name, value in request.items() if isinstance(value, list)]
    return _Summary(target, {*words, *lengths})
