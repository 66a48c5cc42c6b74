"""The tables of a scenario that concern model calls."""

from typing import Annotated

import msgspec

from sim.codec import Count, Rate, Settings
from sim.duration import Duration, DurationRange
from sim.world.spec import Fix

Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Role(Settings, kw_only=True):
    """`[roles.NAME]`: what answers `run.ask(NAME, ...)`."""

    prompt: str = ""
    model: str = "claude-sonnet-5-5"
    max_tokens: Count = 4096
    use: str | None = None  # "file.py:function", the user's own code in place of the model call


class Scripted(Settings, kw_only=True):
    """`[scripted]`: the only input of the scripted model besides the request. Its rates are assumptions."""

    latency: DurationRange = (Duration(3), Duration(9))
    invalid_rate: Rate = 0.0
    context_window: Count = 1_000_000  # tokens; a longer prompt gets the API's 400
    rates: dict[str, Rate] = {}
    playbook: tuple[Fix, ...] = ()
    responder: str | None = None  # "file.py:function", which answers the user's own SDK calls
    after_fault: bool = False  # after a fault, answer the model calls that a cassette lacks
    # Patterns for endpoints. After a fault, a changed effect there gets the reply of the most similar recorded one.
    assume_replies: tuple[str, ...] = ()


class Price(Settings, kw_only=True):
    """`[prices.MODEL]`: dollars per million tokens."""

    input: Dollars
    output: Dollars
    cache_write: Dollars | None = None  # by default 1.25 times `input`
    cache_read: Dollars | None = None  # by default a tenth of `input`


class Budget(Settings, kw_only=True):
    """`[budget]`: the most that one command may spend on live calls."""

    dollars: Dollars | None = None  # by default 5
    tokens: Count | None = None  # caps the models that have no price, and permits calls to them
    concurrency: Count = 8
    # By endpoint or server tool, the most that one call may cost where the request does not bound that.
    per_call: dict[str, Dollars] = {}

    @property
    def max_dollars(self) -> float:
        return 5.0 if self.dollars is None else self.dollars
