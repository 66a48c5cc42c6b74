"""The scripted model's search-and-replace fixes. They read files and the playbook, never the rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from sim.world.spec import Fix, Value


class Edit(NamedTuple):
    path: str
    content: str
    category: str


class SharedRequest(NamedTuple):
    """A fix as a request to set a shared key. The caller draws one of `values`."""

    key: str
    values: tuple[Value, ...]
    reason: str
    category: str
    path: str


def apply_fix(
    playbook: Sequence[Fix],
    files: Mapping[str, str],
    category: str | None,
    file: str | None,
    teams: Sequence[str],
    team: str,
) -> Edit | None:
    """Return the edit of the first entry in `playbook` that changes one of `files`, or None.

    `category` and `file` restrict the search. `{team}` becomes `team`, or the first of `teams` if
    `team` is not among them.
    """
    for fix, path in _iter_matches(playbook, files, category, file):
        owner = "" if "{team}" not in fix.replace else team if team in teams or not teams else teams[0]
        value = str(fix.values[0]) if fix.values else ""
        content = _replace_matches(fix.find, fix.replace, value, owner, files[path])
        if content != files[path]:
            return Edit(path, content, fix.category)
    return None


def wishes(
    playbook: Sequence[Fix], files: Mapping[str, str], category: str | None = None, file: str | None = None
) -> list[SharedRequest]:
    """Return the shared keys that `playbook` requests for `files`, restricted to `category` and `file`."""
    return [
        SharedRequest(fix.shared, fix.values, fix.reason, fix.category, path)
        for fix, path in _iter_matches(playbook, files, category, file)
        if fix.shared
    ]


def _iter_matches(
    playbook: Sequence[Fix], files: Mapping[str, str], category: str | None, file: str | None
) -> Iterator[tuple[Fix, str]]:
    for fix in playbook:
        if not category or fix.category == category:
            for path, text in files.items():
                if (not file or path == file) and _matches_file(fix.files, fix.find, path, text):
                    yield fix, path


@lru_cache(maxsize=2048)
def _matches_file(name_patterns: tuple[str, ...], pattern: str, path: str, text: str) -> bool:
    name = path.rpartition("/")[2]
    return any(fnmatchcase(name, name_pattern) for name_pattern in name_patterns) and bool(
        re.search(pattern, text, re.MULTILINE)
    )


@lru_cache(maxsize=1024)
def _replace_matches(pattern: str, template: str, value: str, team: str, text: str) -> str:
    def expand_template(match: re.Match[str]) -> str:
        # Placeholders are substituted last, so that a value's digits or backslashes cannot be read as a group.
        return "".join(
            {"{value}": value, "{team}": team}.get(part) or match.expand(part)
            for part in re.split(r"(\{value\}|\{team\})", template)
        )

    return re.sub(pattern, expand_template, text, flags=re.MULTILINE)
