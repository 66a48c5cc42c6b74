"""Builds the command that repeats a run."""

import shlex
from collections.abc import Iterable, Sequence
from os import PathLike

from sim.recording.redaction import Redactor, redact_assignment
from sim.scenario.services import Service
lazy from sim.runtime.services.portability import redact_service


def build_run_arguments(
    scenario: str | Sequence[str],
    seed: int,
    *,
    variants: Iterable[str] = (),
    faults: str | PathLike[str] | None = None,
    assignments: Iterable[str] = (),
    cassette: str | PathLike[str] | None = None,
    draws: int | None = None,
    extra: Iterable[str] = (),
) -> list[str]:
    """Return the arguments of `sim run` for `scenario` and `seed`, with credentials redacted.

    `variants`, `faults`, `assignments`, `cassette` and `draws` are the values of `--variant`, `--faults`,
    `--set`, `--cassette` and `--draws`. `extra` holds further options. A `scenario` that is a command comes last.
    """
    options = [
        *(("--variant", variant) for variant in variants),
        ("--seed", seed),
        ("--faults", faults),
        *(("--set", redact_assignment(assignment)) for assignment in assignments),
        ("--cassette", cassette),
        ("--draws", draws),
    ]
    words = [*(str(word) for option in options if option[1] is not None for word in option), *extra]
    return (
        [scenario, *words] if isinstance(scenario, str) else ["run", *words, "--", *redact_command(scenario)]
    )


def redact_command(command: Sequence[str]) -> tuple[str, ...]:
    """Return the words of the program `command`, without credentials."""
    return redact_service(Service(command=tuple(command)), Redactor()).command


def format_command(*arguments: object) -> str:
    """Return the shell command that runs `sim` with `arguments`."""
    return shlex.join(["python", "-m", "sim", *map(str, arguments)])
