"""Connects the parts of one run to the kernel, in this process."""

from contextlib import ExitStack, nullcontext
from inspect import isawaitable
from pathlib import Path

from sim import kernel
from sim.bus import Broker
from sim.errors import BadInput, GaveOut
from sim.exchange.call_log import CallLog
from sim.exchange.registry import register_gateway
from sim.exchange.source import Source
from sim.faults.injector import Injector
from sim.journal import Journal
from sim.journal.context import Actor, current_actor
from sim.journal.events import Ended
from sim.llm.gateway import ModelGateway, ModelSettings
from sim.llm.sdk_hooks import block_live_calls
from sim.net import Network
from sim.recording.directories import Directories
from sim.recording.redaction import Redactor
from sim.runtime.agents import AgentSupervisor
from sim.runtime.code import UserModules
from sim.runtime.program import Program
from sim.runtime.redaction import encode_return_value, redact_events
from sim.runtime.result import RunResult
from sim.runtime.routing import Router
from sim.runtime.run import Run
from sim.scenario.services import MAIN
from sim.scenario.spec import Scenario
from sim.tools.process import record_processes
lazy from sim.llm.unpriced import guard_recorded_functions
lazy from sim.runtime.investigator import investigate
lazy from sim.runtime.library_caches import LIBRARY_CACHES
lazy from sim.runtime.services.supervisor import ServiceSupervisor


def simulate_run(
    program: Program, seed: int, source: Source, redactor: Redactor, services: ServiceSupervisor | None = None
) -> RunResult:
    """Return the result of `program` with `seed` and `source`, and raise, as `execute_run` does.

    `redactor` collects the run's credentials. `services` run in place of a topology.
    """
    scenario = program.scenario
    journal: Journal | None = None
    gateway: ModelGateway | None = None
    return_value = None
    call_log = CallLog()
    if program.has_user_code:
        redactor.redact(scenario.settings)  # so that their values are known wherever they occur
        if source.format_version > 1:
            recorded_paths = source.cassette.directories if source.cassette else ()
            redactor.directories = Directories.for_project(_get_code_directory(scenario), recorded_paths)

    async def run_topology() -> None:
        nonlocal journal, gateway, return_value
        loop = kernel.get_current_loop()
        assert loop is not None
        loop.entropy.salt = source.salt
        if services:  # a real host may check the time of a request, or act on a date in it
            loop.epoch_ns = source.recorded_at_ns or loop.epoch_ns
        main_actor = Actor("main")
        current_actor.set(main_actor)
        journal = Journal(loop, scenario.limits.events)
        code = program.load_code(modules)
        injector = Injector(scenario.faults, scenario.candidates, seed, journal, loop)
        bus = Broker(scenario.bus, seed, journal, injector, loop)
        supervisor = AgentSupervisor(loop, journal, injector, bus)
        settings = ModelSettings(scenario.scripted, scenario.budget, scenario.prices, code.responder)
        gateway = ModelGateway(source, seed, journal, injector, loop, redactor, settings)
        gateway.has_builtin_checks = bool(scenario.checks.builtin)
        gateway.has_recording_date = services is not None
        gateway.assumed_endpoints = scenario.scripted.assume_replies
        if source.keeps_calls or code.check or (program.has_user_code and not services):
            gateway.call_log = call_log
        network = Network(loop, Router(gateway))
        with register_gateway(gateway), network if program.has_user_code else nullcontext():
            run = Run(scenario, seed, supervisor, gateway, code.roles)
            try:
                return_value = await (
                    services.run(network, supervisor, seed) if services else code.main(run, *code.arguments)
                )
            finally:
                bus.close()
                supervisor.stop_agents()
                main_actor.alive = False
            network.close_external_connections()
            await gateway.drain()
            if code.check:
                current_actor.set(Actor("main"))
                if isawaitable(check_result := code.check(run)):
                    await check_result
            if scenario.investigator.enabled:
                injector.disable_call_faults()
                await investigate(run, scenario.investigator)
        journal.add_as(Ended(), "main", None, ())

    error = None
    with ExitStack() as stack:
        # The shipped topologies use no socket, process or SDK client, and the patches cost 9% of their runs.
        if program.has_user_code or source.is_live:
            stack.enter_context(block_live_calls(source.is_live))
        if program.has_user_code:
            stack.enter_context(record_processes())
            if source.effects != "never":
                stack.enter_context(guard_recorded_functions(lambda: gateway))
            stack.enter_context(LIBRARY_CACHES)
        modules = stack.enter_context(UserModules())
        try:
            limit_s = scenario.limits.virtual_time.seconds
            kernel.run(run_topology, seed=seed, schedule=scenario.schedule, time_limit_s=limit_s)
        except BadInput, GaveOut, KeyboardInterrupt:
            raise
        except BaseException as raised:  # user code may also end with `sys.exit` or a stray cancellation
            error = raised
        finally:
            if gateway:
                gateway.close()
        events = journal.events if journal else []
        if source.format_version > 1:
            events = redact_events(events, redactor, by_name=program.has_user_code)
    return RunResult(
        scenario,
        seed,
        source.name,
        events,
        gateway.live_call_count if gateway else 0,
        error,
        modules.files or program.files,
        encode_return_value(return_value, redactor),
        call_log=call_log.calls if source.keeps_calls else None,
    )


def _get_code_directory(scenario: Scenario) -> Path:
    if main := scenario.services.get(MAIN):
        return Path(main.directory).absolute()
    return Path(scenario.get_code_references()[0].rpartition(":")[0]).absolute().parent
