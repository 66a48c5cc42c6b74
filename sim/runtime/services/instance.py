"""One instance of a service across its restarts."""

import signal
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from sim.faults.kinds import Stop
from sim.journal.context import Actor, current_actor, current_cause
from sim.journal.events import AgentCrashed, AgentStarted, ServiceExited
from sim.runtime.services.process import SIGNAL_EXIT_BASE, ProcessContext, ServiceProcess
from sim.scenario.services import Service

_KILLED_EXIT_CODE = SIGNAL_EXIT_BASE + signal.SIGKILL


class ServiceInstance:
    """The instance `name` of `service` in `context`. If `journals_starts`, each start is an `AgentStarted`.

    Its main thread calls `prepare()` before the command. `on_end(exit_code, error_name)` is called when it has
    ended and will not restart.
    """

    def __init__(
        self,
        name: str,
        service: Service,
        context: ProcessContext,
        journals_starts: bool,
        prepare: Callable[[], None],
        on_end: Callable[[int, str], None],
    ) -> None:
        self.name = name
        self.is_stopped = False  # the run has ended
        # Earlier ones are kept, so that the finalizers of their objects do not run.
        self.processes: list[ServiceProcess] = []
        self._service = service
        self._context = context
        self._journals_starts = journals_starts
        self._prepare = prepare
        self._on_end = on_end
        self._variables = copy_context()
        self._stop: Stop | None = None  # the fault that is stopping the current process

    def start(self) -> None:
        """Start the command in a new process, unless the run has ended."""
        if not self.is_stopped:
            self._variables.copy().run(self._spawn)

    def stop(self, fault: Stop, cause: int) -> None:
        """Send SIGTERM, and kill the process after the grace period of `fault`, whose event is `cause`."""

        def kill() -> None:
            if actor.alive:
                actor.crash_event = self._context.journal.add_as(
                    AgentCrashed(self.name), self.name, cause, ()
                )
                actor.will_restart = fault.restart
                actor.kill()
                if fault.restart:
                    self._restart_after(fault.restart_after.ns)

        self._stop, actor = fault, self.processes[-1].actor
        self._context.loop.call_later_ns(max(fault.grace.ns, 1), kill)
        self.processes[-1].send_signal(signal.SIGTERM)

    def _spawn(self) -> None:
        self._stop, life = None, len(self.processes) + 1
        current_actor.set(actor := Actor(self.name, self._restart_after))
        if self._journals_starts:
            current_cause.set(self._context.journal.add(AgentStarted(self.name, life)))
        process = ServiceProcess(actor, self._service, life, self._context, self._handle_exit)
        actor.crash_callbacks.append(partial(self._handle_crash, process))
        self.processes.append(process)
        process.start(self._prepare)

    def _restart_after(self, delay_ns: int) -> None:
        self._context.loop.call_later_ns(max(delay_ns, 1), self.start)

    def _handle_exit(self, exit_code: int, error_name: str) -> None:
        if self._stop and self._stop.restart:
            self._restart_after(self._stop.restart_after.ns)
        else:
            self._on_end(exit_code, error_name)

    def _handle_crash(self, process: ServiceProcess) -> None:
        process.release(reset=True)
        if not process.actor.will_restart:
            self._context.journal.add_as(
                ServiceExited(_KILLED_EXIT_CODE), self.name, process.actor.crash_event, ()
            )
            self._on_end(_KILLED_EXIT_CODE, "")
