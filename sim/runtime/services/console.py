"""Connects the standard streams of each service to the journal and to the terminal."""

from collections.abc import Callable
from functools import partial

from sim.journal import Journal
from sim.journal.context import current_cause, current_subjects
from sim.journal.events import ServiceOutput
from sim.kernel import get_current_process
from sim.recording.redaction import Redactor
from sim.runtime.services.portability import hide_directory
from sim.runtime.services.streams import Input, Output, Streams, Terminal
from sim.scenario.services import MAIN, Service


class Console:
    """Leads streams to `terminal`, where `echo((stream_name, text))` shows output without the secrets that
    `redactor` knows.
    """

    def __init__(
        self, terminal: Terminal, echo: Callable[[tuple[str, str]], None], redactor: Redactor
    ) -> None:
        self.stderr: list[str] = []
        self.terminal_inputs: list[Input] = []  # one for each start of `main`
        self._terminal = terminal
        self._echo = echo
        self._redactor = redactor

    def open_streams(self, name: str, service: Service, journal: Journal) -> Streams:
        """Return new streams for the instance `name` of `service`, whose standard output goes to `journal`.

        Only `main` reads the terminal. Each line that another service shows there starts with its name.
        """

        def add_output(text: str) -> None:
            if process := get_current_process():
                process.adopt_context()
            event = ServiceOutput(hide_directory(text, service.directory))
            journal.add_as(event, name, current_cause.get(), current_subjects.get())
            if name != MAIN:
                self._show("stdout", self._redactor.redact_values(_prefix_lines(name, text)))

        def add_error_output(text: str) -> None:
            self.stderr.append(text if name == MAIN else _prefix_lines(name, text))
            if name != MAIN:
                self._show("stderr", self._redactor.redact_values(self.stderr[-1]))

        def open_output(stream_name: str, on_lines: Callable[[str], None]) -> Output:
            is_shown = name == MAIN and getattr(self._terminal, stream_name)
            return Output(on_lines, partial(self._show, stream_name) if is_shown else None, self._redactor)

        if name == MAIN and self._terminal.reads_stdin and service.stdin is None:
            self.terminal_inputs.append(stdin := Input(self._terminal.stdin, True, self._redactor))
        else:
            stdin = Input(bytearray(service.stdin or "", service.stdin_encoding), False, self._redactor)
        return Streams(stdin, open_output("stdout", add_output), open_output("stderr", add_error_output))

    def _show(self, stream_name: str, text: str) -> None:
        if getattr(self._terminal, stream_name):
            self._echo((stream_name, text))


def _prefix_lines(name: str, text: str) -> str:
    return "".join(f"{name} | {line}\n" for line in text.splitlines())
