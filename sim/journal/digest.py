"""Hashes and compares journals by the JSON of their events."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec

from sim.journal.events import Event

_encoder = msgspec.json.Encoder()
_DIGEST_BATCH_SIZE = 4096


def compute_digest(events: Sequence[Event]) -> str:
    """Return the hexadecimal SHA-256 of `events` as JSON Lines."""
    hasher = sha256()
    for start in range(0, len(events), _DIGEST_BATCH_SIZE):
        hasher.update(_encoder.encode_lines(events[start : start + _DIGEST_BATCH_SIZE]))
    return hasher.hexdigest()


def find_first_difference(left_events: Sequence[Event], right_events: Sequence[Event]) -> int | None:
    """Return the first index at which `left_events` and `right_events` differ or one ends, or else None."""
    for index, (left_event, right_event) in enumerate(zip(left_events, right_events, strict=False)):
        if _encoder.encode(left_event) != _encoder.encode(right_event):
            return index
    return None if len(left_events) == len(right_events) else min(len(left_events), len(right_events))
