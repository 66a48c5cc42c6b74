"""Runs clients against a built-in server in a simulation, or against a real one on loopback."""

import asyncio

import sim
from sim.journal.events import FaultInjected, Settled
from sim.servers import ServerContext, create_server


class ServerHarness:
    """Each client has a port of its own, on which the server accepts connections as that client's actor."""

    def __init__(self, run, name):
        self.run = run
        self.name = name
        self.events = run.events
        loop = asyncio.get_running_loop()
        self.context = ServerContext(run.bus, run._journal, run._supervisor.injector, loop, run.seed)
        _, self.factory = create_server(name, self.context)

    async def listen(self):
        listener = await self.context.loop.create_server(self.factory, "127.0.0.1", 0)
        return f"{self.name}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    def start_agent(self, name, function, *arguments):
        async def run_agent():
            await function(await self.listen(), *arguments)

        return self.run.agent(name, run_agent)

    def get_events(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def list_states(self):
        return [end.state for end in sorted(self.get_events(Settled), key=lambda end: end.message)]

    def list_faults(self):
        return [fault.kind for fault in self.get_events(FaultInjected)]


def run_harness(name, script, faults=None, seed=0, overrides=None):
    """Run `script(harness)` with the server `name`, and return the harness, with `result` and `returned`."""
    harnesses = []

    async def main(run):
        harness = ServerHarness(run, name)
        harnesses.append(harness)
        harness.returned = await script(harness)

    result = sim.simulate(main, seed=seed, faults=faults or {}, overrides=overrides)
    harnesses[0].result = result
    return harnesses[0]


def run_client(name, script, seed=0):
    """Return the result of `script(url)` on the built-in server `name`."""

    async def run_script(harness):
        return await script(await harness.listen())

    return run_harness(name, run_script, seed=seed).returned
