"""Dot-separated subjects, and the patterns that match them: `*` is one token, `>` all that follow."""

from functools import lru_cache

# No wildcard matches a subject that starts with `$`, so a catch-all consumer does not receive its own dead letters.
DEAD_LETTER = "$dead_letter"
INVALID = "$invalid"


@lru_cache(maxsize=4096)
def has_wildcard(pattern: str) -> bool:
    """Return True if `pattern` has a wildcard. Raise `ValueError` if it is malformed."""
    tokens = pattern.split(".")
    if "" in tokens:
        raise ValueError(f"the subject {pattern!r} has an empty token: write it like 'orders.new'")
    if ">" in tokens[:-1]:
        raise ValueError(f"'>' may only end a pattern: in {pattern!r}, use '*' for one token")
    return "*" in tokens or tokens[-1] == ">"


def have_common_subject(left: str, right: str) -> bool:
    """Return True if some subject matches both of the patterns `left` and `right`."""
    left_tokens, right_tokens = left.split("."), right.split(".")
    for pair in zip(left_tokens, right_tokens, strict=False):
        if ">" in pair:
            return True
        if pair[0] != pair[1] and "*" not in pair:
            return False
    return len(left_tokens) == len(right_tokens)


class _Node[T]:
    __slots__ = ("children", "values")

    def __init__(self) -> None:
        self.children: dict[str, _Node[T]] = {}
        self.values: dict[T, None] = {}


class SubjectIndex[T]:
    """Maps patterns to values. The time of a lookup does not depend on the number of patterns.

    No wildcard matches a subject that starts with one of `reserved_prefixes`.
    """

    __slots__ = ("_literals", "_match_cache", "_reserved_prefixes", "_wildcard_root")

    def __init__(self, reserved_prefixes: tuple[str, ...] = ("$",)) -> None:
        self._reserved_prefixes = reserved_prefixes
        self._literals: dict[str, dict[T, None]] = {}
        self._wildcard_root: _Node[T] | None = None
        self._match_cache: dict[str, tuple[T, ...]] = {}

    def add(self, pattern: str, value: T) -> None:
        """Add `value` under `pattern`. Raise `ValueError` if `pattern` is malformed."""
        self._get_values(pattern)[value] = None

    def remove(self, pattern: str, value: T) -> None:
        """Remove `value` from `pattern`. Raise `KeyError` if it was not added."""
        values = self._get_values(pattern)
        del values[value]
        if not values:
            self._literals.pop(pattern, None)

    def _get_values(self, pattern: str) -> dict[T, None]:
        self._match_cache.clear()
        if not has_wildcard(pattern):
            return self._literals.setdefault(pattern, {})
        node = self._wildcard_root = self._wildcard_root or _Node()
        for token in pattern.split("."):
            node = node.children.setdefault(token, _Node())
        return node.values

    def has_literal(self, subject: str) -> bool:
        """Return True if `subject` itself was added, and not only a pattern that matches it."""
        return subject in self._literals

    def match(self, subject: str) -> tuple[T, ...]:
        """Return each value that has a pattern matching `subject`, once."""
        literal = self._literals.get(subject, ())
        if self._wildcard_root is None or subject.startswith(self._reserved_prefixes):
            return tuple(literal)
        if subject not in self._match_cache:
            self._match_cache[subject] = self._search_trie(
                self._wildcard_root, subject, dict.fromkeys(literal)
            )
        return self._match_cache[subject]

    def _search_trie(self, root: _Node[T], subject: str, matches: dict[T, None]) -> tuple[T, ...]:
        level = [root]
        for token in subject.split("."):
            for node in level:
                if ">" in node.children:
                    matches |= node.children[">"].values
            level = [node.children[key] for node in level for key in (token, "*") if key in node.children]
        for node in level:
            matches |= node.values
        return tuple(matches)
