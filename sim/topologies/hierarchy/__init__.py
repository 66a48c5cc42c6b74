"""The hierarchy study: workers request changes to a shared file through any number of tiers of leads."""

from fnmatch import fnmatchcase

import sim
from sim.topologies._common.context import CompanyContext, CompanySettings
from sim.topologies._common.messages import StatedNeed
from sim.topologies._common.worker import start_workers
from sim.topologies.hierarchy.lead import start_lead
from sim.topologies.hierarchy.scoring import score_run
from sim.topologies.hierarchy.tree import build_tree


class Settings(CompanySettings, kw_only=True):
    leads: dict[str, tuple[str, ...]] = {}  # each sub-lead's members; the rest report to the platform lead
    registry: bool = False  # show the platform lead every service's needs
    blind: bool = False  # omit the needs of `blind_to` from every lead's contract
    blind_to: tuple[str, ...] = ("*",)  # glob patterns for service names


async def main(run: sim.Run, settings: Settings) -> None:
    """Run the study in `run`, and score it. Raise `BadInput` if `settings` does not match the world."""
    context = CompanyContext(run, settings)
    tree = build_tree(context, settings.leads)
    contract = _build_contract(context, settings.blind_to if settings.blind else ())
    leads = [start_lead(context, node, contract, settings.registry) for node in tree]
    start_workers(context, {service: node.name for node in tree for service in node.services})
    for lead in leads:
        await lead
    await run.quiet()
    await score_run(context, tree)


def _build_contract(context: CompanyContext, blind_to: tuple[str, ...]) -> list[StatedNeed]:
    needs = [StatedNeed.from_need(need) for need in context.spec.needs]
    for pattern in blind_to:
        if not any(fnmatchcase(need.service, pattern) for need in needs):
            raise sim.BadInput(f"blind_to: `{pattern}` matches no service that has a need.")
    return [need for need in needs if not any(fnmatchcase(need.service, pattern) for pattern in blind_to)]
