"""Lets a program replay without the credentials that it read from its environment when it was recorded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sim.exchange.source import Source
from sim.llm.api_keys import PLACEHOLDER_KEY
from sim.recording.redaction import is_secret_variable
from sim.runtime.variable_reads import observe_variable_reads

_DUMMY_VALUE = "sk-dummy-for-a-recorded-key"  # redacted under every name that a real value is


@contextmanager
def track_key_variables(source: Source) -> Iterator[set[str]]:
    """If `source` records, yield a set that collects the names of the secret variables that are read.

    If it reaches no host, give a dummy value to each such variable of the recording that is missing here.
    """
    read_names: set[str] = set()

    def record_read(name: str, value: str | None) -> None:
        if value is not None and value != PLACEHOLDER_KEY and is_secret_variable(name, value):
            read_names.add(name)

    missing_names = [
        name
        for name in (source.key_variables if not source.is_live and source.effects == "never" else ())
        # A cassette must not set other variables, such as PATH.
        if name not in os.environ and name.isidentifier() and is_secret_variable(name, _DUMMY_VALUE)
    ]
    os.environ.update(dict.fromkeys(missing_names, _DUMMY_VALUE))
    try:
        with observe_variable_reads(record_read) if source.records else nullcontext():
            yield read_names
    finally:
        for name in missing_names:
            os.environ.pop(name, None)
