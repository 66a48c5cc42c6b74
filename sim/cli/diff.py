"""`sim diff A B`, and `sim diff FILE --variant X --variant Y`"""

import argparse
from pathlib import Path

from sim.cli import options
from sim.errors import BadInput
from sim.experiments.diff import add_texts, compare_runs
from sim.report.diff import print_comparison, to_json
from sim.runtime.stored_runs import StoredRun, read_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sim diff` to `parser`."""
    add = parser.add_argument
    add("a", type=options.resolve_cassette_path, metavar="A", help="a cassette")
    add("b", type=options.resolve_cassette_path, metavar="B", nargs="?", help="another (default: the same)")
    add(
        "--variant",
        action="append",
        default=[],
        metavar="NAME",
        help="once: compare only this variant; twice: the first in A with the second in B",
    )
    add("--json", action="store_true", help="print the differences as JSON")


def execute(arguments: argparse.Namespace) -> int:
    """Print the comparison that `arguments` select. Return 1 if the runs differ, and 0 otherwise."""
    a, b = _read_sides(arguments.a, arguments.b, arguments.variant)
    comparison = compare_runs([run.result for run in a], [run.result for run in b])
    stored_runs = {id(run.result): run for run in (*a, *b)}
    pairs = [
        add_texts(pair, lambda run, key: stored_runs[id(run)].find_call(key)) for pair in comparison.pairs
    ]
    comparison = comparison._replace(pairs=pairs)
    if arguments.json:
        options.print_json(to_json(comparison))
    else:
        print_comparison(comparison)
    return 1 if comparison.differs else 0


def _read_sides(a: Path, b: Path | None, variants: list[str]) -> tuple[list[StoredRun], list[StoredRun]]:
    if len(variants) > 2:
        raise BadInput("a diff has two sides, so give --variant at most twice.")
    runs = read_runs(a, variants[:1])
    if b or len(variants) == 2:
        return runs, read_runs(b or a, variants[-1:])
    if len(runs) != 2:
        stored_variants = ", ".join(dict.fromkeys(run.result.variant for run in runs))
        raise BadInput(
            f"expected 2 runs to compare in {a}, found {len(runs)} ({stored_variants}). "
            "Name a second cassette, or two variants: --variant X --variant Y."
        )
    return runs[:1], runs[1:]
