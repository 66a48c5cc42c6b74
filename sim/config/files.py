"""Locates and reads the files that users write."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from sim.config.characters import describe_character, format_character_hint
from sim.config.keys import Table
from sim.config.toml import parse_toml
from sim.errors import BadInput

MAX_FILE_BYTES = 32 * 2**20

_PACKAGE = Path(__file__).parents[1]
# The data directories are inside the package in a wheel, and beside it in a checkout.
SHIPPED_DIRECTORY = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def format_suggestion(word: str, known: Iterable[object]) -> str:
    """Return the end of an error message: the name in `known` closest to `word`, or else a list of them."""
    names = {str(name).lower(): str(name) for name in known}
    hint = format_character_hint(word)
    if matches := get_close_matches(word.lower(), names, n=1):
        if not hint and matches[0].isascii() and not word.isascii():  # such as a Cyrillic letter
            hint = f"It contains the character {describe_character(max(word))}"
        return f"{hint} Did you mean `{names[matches[0]]}`?".lstrip()
    name_list = ", ".join(list(names.values())[:24]) + (", ..." if len(names) > 24 else "")
    return (f"{hint} Known: {name_list}." if names else f"{hint} None is defined.").lstrip()


def locate_file(name: str, file_kind: str, base: Path, subdirectory: str, pattern: str = "{}.toml") -> Path:
    """Return the file `name` relative to `base`, or else the one shipped in `subdirectory`.

    `pattern` turns a bare name into a path. Raise `BadInput`, naming `file_kind`, if there is no file.
    """
    stem = name.removeprefix(f"{subdirectory}/").removesuffix(Path(pattern).suffix)
    candidates = [
        base / name,
        base / pattern.format(name),
        SHIPPED_DIRECTORY / subdirectory / pattern.format(stem),
    ]
    for candidate in candidates:
        if os.path.isfile(candidate):  # noqa: PTH113  (`Path.is_file` raises on an overlong name)
            return candidate
    prefix, suffix = pattern.split("{}")
    shipped_paths = sorted(
        path.relative_to(SHIPPED_DIRECTORY / subdirectory)
        for path in (SHIPPED_DIRECTORY / subdirectory).glob(pattern.format("*"))
    )
    known_names = [path.as_posix().removeprefix(prefix).removesuffix(suffix) for path in shipped_paths]
    suggestion = format_suggestion(Path(name).name.removesuffix(".toml"), known_names)
    raise BadInput(f"no {file_kind} at {candidates[0]}, and none shipped by that name. {suggestion}")


def read_text(path: Path) -> str:
    """Return the UTF-8 text at `path`, without a byte-order mark. Raise `BadInput` if it is unreadable."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_toml(path: Path) -> Table:
    """Return the table in the file at `path`. Raise `BadInput` if it is unreadable or invalid."""
    return parse_toml(read_text(path), path)
