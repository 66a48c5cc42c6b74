"""The exchange of a plain process, whose reply depends on the files that the run has edited."""

from collections.abc import Sequence
from typing import Literal

from sim.codec import Json
from sim.exchange.exchange import Origin
from sim.exchange.gateway import Gateway
from sim.recording.call import Call
from sim.tools.mcp.interactive import InteractiveExchange
from sim.tools.process.command import Command


class ProcessExchange(InteractiveExchange):
    """The call of `command`, keyed by `body`. `revision` is the result of `hash_edits`."""

    def __init__(
        self, gateway: Gateway, command: Command, body: Json, kind: Literal["read", "effect"], revision: str
    ) -> None:
        super().__init__(gateway, "process", command.name, body, kind, command.normalize)
        self.keyed.revision = revision

    @property
    def is_recorded(self) -> bool:
        """Whether the cassette has this call."""
        return self.gateway.source.find_call(self.keyed.key, self._get_required_revision()) is not None

    def resolve(self, revision: str | None = None) -> Call | Origin:
        return super().resolve(self._get_required_revision())

    def _get_required_revision(self) -> str | None:
        call = self.gateway.source.find_call(self.keyed.key)
        # A call has no revision if it was recorded without a file layer, or before processes saw one.
        return self.keyed.revision if call and call.revision else None

    def select_occurrence(self, calls: Sequence[Call]) -> Call | None:
        matching = [call for call in calls if call.revision == self.keyed.revision]
        return super().select_occurrence(matching or calls)

    def _get_miss_advice(self, is_after_fault: bool) -> str:
        advice = super()._get_miss_advice(is_after_fault)
        # `find_call` would wait for this call, if it is real.
        if not self.is_live and self.gateway.source.find_call(self.keyed.key):
            return f"This command was recorded after the program had written other files. {advice}"
        return advice
