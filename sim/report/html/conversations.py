"""Links each model call to the previous turn of its conversation."""

import re
from collections import defaultdict, deque
from typing import NamedTuple

from sim.report.html.section_table import SectionTable, count_common_prefix

_MAX_CANDIDATE_COUNT = 32  # the concurrent conversations of one agent whose transcripts are compared
_FIRST_WORDS = re.compile(r"\w[\w ]{0,30}")


class _Turn(NamedTuple):
    event: int
    text: str  # the last section of its prompt
    reply: str
    has_failed: bool


class ConversationIndex:
    """The model calls of one run, whose prompts are nodes of `table`."""

    def __init__(self, table: SectionTable) -> None:
        self._table = table
        self._turns: dict[tuple[str, int], _Turn] = {}  # the latest, by agent and prompt
        self._siblings: dict[tuple[str, int | None], deque[_Turn]] = defaultdict(
            lambda: deque(maxlen=_MAX_CANDIDATE_COUNT)
        )

    def add_turn(self, event: int, agent: str, prompt: int, reply: str, has_failed: bool) -> int | None:
        """Add the call of `agent` that starts at `event`, and return the event of its previous turn, if any.

        `prompt` is its node, `reply` is the text of its reply, and `has_failed` says whether a retry may follow.
        """
        parent, section = self._table.prompts[prompt]
        turn = _Turn(event, self._table.sections[section].content, reply, has_failed)
        previous = self._find_previous_turn(agent, prompt, turn.text)
        self._turns[agent, prompt] = turn
        self._siblings[agent, parent].appendleft(turn)
        return previous.event if previous else None

    def _find_previous_turn(self, agent: str, prompt: int, text: str) -> _Turn | None:
        if (attempt := self._turns.get((agent, prompt))) and attempt.has_failed:
            return attempt
        node = self._table.prompts[prompt].parent
        extended = (turn for turn in self._siblings[agent, node] if _extends_transcript(turn, text))
        if turn := max(extended, key=lambda turn: len(turn.text), default=None):
            return turn
        while node is not None and (agent, node) not in self._turns:
            node = self._table.prompts[node].parent
        return None if node is None else self._turns[agent, node]


def _extends_transcript(turn: _Turn, text: str) -> bool:
    """Return True if `text` is the prompt of `turn` with one insertion, and quotes the start of its reply."""
    if len(text) <= len(turn.text):
        return False
    prefix_length, quotation = count_common_prefix(turn.text, text), _FIRST_WORDS.search(turn.reply)
    if not (quotation and text.endswith(turn.text[prefix_length:])):
        return False
    return text.find(quotation[0], max(0, prefix_length - len(quotation[0]))) >= 0
