"""The user's options for what answers external calls."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from sim.errors import BadInput
from sim.exchange.source import SCRIPTED, Source, Spend
from sim.llm.providers.anthropic.adapter import ANTHROPIC
from sim.scenario.spec import Scenario
from sim.text import format_dollars, print_stderr
lazy from sim.recording.cassette import Cassette


class SourceOptions(NamedTuple):
    """The values of `--model`, `--record`, `--cassette`, `--draws`, `--model-name` and `--effects`."""

    model: Literal["scripted", "anthropic"] = "scripted"
    record: Path | None = None
    cassette: Path | None = None
    draws: int | None = None
    name: str | None = None
    effects: Literal["auto", "real"] = "auto"

    @property
    def records(self) -> bool:
        """Whether calls are recorded. Live calls always are, so that no billed reply is lost."""
        return self.record is not None or (self.model == "anthropic" and self.cassette is None)

    @property
    def is_live(self) -> bool:
        return self.model != SCRIPTED and self.records

    def get_cassette_path(self, scenario: Scenario) -> Path | None:
        """Return the cassette that the runs of `scenario` read or write, if any."""
        default = Path(re.sub(r"[^\w-]", "_", scenario.name) + ".cassette.jsonl")
        return self.cassette or self.record or (default if self.records else None)

    def get_source_name(self) -> str:
        """Return the label of the model that answers. Raise `BadInput` for an invalid combination of options."""
        if self.model not in (SCRIPTED, "anthropic"):
            raise BadInput(f"model must be `scripted` or `anthropic`, got `{self.model}`.")
        if self.effects not in ("auto", "real"):
            raise BadInput(f"effects must be `auto` or `real`, got `{self.effects}`.")
        if self.effects == "real" and not self.records:
            raise BadInput(
                "real effects are always recorded, so --effects real needs --record FILE or --live."
            )
        if self.cassette:
            return Cassette.open(self.cassette, max_line_count=1).source
        if self.model == SCRIPTED:
            label: str = SCRIPTED
        elif self.name and self.name.lower() not in (SCRIPTED, "anthropic"):
            return self.name
        else:
            label = "anthropic" if ANTHROPIC.get_base_url() == ANTHROPIC.default_url else "custom"
        if self.name and self.name != label:
            raise BadInput(f"this source is `{label}`, and cannot be labelled `{self.name}`.")
        return label

    def open(
        self,
        scenario: Scenario,
        on_spend: Callable[[Spend], None] | None = None,
        *,
        is_single_run: bool = False,
        format_version: int = 2,
    ) -> Source:
        """Return the source for the runs of `scenario`, with `on_spend` and `format_version` as in `Source`.

        By default an effect can be real only if `is_single_run`, which a sweep or a hunt is not.
        """
        source = Source(
            self.get_source_name(),
            record=self.record or (self.get_cassette_path(scenario) if self.records else None),
            cassette=self.cassette,
            draws=self.draws,
            effects="always" if self.effects == "real" else "before_fault" if is_single_run else "never",
            format_version=format_version,
            on_spend=on_spend or print_spend,
        )
        source.keeps_calls = True
        return source


def print_spend(spend: Spend) -> None:
    """Print `spend` as a line of progress."""
    line = f"live calls: {spend.calls}, tokens: {spend.tokens:,}, cost: {format_dollars(spend.dollars)}"
    print_stderr(line, end="\r" if sys.stderr.isatty() else "\n")
