"""The state that the model calls of one run share."""

from collections.abc import Mapping
from typing import NamedTuple

from sim.exchange.gateway import Gateway
from sim.exchange.source import Source
from sim.faults.injector import Injector
from sim.journal import Journal
from sim.kernel import VirtualLoop
from sim.llm.faults import RateLimiter
from sim.llm.scripted import Responder, hash_settings
from sim.llm.settings import Budget, Price, Scripted
from sim.recording.redaction import Redactor


class ModelSettings(NamedTuple):
    """The tables of a scenario that concern model calls, and its loaded `responder`."""

    scripted: Scripted = Scripted()
    budget: Budget = Budget()
    prices: Mapping[str, Price] = frozendict()
    responder: Responder | None = None


class ModelGateway(Gateway):
    """A gateway that also answers model calls, according to `settings`."""

    def __init__(
        self,
        source: Source,
        seed: int,
        journal: Journal,
        injector: Injector,
        loop: VirtualLoop,
        redactor: Redactor,
        settings: ModelSettings,
    ) -> None:
        super().__init__(source, seed, journal, injector, loop, redactor)
        self.settings = settings
        self.key_namespace = hash_settings(settings.scripted) if source.is_scripted else ""
        self.rate_limiter = RateLimiter()
