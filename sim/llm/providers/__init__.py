"""One adapter for each wire format."""

lazy from sim.llm.providers.registry import PROVIDERS as PROVIDERS
lazy from sim.llm.providers.registry import find_provider as find_provider
