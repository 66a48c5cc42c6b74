"""Selects and runs a command. Each command is a module with `add_arguments` and `execute`."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from types import ModuleType
lazy import argparse
lazy from difflib import get_close_matches
lazy from importlib.metadata import version

from sim.cli.hash_seed import restart_with_fixed_hash_seed
from sim.errors import BadInput, GaveOut, SimError
from sim.text import print_stderr
lazy from sim.cli.parser import RedactingParser
lazy from sim.recording.redaction import redact_message

COMMANDS = {
    "run": "run a Python program or a scenario (the default command)",
    "replay": "run a cassette's recordings again, offline, and check that they match",
    "sweep": "cross variants, seeds, faults and settings, with confidence intervals",
    "hunt": "search for faults that break a check, and shrink them",
    "explain": "show the cause of each failure in a recording",
    "diff": "show where two recorded runs diverge, and the consequences",
    "report": "write a run or a sweep as one HTML page",
    "trace": "export recorded runs as OpenTelemetry traces",
    "cassette": "list, show or prune a cassette's calls, update it, or compare two",
    "init": "write a starter project",
    "schema": "print the JSON Schema of a kind of file, for an editor",
}
_PROGRAM_COMMANDS = ("run", "hunt", "sweep")
_RESTARTING_COMMANDS = ("run", "hunt", "replay")
_INTERRUPTED_EXIT_CODE = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the arguments of this process, and return its exit code."""
    if argv is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        atexit.register(gc.freeze)  # the last collections would traverse every library of the user's
    tokens = list(sys.argv[1:] if argv is None else argv)
    if not tokens or tokens[0] in ("-h", "--help", "help"):
        print(_format_overview())
        return 0
    if tokens[0] == "--version":
        print(version("topology-sim"))
        return 0
    if intended := _find_misspelt_command(tokens[0]):
        return _report_error(
            f"no command or scenario `{tokens[0]}`. Did you mean `sim {intended}`?", BadInput.exit_code
        )
    name = tokens.pop(0) if tokens[0] in COMMANDS else "run"
    program = None
    if name in _PROGRAM_COMMANDS and "--" not in tokens and _starts_program(tokens):
        return _report_error(
            f"a program comes last, after `--`: sim {name} -- python app.py", BadInput.exit_code
        )
    if name in _PROGRAM_COMMANDS and "--" in tokens:
        tokens, program = tokens[: tokens.index("--")], tokens[tokens.index("--") + 1 :]
        if len(program) == 1 and program[0].endswith(".toml"):  # `--` only ended the options
            tokens, program = [*tokens, "--", *program], None
    if argv is None and name in _RESTARTING_COMMANDS and (program or _names_file(tokens)):
        restart_with_fixed_hash_seed()  # before the imports, which the new process would repeat
    command = _import_command(name) if argv is None else import_module(f"sim.cli.{name}")
    parser = RedactingParser(f"sim {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    arguments = parser.parse_args(tokens, argparse.Namespace(owns_process=argv is None))
    if name in _PROGRAM_COMMANDS:
        if bool(program) == (arguments.scenario is not None):
            parser.error("give either SCENARIO or `-- COMMAND`, as in `-- python app.py`")
        arguments.scenario = program or arguments.scenario
    try:
        code: int = command.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except SimError as error:
        return _report_error(str(error), error.exit_code)
    except (OSError, MemoryError) as error:
        return _report_error(str(error) or "out of memory", GaveOut.exit_code)
    except KeyboardInterrupt as error:
        return _report_error(
            "\n".join(["interrupted", *getattr(error, "__notes__", ())]), _INTERRUPTED_EXIT_CODE
        )
    return code


def _import_command(name: str) -> ModuleType:
    """These modules live as long as the process, so the garbage collector need not traverse them."""
    gc.disable()
    command = import_module(f"sim.cli.{name}")
    gc.freeze()
    gc.enable()
    return command


def _starts_program(tokens: list[str]) -> bool:
    pairs = pairwise(tokens)
    return any(
        word in ("python", "python3") and (rest.endswith(".py") or rest == "-m") for word, rest in pairs
    )


def _names_file(tokens: list[str]) -> bool:
    """A scenario or cassette in a file, unlike a shipped one, probably has user code."""
    return bool(tokens) and os.path.isfile(tokens[0])  # noqa: PTH113


def _find_misspelt_command(word: str) -> str | None:
    is_known = word in COMMANDS or any(map(os.path.isfile, (word, f"{word}.toml")))
    return None if is_known else next(iter(get_close_matches(word.lower(), COMMANDS, cutoff=0.8)), None)


def _report_error(message: str, exit_code: int) -> int:
    print_stderr(f"sim: {redact_message(message)}")
    return exit_code


def _format_overview() -> str:
    commands = "\n".join(f"  {name:<10}{description}" for name, description in COMMANDS.items())
    return (
        "usage: sim run [options] -- python app.py\n       sim SCENARIO [options]\n       sim COMMAND [arguments]\n\n"
        f"A deterministic simulator for teams of LLM agents.\n\ncommands:\n{commands}\n\n"
        "Try `sim event_bus --seed 6`, or `sim COMMAND --help`."
    )
