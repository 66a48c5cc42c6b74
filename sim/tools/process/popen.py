"""`subprocess.Popen` over a virtual process."""

import _pyio  # type: ignore[import-not-found]
import io
import subprocess
import time
from contextlib import suppress
from functools import cache
from typing import Any

from sim.kernel import get_current_loop
from sim.tools.process.pipes import InputPipe
from sim.tools.process.scheduling import wait_until
from sim.tools.process.virtual_process import VirtualProcess

_PARAMETER_NAMES = """bufsize executable stdin stdout stderr preexec_fn close_fds shell cwd env universal_newlines
    startupinfo creationflags restore_signals start_new_session pass_fds""".split()  # noqa: SIM905


class VirtualPopen(subprocess.Popen[Any]):
    """Replaces the methods through which `Popen` reaches the operating system."""

    _process: VirtualProcess

    def _internal_poll(self, _deadstate: int | None = None) -> int | None:
        process = self._process
        if not process.loop.threads.is_worker_thread() and get_current_loop() is process.loop:
            wait_until(process.loop, lambda: process.exit_code is not None, 0, "a process")
        self.returncode = process.exit_code
        return process.exit_code

    def _wait(self, timeout: float | None) -> int | None:
        process = self._process
        if not wait_until(process.loop, lambda: process.exit_code is not None, timeout, "a process to exit"):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self._internal_poll()

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:
            self._process.send_signal(sig)

    def _communicate(self, input: Any, endtime: float | None, orig_timeout: float | None) -> tuple[Any, Any]:
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input or ("" if self.text_mode else b""))  # type: ignore[attr-defined]
        pipes = self._process.pipes
        try:
            self._wait(None if endtime is None else max(0, endtime - time.monotonic()))
        except subprocess.TimeoutExpired:
            stdout, stderr = (
                bytes(pipes[name].data) or None if name in pipes else None for name in ("stdout", "stderr")
            )
            raise subprocess.TimeoutExpired(self.args, orig_timeout or 0, stdout, stderr) from None
        return _read_remainder(self.stdout), _read_remainder(self.stderr)


def initialize_popen(popen: Any, args: Any, *positional: Any, **options: Any) -> None:
    """Do for `popen` what `Popen.__init__` does with `args`, `positional` and `options`, without a real process.

    Raise `OSError` if the process cannot start.
    """
    options |= dict(zip(_PARAMETER_NAMES, positional, strict=False))
    process = popen._process = VirtualProcess(args, options)
    popen.__class__ = _create_subclass(popen.__class__)
    encoding, errors, buffer_size = map(options.get, ("encoding", "errors", "bufsize"))
    is_text = bool(encoding or errors or options.get("text") or options.get("universal_newlines"))
    vars(popen).update(args=args, pid=process.pid, returncode=None, encoding=encoding, errors=errors)
    vars(popen).update(text_mode=is_text, _communication_started=False, _sigint_wait_secs=0)
    streams: dict[str, Any] = {"stdin": None, "stdout": None, "stderr": None, **process.pipes}
    if options.get("stdin") == subprocess.PIPE:
        streams["stdin"] = InputPipe(process.write, lambda: process.exit_code is not None)
    for name, stream in streams.items():
        is_input = name == "stdin"
        if stream and buffer_size != 0:
            # The lock of the C reader blocks in real time, while its holder waits in virtual time.
            stream = io.BufferedWriter(stream) if is_input else _pyio.BufferedReader(stream, 8192)
        if stream and is_text:
            stream = io.TextIOWrapper(
                stream, encoding, errors, line_buffering=is_input and buffer_size == 1, write_through=is_input
            )
        setattr(popen, name, stream)


@cache
def _create_subclass(popen_class: type) -> type:
    if popen_class is subprocess.Popen:
        return VirtualPopen
    return type(popen_class.__name__, (popen_class, VirtualPopen), {})


def _read_remainder(stream: Any) -> Any:
    if stream is None or stream.closed:
        return None
    with stream:
        return stream.read()
