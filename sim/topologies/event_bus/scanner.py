"""The producer: one message for each risk."""

import sim
from sim.topologies.event_bus.messages import Finding, get_subject


async def publish_findings(run: sim.Run) -> None:
    """Publish a finding for each risk of `run.world`, in an order that depends on the seed."""
    for risk in sorted(run.world.spec.risks, key=lambda risk: run.luck(f"scan/{risk.id}")):
        publish_finding(run, risk)


def publish_finding(run: sim.Run, risk: sim.Risk, corrects: int | None = None) -> None:
    """Publish the finding for `risk` in `run`. `corrects` is the number of a message that it replaces."""
    run.publish(get_subject(risk.service), Finding.from_risk(risk), correlation=risk.id, corrects=corrects)
