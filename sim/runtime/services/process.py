"""One start of a service: a main thread that runs its command, and then exits as an interpreter does."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from sim.bus.group import Lease
from sim.faults.injector import Injector
from sim.filesystem import leave_databases, release_files
from sim.journal import Journal
from sim.journal.context import Actor, current_actor, current_cause, current_subjects
from sim.journal.events import ServiceExited
from sim.kernel import Aborted, MainThread, Process, VirtualLoop
from sim.kernel.main_thread import Phase
from sim.kernel.threads import Worker
from sim.net import Network
from sim.runtime.services.command import Command
from sim.runtime.services.console import Console
from sim.runtime.services.exit_handlers import handlers_by_service
from sim.runtime.services.identity import compute_pid
from sim.runtime.services.interpreter import StateSwitcher
from sim.runtime.services.portability import expand_directory, hide_directory
from sim.runtime.services.streams import streams_by_service
from sim.scenario.services import MAIN, Service
from sim.servers.context import ServerContext

SIGNAL_EXIT_BASE = 128
_INTERRUPTED_EXIT_CODE = 130

_adopted_lease: ContextVar[Lease | None] = ContextVar("adopted_lease", default=None)


@dataclass
class ProcessContext:
    """The parts of a run that its processes share."""

    loop: VirtualLoop
    journal: Journal
    injector: Injector
    network: Network
    servers: ServerContext
    console: Console
    switcher: StateSwitcher
    clock_skews: dict[str, list[tuple[int, int]]]  # by service: each offset, and when it ends, in ns
    has_several_services: bool


class ServiceProcess(Process):
    """The start number `life` of `service` as `actor`, in `context`.

    `on_exit(exit_code, error_name)` is called if it exits, and not if it crashes.
    """

    def __init__(
        self,
        actor: Actor,
        service: Service,
        life: int,
        context: ProcessContext,
        on_exit: Callable[[int, str], None],
    ) -> None:
        super().__init__(name := actor.name, compute_pid(name, life))
        self.actor = actor
        self._context = context
        self._on_exit = on_exit
        self._directory = service.directory
        self._error_name = ""
        self._thread: MainThread
        self._detached: dict[int | None, Worker] = {}  # its workers, during a pause and after its end
        self._pause_count = 0
        expanded = expand_directory(service)
        self._command = Command.parse(expanded.command)
        self._streams = streams_by_service[name] = context.console.open_streams(
            name, service, context.journal
        )
        self._exit_handlers = handlers_by_service[name] = []
        variables = ({"HOSTNAME": name} if context.has_several_services else {}) | expanded.env
        inherited_path = os.fsdecode(context.switcher.host.environment.get(b"PYTHONPATH", b""))
        search_path = self._command.get_search_path(
            Path(service.directory), variables.get("PYTHONPATH", inherited_path)
        )
        entropy_scope = "" if (name, life) == (MAIN, 1) else f"/{name}/{life}/"
        self._state = context.switcher.create_state(
            service.directory, variables | {"PWD": service.directory}, search_path, entropy_scope
        )
        actor.halt, actor.adopt_context = self._halt_own_thread, self.adopt_context

    def start(self, prepare: Callable[[], None]) -> None:
        """Start the main thread, which calls `prepare()` before it runs the command."""
        self._thread = self._context.loop.threads.start_main_thread(lambda: self._run(prepare), self)

    # Called by the kernel, the network and the file layer

    def activate(self) -> None:
        self._context.switcher.switch_to(self._state)

    def adopt_context(self, content: bytes = b"") -> None:
        """Take the cause and subjects of the delivery in progress. `content`, a request, helps to identify it."""
        if current_actor.get() is not self.actor:  # a library has started a task in an empty context
            current_actor.set(self.actor)
        adopted = _adopted_lease.get()
        if adopted and adopted.entry.lease is adopted and not content:
            return  # a task stays with its delivery until that is answered, whatever arrives meanwhile
        lease = self._context.servers.get_current_lease(self.actor, content)
        if lease is None or lease is adopted:
            return
        is_cause_later = (current_cause.get() or 0) > (lease.event_index or 0)
        if adopted is None and is_cause_later and current_subjects.get():
            return  # it is handling a later HTTP request
        _adopted_lease.set(lease)
        current_cause.set(lease.event_index)
        current_subjects.set(lease.entry.envelope.subjects)

    def observe_operation(self, operation: str, target: object, phase: Phase) -> None:
        injector = self._context.injector
        if operation == "open":  # so that a random schedule finds races between threads on a file
            self._context.loop.threads.preempt_randomly()
        if injector.io_crashes and self.actor.alive:
            text = (
                os.fsdecode(target) if isinstance(target, str | bytes) else ""
            )  # a descriptor's number varies
            name = f"{operation} {hide_directory(text.removeprefix(self._directory + '/'), self._directory)}"
            subjects = current_subjects.get()
            if state := injector.match_operation(self.actor, f"{phase}_io", name, subjects):
                injector.crash_actor(state, self.actor, subjects, operation=name)

    def terminate(self, number: int) -> None:
        self.exit(SIGNAL_EXIT_BASE + number)

    def get_clock_skew_ns(self) -> int:
        skews = self._context.clock_skews.get(self.name)
        return sum(offset for offset, end in skews if self._context.loop.now_ns < end) if skews else 0

    # Faults

    def send_signal(self, number: int) -> None:
        """Deliver the signal `number`. During a pause, its handler runs when the pause ends."""
        self._thread.send_signal(number)
        if self._thread.pending_signals and (worker := self._detached.get(self._thread.ident)):
            worker.is_ready = lambda: True

    def pause(self, duration_ns: int) -> None:
        """Run none of its threads for `duration_ns`."""

        def resume() -> None:
            self._pause_count -= 1
            if self.actor.alive and not self._pause_count:
                threads.workers.update(self._detached)
                self._detached = {}

        threads = self._context.loop.threads
        self._pause_count += 1
        self._detached |= threads.detach_workers(self._thread)
        self._context.loop.call_later_ns(duration_ns, resume)

    # The end

    def release(self, *, reset: bool) -> None:
        """Stop its threads without unwinding them, and close what it has open. With `reset`, so do its peers."""
        self.actor.alive = False
        self._detached |= self._context.loop.threads.detach_workers(self._thread)
        self.close_streams()
        release_files(self, flush=False)
        leave_databases(self, self._context.loop, self._detached)
        self._context.network.close_host(self.name, reset=reset)

    def close_streams(self) -> None:
        """Pass on incomplete lines, and ignore later output."""
        self._streams.stdout.write(b"", is_final=True)
        self._streams.stderr.write(b"", is_final=True)

    def exit(self, exit_code: int) -> None:
        """End the process with `exit_code`, and run no handler. In one of its threads, this never returns."""
        if self._context.loop.failure:  # the program has suppressed `Aborted`
            raise Aborted
        self.close_streams()
        self._context.journal.add_as(
            ServiceExited(exit_code % 256), self.name, current_cause.get(), current_subjects.get()
        )
        self._on_exit(exit_code % 256, self._error_name)
        self.release(reset=False)
        self._halt_own_thread()

    def _halt_own_thread(self) -> None:
        if worker := self._detached.get(threading.get_ident()):
            self._context.loop.threads.halt(worker)

    def _run(self, prepare: Callable[[], None]) -> None:
        prepare()
        # Other threads see the main thread as ended while it waits for them.
        exit_code, has_returned = 0, threading.Event()
        vars(threading.current_thread()).update(
            join=has_returned.wait, is_alive=lambda: not has_returned.is_set()
        )
        try:
            self._command.execute()
        except Aborted:
            raise
        except SystemExit as error:
            if isinstance(error.code, int):
                exit_code = error.code
            elif error.code is not None:
                exit_code = 1
                print(error.code, file=sys.stderr)
        except BaseException as error:
            exit_code = _INTERRUPTED_EXIT_CODE if isinstance(error, KeyboardInterrupt) else 1
            self._error_name = type(error).__name__
            _print_exception(error, sys.excepthook)
        finally:
            has_returned.set()
        with suppress(SystemExit, KeyboardInterrupt):  # from a signal handler
            self._context.loop.threads.join_child_threads()
        while self._exit_handlers:
            try:
                self._exit_handlers.pop()()
            except SystemExit:
                pass
            except Exception as error:
                _print_exception(error, sys.__excepthook__)
        for stream in (sys.stdout, sys.stderr):  # the program may have replaced them with buffered ones
            with suppress(Exception):
                stream.flush()
        release_files(self, flush=True)
        self.exit(exit_code)


def _print_exception(error: BaseException, hook: Callable[..., object]) -> None:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    with suppress(Exception):
        hook(type(error), error.with_traceback(trace), trace)
