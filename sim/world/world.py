"""The state of a world during one run: its files in memory, edit permissions, and open risks."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from sim.journal import Journal
from sim.journal.context import current_actor
from sim.journal.events import FileEdited, Problem
from sim.world.checker.formats import SHARED_FILE
from sim.world.checker.verdict import Files
from sim.world.checker.violation import RuleViolation, quote_text
from sim.world.shared import Platform, apply_changes, read_platform
from sim.world.spec import Risk, WorldSpec

MAX_PATH_CHARACTERS = 255
_INVALID_CHARACTER = re.compile(r"[\x00-\x1f\x7f\\]")
_INVALID_PARTS = frozenset(("", ".", ".."))


class World:
    def __init__(self, spec: WorldSpec, journal: Journal) -> None:
        self.spec = spec
        self._journal = journal
        self._shared_text = spec.files.get(SHARED_FILE, "")
        self._edited: dict[str, Files] = {}

    def read(self, path: str) -> str:
        """Return the current text of the file `path`. Raise `KeyError` if there is no such file."""
        return self._shared_text if path == SHARED_FILE else self.files_of(path.partition("/")[0])[path]

    def files_of(self, service: str) -> dict[str, str]:
        """Return the current text of each file of `service`, by path."""
        return dict(self._get_files(service))

    def edit(self, path: str, content: str, *, services: Collection[str]) -> bool:
        """Write `content` to `path` if it belongs to one of `services`, and return whether it was written.

        The shared file is writable only if its path is in `services`.
        """
        if not current_actor.get().alive:
            return False
        if reason := self._find_edit_error(path, content, services):
            self._journal.add(Problem("edit_refused", f"{quote_text(path)} {reason}"))
            return False
        if path == SHARED_FILE:
            self._shared_text = content
        else:
            service = path.partition("/")[0]
            self._edited[service] = tuple((self.files_of(service) | {path: content}).items())
        self._journal.add(FileEdited(path, content))
        return True

    def why_open(self, risk_id: str) -> str | None:
        """Return why the risk `risk_id` is not fixed, or None. Raise `KeyError` if there is no such risk."""
        return self._find_risk_violation(self.spec.risks_by_id[risk_id])

    def open_risks(self) -> dict[str, str]:
        """Return the reason for each risk that is not fixed, by id."""
        return {
            id_: reason
            for id_, risk in self.spec.risks_by_id.items()
            if (reason := self._find_risk_violation(risk))
        }

    def broken_needs(self) -> dict[str, str]:
        """Return the reason for each need that does not hold, by id."""
        return {
            need.id: reason
            for need in self.spec.needs
            if (
                reason := self.spec.find_need_violation(
                    need, self._get_files(need.service), self._shared_text
                )
            )
        }

    def platform(self) -> Platform:
        """Return the shared file's `defaults` and `overrides`, both empty if it is invalid."""
        return read_platform(self._shared_text)

    def set_default(self, key: str, value: Any) -> bool:
        """Set the shared default of `key` to `value`, and return whether it was written."""
        return self.change_platform(defaults={key: value})

    def set_override(self, service: str, key: str, value: Any) -> bool:
        """Override `key` with `value` for `service`, and return whether it was written. None removes it."""
        return self.change_platform(overrides={service: {key: value}})

    def change_platform(
        self,
        defaults: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> bool:
        """Set `defaults` and `overrides` in one edit. Return False if the file is or would be invalid."""
        try:
            content = apply_changes(self._shared_text, defaults, overrides)
        except RuleViolation as violation:
            if current_actor.get().alive:
                self._journal.add(Problem("edit_refused", str(violation)))
            return False
        return self.edit(SHARED_FILE, content, services=[SHARED_FILE])

    def _get_files(self, service: str) -> Files:
        return self._edited.get(service) or self.spec.service_files.get(service, ())

    def _find_risk_violation(self, risk: Risk) -> str | None:
        return self.spec.find_risk_violation(risk, self._get_files(risk.service), self._shared_text)

    def _find_edit_error(self, path: str, content: str, services: Collection[str]) -> str | None:
        parts = path.split("/")
        if (
            len(path) > MAX_PATH_CHARACTERS
            or _INVALID_CHARACTER.search(path)
            or _INVALID_PARTS.intersection(parts)
        ):
            return "is not a plain relative path"
        is_in_service = len(parts) > 1 and parts[0] in self.spec.services
        allowed_services = (
            (services,) if isinstance(services, str) else services
        )  # `in` would match part of a name
        if not (is_in_service or path == SHARED_FILE) or parts[0] not in allowed_services:
            return "is outside the editor's services"
        try:
            (path + content).encode()
        except UnicodeEncodeError:
            return "cannot be written as UTF-8"
        return None
