"""Injects the faults that affect a service at a given time."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from sim.faults.injector import FaultState
from sim.faults.kinds import ClockSkew, Crash, Latency, Partition, Pause, ServiceFault, Stop
from sim.kernel.timers import NEVER
from sim.net.links import Rule
from sim.runtime.services.instance import ServiceInstance
from sim.runtime.services.process import ProcessContext

type Instances = Mapping[str, ServiceInstance | None]  # None for a built-in server


def schedule_faults(context: ProcessContext, instances: Instances) -> None:
    """Schedule the timed faults of the injector in `context` on `instances`, which have just started."""
    for state in (*context.injector.timed_crashes, *context.injector.service_faults):
        assert isinstance(state.fault, Crash | ServiceFault) and state.fault.at
        if state.fault.at.ns:
            context.loop.call_later_ns(state.fault.at.ns, _inject_fault, state, context, instances)
        else:  # a timer would fire after the first turn of each service
            _inject_fault(state, context, instances)


def _inject_fault(state: FaultState, context: ProcessContext, instances: Instances) -> None:
    fault, injector = state.fault, context.injector

    def is_target(name: str, instance: ServiceInstance | None) -> bool:
        if instance is None:
            is_affected = isinstance(fault, Partition | Latency)
        else:
            needs_process = isinstance(fault, Crash | Stop | Pause)
            is_affected = not instance.is_stopped and (
                instance.processes[-1].actor.alive or not needs_process
            )
        return is_affected and fnmatchcase(name, fault.agent or "") and injector.should_inject(state, name)

    def record_injection(detail: str) -> int:
        return injector.record_injection(state, name, (), f"{name} {detail}")

    duration = getattr(fault, "duration", None)
    until_ns = context.loop.now_ns + duration.ns if duration else NEVER
    period = f" for {duration}" if duration else ""
    rules = context.network.links.rules
    for name, instance in [each for each in instances.items() if is_target(*each)][: fault.count]:
        match fault:
            case Crash() if instance:
                injector.crash_actor(state, instance.processes[-1].actor)
            case Stop() if instance:
                instance.stop(fault, record_injection(f"received SIGTERM, with {fault.grace} to exit"))
            case Pause() if instance:
                record_injection(f"was paused{period}")
                instance.processes[-1].pause(fault.duration.ns)
            case ClockSkew():
                record_injection(f"had its clock {fault.by} {'behind' if fault.behind else 'ahead'}{period}")
                offset_ns = -fault.by.ns if fault.behind else fault.by.ns
                context.clock_skews.setdefault(name, []).append((offset_ns, until_ns))
            case Partition(peer=peer, one_way=one_way):
                record_injection(f"could not {'send to' if one_way else 'exchange data with'} {peer}{period}")
                rules.append(Rule(name, peer, until_ns, None))
                if not one_way:
                    rules.append(Rule(peer, name, until_ns, None))
            case Latency(peer=peer, by=by):
                record_injection(f"had a latency of {by} to and from {peer}{period}")
                rules += Rule(name, peer, until_ns, by.ns), Rule(peer, name, until_ns, by.ns)
