"""Stores each distinct text of a page once, and each shared prefix of texts and of prompts once."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from sim.codec import encode
from sim.recording.request_diff import format_outline
from sim.report.redaction import OutputRedactor
from sim.text import escape_controls

type Category = Literal["system", "prompt", "settings", "reply", "body", "diff"]
_MIN_SHARED_LENGTH = 256  # compression removes shorter repeats
_RESCAN_LENGTH = 4096  # longer than a credential with its name, which may start in a prefix that was scanned
_MAX_CLEAN_TEXT_COUNT = 16


class Section(NamedTuple):
    category: Category
    title: str
    content: Any  # text or JSON types


class PromptNode(NamedTuple):
    """A node of the trie of prompts. The path from the root is the sections of one prompt."""

    parent: int | None
    section: int


class SectionTable:
    """The distinct sections of a page, filtered by `redactor`."""

    def __init__(self, redactor: OutputRedactor) -> None:
        self.sections: list[Section] = []
        self.prompts: list[PromptNode] = []
        self._redactor = redactor
        self._clean_texts: deque[str] = deque(
            maxlen=_MAX_CLEAN_TEXT_COUNT
        )  # long, recent, without credentials
        self._section_indexes: dict[tuple[str, str, str | bytes], int] = {}
        self._prompt_indexes: dict[tuple[int | None, int], int] = {}

    def add_section(self, section: Section) -> int:
        """Return the index of `section`, which is added if it is new."""
        category, title, content = section
        key = category, title, content if isinstance(content, str) else encode(content)
        if key not in self._section_indexes:
            self._section_indexes[key] = len(self.sections)
            text = (
                self._redact_text(content)
                if isinstance(content, str)
                else str(self._redactor.redact(content))
            )
            outline = format_outline(text) if text.lstrip().startswith("{") else text
            if isinstance(content, str) and outline != text:
                title += " (JSON, as an outline)"
            self.sections.append(Section(category, title, outline))
        return self._section_indexes[key]

    def _redact_text(self, text: str) -> str:
        """A transcript repeats its earlier turns, so only its end is scanned, unless that has a credential."""
        if len(text) <= _RESCAN_LENGTH:
            return self._redactor.redact_text(text)
        clean_length = max((count_common_prefix(each, text) for each in self._clean_texts), default=0)
        end = text[max(0, clean_length - _RESCAN_LENGTH) :]
        if self._redactor.redact_text(end) != end:
            return self._redactor.redact_text(text)
        self._clean_texts.append(text)
        return text

    def add_prompt(self, sections: Iterable[Section]) -> int | None:
        """Return the index of the trie node whose path is `sections`, or None if there are none."""
        node = None
        for section in sections:
            key = node, self.add_section(section)
            node = self._prompt_indexes.setdefault(key, len(self.prompts))
            if node == len(self.prompts):
                self.prompts.append(PromptNode(*key))
        return node

    def to_json(self) -> dict[str, Any]:
        """Return the sections and the prompts, without the credentials found so far.

        A section is a category, a title and a text. If it has two more items, its text follows a prefix of
        another section's: they are that section's index and the prefix's length in UTF-16 code units.
        """
        redactor = self._redactor
        rows: list[list[Any]] = [
            [category, *map(escape_controls, (redactor.redact_text(title), redactor.redact_values(text)))]
            for category, title, text in self.sections
        ]
        # In sorted order, a text shares its longest prefix with a neighbour.
        long_texts = sorted(
            (row[2], index) for index, row in enumerate(rows) if len(row[2]) > _MIN_SHARED_LENGTH
        )
        for (base_text, base_index), (text, index) in pairwise(long_texts):
            if (length := count_common_prefix(base_text, text)) > _MIN_SHARED_LENGTH:
                rows[index][2:] = text[length:], base_index, len(text[:length].encode("utf-16-le")) // 2
        return {"sections": rows, "prompts": self.prompts}


def count_common_prefix(left: str, right: str) -> int:
    """Return the number of characters at the start of `left` that also start `right`."""
    if right.startswith(left):
        return len(left)
    return bisect_left(range(len(left)), True, key=lambda index: not right.startswith(left[: index + 1]))
