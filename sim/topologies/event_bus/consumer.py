"""A team's agent. It can edit only the files of its own services."""

import sim
from sim.topologies.event_bus.messages import ConsumerReply, ConsumerTask, get_service
from sim.topologies.event_bus.scripted import respond_as_consumer


async def consume_findings(run: sim.Run, team: str, subjects: list[str]) -> None:
    """As `team`, process the messages on `subjects` of `run` one at a time."""
    async for delivery in run.subscribe(*subjects):
        task = ConsumerTask(team, delivery.body, run.world.files_of(get_service(delivery.subject)))
        try:
            reply = await run.ask("consumer", task, ConsumerReply, respond_as_consumer)
        except sim.ModelError:
            run.note("handled", message=delivery.message.number, answer="failed")
            delivery.nak("the model gave no usable reply")
            continue
        if reply.answer == "fixed":
            services = [get_service(subject) for subject in (delivery.subject, *run.bus.subjects_of(team))]
            for file in reply.files:
                run.world.edit(file.path, file.content, services=services)
        run.note("handled", message=delivery.message.number, answer=reply.answer)
        if reply.answer in ("fixed", "already_fixed"):
            delivery.ack(reply.reason)
        else:
            delivery.decline(reply.reason)
