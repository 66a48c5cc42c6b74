"""Evaluates rules and detects destructive edits, with caching."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from sim.world.checker.formats import DATA_FORMATS, get_format, parse_file
from sim.world.checker.rule import Rule
from sim.world.checker.rule_input import RuleInput
from sim.world.checker.violation import RuleViolation, quote_text

Files = tuple[tuple[str, str], ...]  # paths and texts, hashable for use as a cache key


@lru_cache(maxsize=2048)
def find_violation(
    rules: tuple[Rule, ...],
    path: str,
    files: Files,
    initial_files: Files,
    shared_text: str,
    teams: frozenset[str],
) -> str | None:
    """Return the message of the first of `rules` that the file `path` violates, or None.

    `files`, `initial_files`, `shared_text` and `teams` are the fields of `RuleInput`.
    """
    inputs = RuleInput(path, dict(files), dict(initial_files), shared_text, teams)
    try:
        for rule in rules:
            rule.check(inputs)
    except RuleViolation as violation:
        return str(violation)
    return None


@lru_cache(maxsize=2048)
def find_damage(path: str, before: str, after: str, editable_keys: frozenset[str | None]) -> str | None:
    """Return how the edit of `path` from `before` to `after` made it invalid or removed content, or None.

    The content under `editable_keys` may be removed.
    """
    try:
        old_content = parse_file(path, before)
    except RuleViolation:
        return None  # such as a template, which was never valid
    try:
        new_content = parse_file(path, after)
    except RuleViolation as violation:
        return str(violation)
    file_format = get_format(path)
    if file_format in DATA_FORMATS:
        removed_name = _find_removed_key(old_content, new_content, "", editable_keys)
    elif file_format == "Python":
        if (name := _find_missing(new_content.undefined, set(old_content.undefined))) is not None:
            return f"{path} uses `{quote_text(name)}`, which it does not define or import"
        removed_name = _find_missing(
            old_content.list_nontrivial_functions(), set(new_content.list_nontrivial_functions())
        )
    elif file_format == "requirements":
        removed_name = _find_missing(
            [dependency.name for dependency in old_content], {dependency.name for dependency in new_content}
        )
    else:
        removed_name = "" if old_content.strip() and not new_content.strip() else None
    if removed_name is None:
        return None
    return f"{path} has lost `{quote_text(removed_name)}`" if removed_name else f"{path} has lost its content"


def _find_missing(names: list[str], remaining_names: Collection[str]) -> str | None:
    return next((name for name in names if name not in remaining_names), None)


def _find_removed_key(
    old_value: Any, new_value: Any, key: str, editable_keys: frozenset[str | None]
) -> str | None:
    if key in editable_keys or old_value in (None, "", [], {}):
        return None
    if not isinstance(old_value, dict | list):
        return key if new_value in (None, "", [], {}) else None
    if type(new_value) is not type(old_value):
        return key
    if isinstance(old_value, list) and len(new_value) < len(old_value):
        return f"{key}.{len(new_value)}".lstrip(".")
    for name, value in old_value.items() if isinstance(old_value, dict) else enumerate(old_value):
        child_key = f"{key}.{name}" if key else str(name)
        removed_name = _find_removed_key(
            value,
            new_value.get(name) if isinstance(new_value, dict) else new_value[name],
            child_key,
            editable_keys,
        )
        candidates = new_value if isinstance(new_value, list) else []  # list entries may be reordered
        if removed_name is not None and all(
            _find_removed_key(value, entry, child_key, editable_keys) for entry in candidates
        ):
            return removed_name
    return None
