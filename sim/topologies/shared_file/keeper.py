"""The agent that serializes writes to the shared file. It calls a model only for a review."""

from typing import Literal

from sim.topologies._common.context import CompanyContext
from sim.topologies._common.inbox import Inbox
from sim.topologies._common.messages import ROOT_ADDRESS, Request, StatedNeed, parse_quantity
from sim.topologies._common.review import review_requests

KEEPER = "keeper"
ReviewPolicy = Literal["nothing", "conflicts", "everything"]


class Keeper:
    def __init__(self, context: CompanyContext, policy: ReviewPolicy) -> None:
        self.conflicting_keys: set[str] = set()
        self.inbox = Inbox(context, ROOT_ADDRESS, list(context.risk_ids_by_agent), on_request=self._write_key)
        self._context = context
        self._policy = policy
        self._first_writes: dict[str, Request] = {}
        context.risk_ids_by_agent[KEEPER] = [risk.id for risk in context.spec.risks]

    async def review_writes(self, requests: list[Request]) -> None:
        """Have the model review those of `requests` that the policy selects."""
        context = self._context
        keys = {"nothing": (), "conflicts": self.conflicting_keys, "everything": context.keys}[self._policy]
        needs = [StatedNeed.from_need(need) for need in context.spec.needs]
        selected_requests = [request for request in requests if request.key in keys]
        await review_requests(context, KEEPER, "reviewer", selected_requests, [], needs)

    def _write_key(self, request: Request) -> None:
        """Apply `request` if it is the first for its key, unless the policy defers all writes."""
        context, run = self._context, self._context.run
        if request.key not in context.keys:
            run.problem("write_dropped", f"there is no shared key `{request.key}`")
            return
        first_write = self._first_writes.setdefault(request.key, request)
        action = f"{', '.join(first_write.services)} wrote {first_write.key} = {first_write.value}"
        if first_write is request:
            if self._policy != "everything":
                run.world.set_default(request.key, request.value)
                context.recheck_needs("unreviewed_write", action, context.spec.needs)
        elif _normalize_value(request.value) != _normalize_value(first_write.value):
            self.conflicting_keys.add(request.key)
            run.note("conflict", key=request.key, first=first_write.value, later=request.value)
            if self._policy == "nothing":
                run.problem("write_dropped", f"its write of {request.value} was dropped, as {action} first")


def _normalize_value(value: str) -> int | str:
    """Return a form of `value` in which `15` equals `15s`."""
    quantity = parse_quantity(value)
    return value if quantity is None else quantity
