"""Turns the standard input that a program reads into a setting, so that many runs get the same input."""

import argparse
import os
import stat
from contextlib import suppress

from msgspec.structs import replace

from sim.cli import options
from sim.errors import BadInput
from sim.runtime.program import Program
from sim.runtime.runner import execute_run
from sim.runtime.services.streams import Terminal
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import ScenarioFile
from sim.scenario.services import MAIN
from sim.scenario.spec import Scenario
lazy from sim.experiments.sweep.assignments import format_assignment


def capture_stdin(arguments: argparse.Namespace) -> None:
    """If a file or a pipe is the standard input, and the program of `arguments` reads it, add it to `--set`.

    One offline run finds out, since input that the program never asks for must stay unread.
    """
    mode = os.fstat(0).st_mode if arguments.owns_process else 0
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        return
    with suppress(BadInput):  # the command itself reports it
        file = ScenarioFile.open(arguments.scenario)
        scenario = file.resolve((arguments.variant or file.variants)[0], options.get_overrides(arguments))
        if MAIN not in scenario.services or scenario.services[MAIN].stdin is not None:
            return
        options.pin_hash_seed(arguments, [scenario])  # a restart after the run would lose the input
        path = options.get_source_options(arguments).get_cassette_path(scenario)
        terminal = Terminal(reads_stdin=True)
        with SourceOptions(cassette=path if path and path.is_file() else None).open(scenario) as source:
            execute_run(Program(scenario), 0, source, terminal)
        if terminal.stdin:
            with open(0, "rb", closefd=False) as rest:  # other runs may read more than this one
                service = scenario.services[MAIN].replace_stdin(bytes(terminal.stdin) + rest.read())
            arguments.set += format_stdin_assignments(replace(scenario, services={MAIN: service}))


def format_stdin_assignments(scenario: Scenario) -> list[str]:
    """Return the values of `--set` that give the service `main` the input that it has in `scenario`."""
    service = scenario.services[MAIN]
    assignments = [format_assignment(f"services.{MAIN}.stdin", service.stdin or "")]
    if service.stdin_encoding != "utf-8":
        assignments.append(format_assignment(f"services.{MAIN}.stdin_encoding", service.stdin_encoding))
    return assignments
