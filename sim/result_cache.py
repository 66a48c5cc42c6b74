"""The results of pure functions, by a hash of their arguments. A forked run passes new ones to its parent."""

from collections.abc import Mapping

_MAX_SIZE = 16 << 20  # a larger parent takes longer to fork
_ENTRY_SIZE = 150  # of a key and its slot

_results: dict[str, bytes] = {}
new_results: dict[str, bytes] = {}  # since the last `merge_results`; a child sends these
_size = 0

find_result = _results.get


def store_result(key: str, result: bytes = b"") -> None:
    """Make `find_result(key)` return `result`, until the cache is full and is emptied."""
    global _size
    size = _ENTRY_SIZE + len(result)
    if _size + size > _MAX_SIZE:
        _results.clear()
        new_results.clear()
        _size = 0
    if size <= _MAX_SIZE:
        _size += size
        _results[key] = new_results[key] = result


def merge_results(results: Mapping[str, bytes]) -> None:
    """Store the `results` of a child, which later children then inherit."""
    for key, result in results.items():
        store_result(key, result)
    new_results.clear()
