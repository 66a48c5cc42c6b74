"""The first stage. It writes each fact to a store as one message, which a fault can misroute or drop."""

import asyncio
from collections import defaultdict
from itertools import count

from msgspec.structs import replace

import sim
from sim.topologies._common.messages import DUPLICATE_NOTE
from sim.topologies._common.rpc import read_body, start_server
from sim.topologies.pipeline.messages import Fact, StageOutput, StageTask
from sim.topologies.pipeline.scripted import RESPONDERS
from sim.topologies.pipeline.settings import Settings


def start_extraction(run: sim.Run, settings: Settings) -> None:
    """Start the agents `extract` and `store` in `run`, with the timeouts in `settings`."""
    services = run.world.spec.services
    batches: dict[str, dict[str, Fact]] = defaultdict(dict)  # by attempt, then by message id
    attempt_numbers = count(1)

    async def store_facts(service: str) -> None:
        async for delivery in run.subscribe(f"facts.{service}", group=f"store:{service}"):
            message_id = delivery.message.id
            batch = batches[message_id.partition("#")[0]]
            if (fact := read_body(delivery, Fact)) is None:
                delivery.decline("it is not a fact")
            elif message_id in batch:
                delivery.ack(DUPLICATE_NOTE)
            else:
                batch[message_id] = replace(fact, service=service)
                delivery.ack()

    async def extract_facts(task: StageTask) -> StageOutput:
        output = await run.ask("extract", task, StageOutput, RESPONDERS["extract"])
        batch_name = f"extract/{next(attempt_numbers)}"
        for index, fact in enumerate(output.facts):
            message_id = f"{batch_name}#{index}"
            if fact.service in services:
                run.publish(f"facts.{fact.service}", fact, id=message_id, correlation=fact.key)
            else:  # it has no subject, and stays in the output for the contract check
                batches[batch_name][message_id] = fact
        await asyncio.sleep(settings.write_window.seconds)
        # Sorted and renumbered, so that neither transit times nor a gap in the ids reach a prompt.
        facts = sorted(batches[batch_name].values(), key=lambda fact: (fact.key, fact.evidence))
        return StageOutput([replace(fact, id=number) for number, fact in enumerate(facts, 1)])

    run.bus.declare("facts.*", Fact)
    run.agent("store", lambda: asyncio.gather(*map(store_facts, services)))
    start_server(run, "extract", StageTask, extract_facts, settings.timeout)
