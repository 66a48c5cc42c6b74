"""Runs an async function in this process, and returns its value beside the run's result."""

from typing import NamedTuple

import sim


class Outcome(NamedTuple):
    value: object
    run: sim.RunResult


def simulate(function, **options):
    values = []

    async def main(run):
        values.append(await function(run))

    result = sim.simulate(main, **options)
    return Outcome(values[-1], result)


def record(function, path, **options):
    return simulate(function, record=path, **options)


def record_live(function, path, **options):
    return simulate(function, record=path, model="anthropic", **options)


def replay(function, path, **options):
    return simulate(function, cassette=path, **options)
