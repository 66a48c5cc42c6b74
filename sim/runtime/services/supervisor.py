"""Starts the services of a run, and ends them when `main` has exited."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from sim.faults.kinds import Crash, Fault, ServiceFault
from sim.journal.events import Checked
from sim.kernel import Deadlock, get_current_process, set_future_label
from sim.net import Network
from sim.net.protocol_server import ProtocolServer
from sim.recording.redaction import Redactor
from sim.runtime.agents import AgentSupervisor
from sim.runtime.services.command import Command
from sim.runtime.services.console import Console
from sim.runtime.services.faults import schedule_faults
from sim.runtime.services.instance import ServiceInstance
from sim.runtime.services.interpreter import StateSwitcher
from sim.runtime.services.portability import expand_directory, redact_service
from sim.runtime.services.process import ProcessContext, ServiceProcess
from sim.runtime.services.streams import Terminal
from sim.scenario.services import MAIN, Service
from sim.scenario.spec import Scenario
from sim.servers import ServerContext, create_server
lazy from sim.net.traffic import observe_connection

EXIT_CODE_CHECK = "exit_code"
_MAIN_TIMEOUT_S = 600  # for `wait_for`: beside periodic services, the run would never become idle
_MAIN_DELAY_S = 1e-6  # until then, the other services run as far as they can without waiting


class ServiceSupervisor:
    """Runs the services of `scenario` once, in a process that ends with the run.

    `terminal`, `echo` and `redactor` are as for `Console`.
    """

    def __init__(
        self,
        scenario: Scenario,
        terminal: Terminal,
        echo: Callable[[tuple[str, str]], None],
        redactor: Redactor,
    ) -> None:
        self.console = Console(terminal, echo, redactor)
        self._services = scenario.services
        self._faults: Mapping[str, Fault] = scenario.faults
        self._libraries: set[str] = set()
        for service in self._services.values():
            redact_service(service, redactor)  # so that its credentials are known wherever they occur

    def prepare_imports(self, unload: Callable[[set[str], list[str]], set[str]]) -> None:
        """Call `unload(variables, directories)` with what the services add to the environment and `sys.path`.

        It returns the names of the modules that the services share.
        """
        variables, directories = set[str](), dict[str, None]()
        for service in (expand_directory(each) for each in self._services.values() if each.command):
            python_path = service.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
            paths = Command.parse(service.command).get_search_path(Path(service.directory), python_path)
            variables.update(service.env)
            directories |= dict.fromkeys([paths[0], *(each for each in paths if each not in sys.path)])
        self._libraries = unload(variables, list(directories))

    def get_settings(self) -> dict[str, Service]:
        """Return the settings that repeat this run: they include the input that `main` has read."""
        data = max((each.consumed for each in self.console.terminal_inputs), key=len, default=b"")
        return self._services | ({MAIN: self._services[MAIN].replace_stdin(data)} if data else {})

    async def run(self, network: Network, agents: AgentSupervisor, seed: int) -> None:
        """Run the services on `network`, with the parts of the run in `agents` and `seed`, until `main` exits."""
        loop, journal = agents.loop, agents.journal
        servers = ServerContext(agents.bus, journal, agents.injector, loop, seed)
        has_several = len(self._services) > 1
        context = ProcessContext(
            loop,
            journal,
            agents.injector,
            network,
            servers,
            self.console,
            StateSwitcher(loop, self._libraries),
            {},
            has_several,
        )
        journals_starts = has_several or any(
            isinstance(fault, Crash | ServiceFault) and fault.enabled for fault in self._faults.values()
        )
        has_ended = loop.create_future()
        instances: dict[str, ServiceInstance | None] = {}

        def end_instance(name: str, exit_code: int, error_name: str) -> None:
            if name == MAIN:
                # An exception's message may hold an address, which would change the digest.
                reason = f", after an uncaught {error_name}" if error_name else ""
                detail = f"{name} exited with code {exit_code}{reason}" if exit_code else ""
                journal.add(Checked(EXIT_CODE_CHECK, not exit_code, detail))
                has_ended.set_result(None)

        if has_several:
            network.on_connect = partial(observe_connection, journal)
        vars(os)["_exit"] = partial(_exit_at_once, os._exit)
        with context.switcher.install():
            for group, service in self._services.items():
                # msgspec omits the default actor, `main`, from the digest only if it is the same object.
                for name in map(sys.intern, service.list_instances(group)):
                    host, instances[name] = network.add_host(name, group), None
                    if service.builtin:
                        ProtocolServer(network, host, *create_server(service.builtin, servers))
                    else:
                        prepare = partial(self._wait_for_dependencies, network, group)
                        on_end = partial(end_instance, name)
                        instances[name] = ServiceInstance(
                            name, service, context, journals_starts, prepare, on_end
                        )
            programs = [each for each in instances.values() if each]
            for instance in programs:
                instance.start()
            schedule_faults(context, instances)
            try:
                await set_future_label(has_ended, f"the service {MAIN} to exit")
            finally:
                for instance in programs:
                    instance.is_stopped, instance.processes[-1].actor.alive = True, False
                    instance.processes[-1].close_streams()
            loop.threads.workers.clear()  # as at the exit of a process, other threads stop without unwinding

    def _wait_for_dependencies(self, network: Network, name: str) -> None:
        threads, timeout_s = network.loop.threads, _MAIN_TIMEOUT_S if name == MAIN else None
        if name == MAIN and sum(bool(each.command) for each in self._services.values()) > 1:
            threads.sleep(_MAIN_DELAY_S)
        for entry in self._services[name].wait_for:
            other, _, port = entry.partition(":")
            for host_name in self._services[other].list_instances(other):
                is_listening = partial(network.is_listening, host_name, int(port) if port else None)
                if not (is_listening() or threads.wait_until(is_listening, timeout_s, f"{entry} to listen")):
                    message = f"{MAIN} did not start: `wait_for` names {entry}, which did not listen in {timeout_s} s."
                    network.loop.abort(Deadlock(message))


def _exit_at_once(original: Callable[[int], NoReturn], status: int) -> None:
    process = get_current_process()
    (process.exit if isinstance(process, ServiceProcess) else original)(status)
