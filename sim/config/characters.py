"""Detects invisible and look-alike characters, which word processors and web pages put in copied text."""

import unicodedata

_SPACE_CATEGORIES = ("Zs", "Zl", "Zp")
_ASCII_PUNCTUATION = (
    dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033", '"')
    | dict.fromkeys("\u2018\u2019\u201a\u201b\u00b4\u2032", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)


def to_ascii(character: str) -> str:
    """Return the ASCII text that `character` looks like, which may be empty, or else `character`."""
    category = unicodedata.category(character)
    if category in _SPACE_CATEGORIES:
        return " "
    replacement = _ASCII_PUNCTUATION.get(character) or unicodedata.normalize("NFKC", character)
    return "" if category == "Cf" else replacement if replacement.isascii() else character


def is_invisible(character: str) -> bool:
    """Return True if `character` is a non-ASCII space or has no width."""
    return not character.isascii() and not to_ascii(character).strip()


def describe_character(character: str) -> str:
    """Return the name and code point of `character`, and what to type instead."""
    replacement = to_ascii(character)
    advice = {"": "Delete it", " ": "Delete it, or type a plain space", character: "Retype it in ASCII"}
    name = unicodedata.name(character, "control character").lower()
    return f"{name} (U+{ord(character):04X}). {advice.get(replacement, f'Type {replacement} instead')}."


def format_character_hint(text: str) -> str:
    """Return sentences about the first invisible or look-alike character in `text`, or "" if it has none."""
    character = next((character for character in text if to_ascii(character) != character), None)
    return f"It contains the character {describe_character(character)}" if character else ""
