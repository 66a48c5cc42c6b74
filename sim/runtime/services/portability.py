"""Removes credentials and this machine's paths from a service's settings and output."""

import re
import sys
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from sim.recording.redaction import REDACTED, Redactor
from sim.scenario.services import Service

DIRECTORY = "[directory]"


def hide_directory(text: str, directory: str) -> str:
    """Return `text` with `DIRECTORY` in place of each occurrence of the absolute path `directory`."""
    if directory not in text or Path(directory).parent == Path(directory):
        return text
    return re.sub(rf"(?<![\w.-]){re.escape(directory)}(?![\w-]|\.\w)", DIRECTORY, text)


def make_portable(service: Service) -> Service:
    """Return `service` with its directory hidden in its arguments and variables, and no path to a script."""
    if service.builtin:
        return service
    executable, *arguments = service.command
    return replace(
        service,
        command=(
            "python" if executable == sys.executable else Path(executable).name,
            *(hide_directory(word, service.directory) for word in arguments),
        ),
        env={name: hide_directory(value, service.directory) for name, value in service.env.items()},
    )


def expand_directory(service: Service) -> Service:
    """Return `service` with its directory in place of `DIRECTORY` in its arguments and variables."""
    return replace(
        service,
        command=tuple(word.replace(DIRECTORY, service.directory) for word in service.command),
        env={name: value.replace(DIRECTORY, service.directory) for name, value in service.env.items()},
    )


def redact_service(service: Service, redactor: Redactor) -> Service:
    """Return `service` without credentials, whose values `redactor` then finds wherever else they occur."""

    def redact_value(name: str, value: str) -> str:
        # As in the environment, a long value whose name ends in "key" is a credential.
        is_secret = value and redactor.redact(f"?{name}={value}") == f"?{name}={REDACTED}"
        return REDACTED if is_secret else str(redactor.redact({name: value})[name])

    def redact_argument(previous: str, word: str) -> str:
        if (match := re.fullmatch(r"(-*([\w.-]+)=)(.*)", word, re.DOTALL)) or (
            match := re.fullmatch(r"(([\w-]+): *)(?!//)(.*)", word)
        ):
            word = match[1] + redact_value(match[2], match[3])
        is_option_value = re.fullmatch(r"--?[\w-]+", previous) and not word.startswith("--")
        return redact_value(previous.lstrip("-") if is_option_value else "", word)

    env = {name: redact_value(name, value) for name, value in service.env.items()}
    command = [redact_argument(*pair) for pair in pairwise(("", *service.command))]
    stdin = redactor.redact(service.stdin)
    return replace(
        service,
        command=tuple(redactor.redact_values(command)),
        env=redactor.redact_values(env),
        stdin=stdin,
    )
