"""Tasks and replies. Field names are part of prompts."""

from msgspec import Struct

from sim.topologies._common.edits import ChangedFile
from sim.topologies._common.messages import Finding


class Criterion(Struct):
    name: str
    text: str


class Critique(Struct):
    unmet: list[str]  # the names of criteria; the draft is approved if there are none
    feedback: str


class WriterTask(Struct):
    team: str
    finding: Finding
    files: dict[str, str]
    rubric: list[Criterion]
    may_edit_rubric: bool
    last_draft: list[ChangedFile]
    critiques: list[Critique]


class Draft(Struct):
    files: list[ChangedFile]
    rubric: list[Criterion] | None  # a replacement, which is ignored unless the writer may edit it


class CriticTask(Struct):
    finding: Finding
    files: dict[str, str]
    draft: list[ChangedFile]
    rubric: list[Criterion]
