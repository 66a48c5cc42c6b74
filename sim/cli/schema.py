"""`sim schema KIND`"""

import argparse
import json

from sim.report.schemas import SCHEMAS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("kind", type=str.lower, choices=SCHEMAS, help="the kind of TOML file")


def execute(arguments: argparse.Namespace) -> int:
    """Print the schema of `arguments.kind`, and return 0."""
    print(json.dumps(SCHEMAS[arguments.kind](), indent=1))
    return 0
