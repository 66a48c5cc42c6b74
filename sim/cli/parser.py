"""The argument parser of every command."""

import argparse
from typing import NoReturn

lazy from sim.recording.redaction import redact_assignment, redact_message


class RedactingParser(argparse.ArgumentParser):
    """Removes credentials from its error messages, which quote the arguments."""

    def error(self, message: str) -> NoReturn:
        words = (redact_assignment(word) if "=" in word else word for word in message.split(" "))
        super().error(redact_message(" ".join(words)))
