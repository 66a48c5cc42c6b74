"""Replaces a project's absolute paths with placeholders, so that a recording replays from another checkout."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

_PLACEHOLDER = "[sim:directory{}]"
_SHARED_PATHS = ("/", "/tmp")  # which mean the same on every machine


class TextReplacer:
    """Replaces each key of `replacements` with its value. With `are_paths`, only where it is a whole path."""

    def __init__(self, replacements: Mapping[str, str], are_paths: bool = True) -> None:
        self.replacements = replacements
        self._needles = [msgspec.json.encode(text)[1:-1] for text in replacements]
        texts = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True))) or "(?!)"
        # In JSON text, a line may start after the letter of an escape sequence.
        whole_path = rf"(?:(?<![\w.-])|(?<=\\[nt]))(?:{texts})(?![\w-]|\.\w)"
        self.pattern = re.compile(whole_path if are_paths else texts)

    def may_change(self, data: bytes) -> bool:
        """Return False only if `replace` cannot change the value whose JSON is `data`."""
        return any(needle in data for needle in self._needles)

    def replace(self, value: Any) -> Any:
        """Return a copy of `value` (text, or JSON types) with the replacements."""
        return _map_text(
            value, lambda text: self.pattern.sub(lambda match: self.replacements[match[0]], text)
        )


class Directories:
    """The `paths` of a project by placeholder. `recorded` pairs are those of other checkouts, which are hidden too."""

    def __init__(self, paths: dict[str, str], recorded: Iterable[tuple[str, str]] = ()) -> None:
        self.paths = paths
        self.hider = TextReplacer({path: placeholder for placeholder, path in (*recorded, *paths.items())})
        self.expander = TextReplacer(paths, are_paths=False)

    @classmethod
    def for_project(cls, code_directory: Path, recorded: Iterable[tuple[str, str]] = ()) -> Self:
        """Return `code_directory`, and the working directory if that contains it, with `recorded`."""
        directories, working_directory = [code_directory], Path.cwd()
        if working_directory in code_directory.parents:
            directories.append(working_directory)
        paths = {
            _PLACEHOLDER.format("/.." * len(code_directory.relative_to(path).parts)): str(path)
            for path in directories
            if str(path) not in _SHARED_PATHS
        }
        return cls(paths, recorded)

    def build_relocator(self, recorded_paths: Mapping[str, str]) -> TextReplacer | None:
        """Return what replaces `recorded_paths` with this checkout's paths, or None if they are equal."""
        paths = {old: self.paths.get(placeholder, old) for placeholder, old in recorded_paths.items()}
        return TextReplacer(paths) if any(old != new for old, new in paths.items()) else None


def _map_text(value: Any, function: Callable[[str], str]) -> Any:
    match value:
        case str():
            return function(value)
        case dict():
            return {_map_text(key, function): _map_text(item, function) for key, item in value.items()}
        case list() | tuple():
            return [_map_text(item, function) for item in value]
    return value
