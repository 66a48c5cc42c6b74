"""A broker with a minimal supervisor, for agents that crash and restart."""

import asyncio
from contextvars import Context

import sim
from sim.bus import Broker
from sim.bus.settings import BusSettings
from sim.codec import from_plain
from sim.faults.injector import Injector
from sim.faults.kinds import AnyFault, Candidates
from sim.journal import Journal
from sim.journal.context import Actor, current_actor
from sim.journal.events import Delivered, FaultInjected, Settled


class BusHarness:
    def __init__(self, settings, faults, candidates, seed):
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(self.loop)
        self.events = self.journal.events
        plan = from_plain(faults, dict[str, AnyFault])
        candidate_settings = candidates and from_plain(candidates, Candidates)
        self.injector = Injector(plan, candidate_settings, seed, self.journal, self.loop)
        self.bus = Broker(from_plain(settings, BusSettings), seed, self.journal, self.injector, self.loop)
        self.actors = {}
        self.tasks = []

    def spawn(self, name, agent_function):
        def restart(delay_ns):
            self.loop.call_later_ns(delay_ns, self.spawn, name, agent_function)

        actor = self.actors[name] = Actor(name, restart)
        context = Context()
        context.run(current_actor.set, actor)
        self.tasks.append(self.loop.create_task(agent_function(), context=context))
        actor.tasks[self.tasks[-1]] = None

    def start_worker(self, name, *subjects, group=None, work_s=0, answer="ack"):
        """Start an agent that gives every delivery the same `answer`, and return its list of deliveries."""
        deliveries = []

        async def consume():
            async for delivery in self.bus.subscribe(*subjects, group=group):
                deliveries.append(delivery)
                await asyncio.sleep(work_s)
                if answer:
                    getattr(delivery, answer)()

        self.spawn(name, consume)
        return deliveries

    def get_events(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def list_settlements(self):
        return [(end.message, end.group, end.state) for end in self.get_events(Settled)]

    def list_states(self):
        return [end.state for end in sorted(self.get_events(Settled), key=lambda end: end.message)]

    def list_delivery_times(self):
        return [event.time_ns / 1e9 for event in self.get_events(Delivered)]

    def list_faults(self):
        return [(fault.kind, fault.message) for fault in self.get_events(FaultInjected)]

    def list_causes(self, event):
        """Return the type names of `event` and its causes, oldest first."""
        names = [type(event).__name__]
        while event.cause is not None:
            event = self.events[event.cause]
            names.append(type(event).__name__)
        return names[::-1]


def run_script(run_steps, *, faults=None, candidates=None, seed=0, schedule="fifo", **settings):
    """Run `run_steps(harness)`, wait until the bus is idle, and close it. Transit takes no time by default."""

    async def main():
        harness = BusHarness({"transit": [0, 0]} | settings, faults or {}, candidates, seed)
        await run_steps(harness)
        await harness.bus.quiet()
        harness.idle_time_s = harness.loop.now_ns / 1e9
        harness.bus.close()
        for task in harness.tasks:
            if not task.cancel() and not task.cancelled():
                task.result()
        return harness

    return sim.run(main, seed=seed, schedule=schedule)


def run_jobs(*, jobs=1, workers=1, work_s=0, answer="ack", **options):
    """Publish `jobs` messages on `job` to `workers` members of the group `g`."""

    async def run_steps(harness):
        harness.deliveries = [
            harness.start_worker(f"w{n}", "job", group="g", work_s=work_s, answer=answer)
            for n in range(workers)
        ]
        for n in range(jobs):
            harness.bus.publish("job", {"n": n, "what": "work"})

    return run_script(run_steps, **options)
