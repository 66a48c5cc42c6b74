"""The base class of rules."""

from typing import ClassVar

from sim.codec import Settings
from sim.world.checker.formats import DATA_FORMATS, Format
from sim.world.checker.rule_input import RuleInput


class Rule(Settings, kw_only=True, tag_field="kind", omit_defaults=True, cache_hash=True):
    formats: ClassVar[tuple[Format, ...]] = (*DATA_FORMATS, "Python")

    def check(self, inputs: RuleInput) -> None:
        """Raise `RuleViolation` unless the rule holds for `inputs`."""
        raise NotImplementedError

    def get_editable_keys(self) -> tuple[str | None, ...]:
        """Return the keys that a fix may empty or restructure without counting as damage."""
        return (getattr(self, "key", None),)
