"""The options that the commands which run a scenario share."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
lazy import json

from sim.cli.hash_seed import restart_with_fixed_hash_seed
from sim.codec import encode
from sim.config.files import SHIPPED_DIRECTORY
from sim.exchange.source import Source, Spend
from sim.runtime.program import Program
from sim.runtime.services.streams import Terminal
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import Layer, ScenarioFile, make_layer, parse_assignment
from sim.scenario.spec import Scenario
from sim.text import format_count, format_dollars, print_stderr


def parse_positive_int(text: str) -> int:
    """Return `text` as an integer. Raise `ArgumentTypeError` unless it is at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def parse_non_negative_int(text: str) -> int:
    """Return `text` as an integer. Raise `ArgumentTypeError` unless it is at least 0."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of 0 or more, not {text!r}")
    return int(text)


def resolve_cassette_path(text: str) -> Path:
    """Return the path of the cassette that `text` names: a file, or else a shipped one."""
    shipped = SHIPPED_DIRECTORY / "replays" / f"{text.removeprefix('replays/').removesuffix('.jsonl')}.jsonl"
    return shipped if not os.path.exists(text) and os.path.isfile(shipped) else Path(text)  # noqa: PTH110, PTH113


def add_scenario_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select a scenario and override its settings to `parser`."""
    add = parser.add_argument
    add(
        "scenario",
        nargs="?",
        metavar="SCENARIO | -- COMMAND",
        help="a scenario file, the name of a shipped one, or a Python program after the options: -- python app.py",
    )
    add("--variant", action="append", metavar="NAME", help="run only this variant (default: all)")
    add("--faults", metavar="PLAN|none", help="a fault plan in place of the scenario's")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select what answers a call that no cassette has to `parser`."""
    add = parser.add_argument
    add(
        "--model",
        type=str.lower,
        choices=["scripted", "anthropic"],
        default="scripted",
        help="what answers model calls: the scripted model (default), or the real API, as with --live",
    )
    add(
        "--live",
        dest="model",
        action="store_const",
        const="anthropic",
        help="call the real hosts, which costs money, and record the calls",
    )
    add("--model-name", metavar="NAME", help="the label of a live model at another base URL")
    add(
        "--effects",
        type=str.lower,
        choices=["auto", "real"],
        default="auto",
        help="real: perform unrecorded effects after faults, and in sweeps and hunts (for sandbox hosts)",
    )


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select what answers external calls to `parser`."""
    add_model_options(parser)
    add, file = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    file("--record", type=Path, metavar="FILE", help="reuse the calls in this cassette, and append the rest")
    file(
        "--cassette",
        type=resolve_cassette_path,
        metavar="FILE",
        help="answer only from this cassette; a miss is an error",
    )
    add("--draws", type=parse_positive_int, metavar="K", help="let K samples of the model serve all seeds")


def get_source_options(arguments: argparse.Namespace) -> SourceOptions:
    """Return the values of the source options in `arguments`."""
    return SourceOptions(
        arguments.model,
        arguments.record,
        arguments.cassette,
        arguments.draws,
        arguments.model_name,
        arguments.effects,
    )


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs` and `--cluster`, which exclude each other, to `parser`."""
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--jobs",
        type=parse_positive_int,
        metavar="N",
        help="worker processes (default: one for each core)",
    )
    add_exclusive("--cluster", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def get_overrides(arguments: argparse.Namespace) -> list[Layer]:
    """Return the layers for `--faults` and `--set` in `arguments`."""
    plan = [make_layer({"faults": arguments.faults}, "--faults")] if arguments.faults is not None else []
    return plan + [parse_assignment(assignment) for assignment in arguments.set]


def load_programs(arguments: argparse.Namespace) -> list[Program]:
    """Return a program for each variant that `arguments` select. Raise `BadInput` if any is invalid."""
    file, layers = ScenarioFile.open(arguments.scenario), get_overrides(arguments)
    scenarios = [
        file.resolve(variant, layers) for variant in dict.fromkeys(arguments.variant or file.variants)
    ]
    pin_hash_seed(arguments, scenarios)
    with redirect_user_output():
        return [
            Program(scenario, file.get_layers(scenario.variant, layers), file=file) for scenario in scenarios
        ]


def pin_hash_seed(arguments: argparse.Namespace, scenarios: Iterable[Scenario]) -> None:
    """Restart the command in `arguments` with a fixed hash seed if `scenarios` have user code, for its sets."""
    if arguments.owns_process and any(scenario.has_user_code for scenario in scenarios):
        restart_with_fixed_hash_seed()


def create_terminal(arguments: argparse.Namespace, reads_stdin: bool) -> Terminal:
    """Return the terminal of a single run, with `reads_stdin`. With `--json` in `arguments`, stdout is not shown."""
    return Terminal(reads_stdin, None if arguments.json else sys.stdout, sys.stderr)


def redirect_user_output() -> AbstractContextManager[object]:
    """Return a context in which user code prints to stderr, since stdout is for results."""
    return redirect_stdout(sys.stderr)


@contextmanager
def open_source(
    source_options: SourceOptions, scenario: Scenario, is_single_run: bool = False
) -> Iterator[Source]:
    """Yield `source_options.open(scenario, is_single_run)`, and print what it spent at the end."""
    source = source_options.open(scenario, is_single_run=is_single_run)
    source.keeps_calls = False
    with report_spend(source, source_options.get_cassette_path(scenario)), redirect_user_output():
        yield source


@contextmanager
def report_spend(source: Source, path: Path | None) -> Iterator[None]:
    """Close `source` after the block, and print what it spent on the calls that it recorded at `path`."""
    try:
        with source:
            yield
    finally:
        print_recorded_calls(source.spend, path)


def print_recorded_calls(spend: Spend, path: Path | None) -> None:
    """Print the number and cost of any live calls in `spend`, which are recorded at `path`."""
    if spend.calls:
        count = format_count(spend.calls, "live call")
        print_stderr(f"Recorded {count} ({format_dollars(spend.dollars)}) in {path}.")


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    # ASCII escapes keep a model's control characters out of the terminal.
    print(json.dumps(json.loads(encode(value)), indent=2))
