"""The file edit that workers and event bus consumers return."""

from msgspec import Struct


class ChangedFile(Struct):
    path: str
    content: str
