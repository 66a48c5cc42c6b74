"""The scenario's own keys."""

import sim
from sim.topologies._common.rpc import RpcSettings


class Settings(RpcSettings, kw_only=True):
    max_workers: sim.Count | None = None  # the fan-out cap
    token_ceiling: sim.Count | None = None  # for the whole run, including the router
    fallback_workers: sim.Count = 4  # the number of assignments if the router fails, before the cap
    router_available: bool = True  # False never starts the router, so the lead's call times out
    attempts: sim.Count = 2  # per assignment
