"""The state of one run: which risks and needs a request affects, and which needs are broken."""

from collections import Counter
from collections.abc import Callable, Iterable

import sim
from sim.topologies._common import messages
from sim.topologies._common.messages import SHARED_FILE, Assignment, Report, Request


class CompanySettings(sim.Settings, kw_only=True):
    shared_keys: tuple[str, ...] = ()  # a service's own value for one of these does not count as a fix
    patience: sim.Duration = sim.Duration("5m")  # the timeout for each tier below a lead
    tries: sim.Count = 2  # the maximum number of `run.ask` calls per agent, across restarts


def can_fix_with_key(risk: sim.Risk, key: str) -> bool:
    """Return True if setting `key` in the shared file can fix `risk`."""
    return any(getattr(rule, "shared", None) == key for rule in risk.rules)


class CompanyContext:
    """Indexes the world of `run`. Raises `BadInput` if one of `settings.shared_keys` has no default."""

    def __init__(self, run: sim.Run, settings: CompanySettings) -> None:
        self.run = run
        self.settings = settings
        self.keys = list(run.world.platform().defaults)
        for key in settings.shared_keys:
            if key not in self.keys:
                raise sim.BadInput(
                    f"shared_keys: {SHARED_FILE} has no default `{key}`. "
                    f"Add it there, or choose from: {', '.join(self.keys) or 'none'}."
                )
        spec = self.spec = run.world.spec = sim.shared_only(run.world.spec, settings.shared_keys)
        self.risks_by_service: dict[str, list[sim.Risk]] = {service: [] for service in spec.services}
        self.needs_by_service: dict[str, list[sim.Need]] = {service: [] for service in spec.services}
        for risk in spec.risks:
            self.risks_by_service[risk.service].append(risk)
        for need in spec.needs:
            self.needs_by_service[need.service].append(need)
        self.risk_ids_by_agent = {  # each topology adds its own leads
            messages.get_worker_name(service): [risk.id for risk in risks]
            for service, risks in self.risks_by_service.items()
        }
        self._needs_by_key = messages.group_by_key(spec.needs)
        self._threat_cache: dict[tuple[str, str], list[sim.Need]] = {}
        self._broken_need_ids: set[str] = set()
        self._attempt_counts: Counter[str] = Counter()
        for pattern, body_type in (("work.>", Assignment), ("requests.>", Request), ("reports.>", Report)):
            run.bus.declare(pattern, body_type)

    async def ask_model[T](
        self, agent: str, role: str, task: object, reply_type: type[T], responder: Callable[[sim.Prompt], T]
    ) -> T | None:
        """Return `run.ask(role, task, reply_type, responder)`, or None once `agent` has no tries left."""
        while self._attempt_counts[agent] < self.settings.tries:
            self._attempt_counts[agent] += 1  # before the call, so that repeated crashes cannot loop
            try:
                reply = await self.run.ask(role, task, reply_type, responder)
            except sim.ModelError:
                continue
            self.run.note("finished")
            return reply
        self.run.problem("gave_up", f"{agent} got no usable reply from its model")
        return None

    def send_requests(self, sender: str, address: str, requests: Iterable[Request]) -> None:
        """Publish `requests` from `sender` to `address`, followed by a `Report` that lists them."""
        subjects_by_message = {}
        for number, request in enumerate(requests, 1):
            message_id = f"{sender}/{number}"
            subjects = subjects_by_message[message_id] = self.list_subjects([request]) or [sender]
            self.run.about(*subjects)
            self.run.note("sent", id=message_id, request=request)
            self.run.publish(f"requests.{address}", request, id=message_id, correlation=subjects[0])
        self.run.about(sender)
        self.run.publish(
            f"reports.{address}", Report(subjects_by_message), id=f"{sender}/report", correlation=sender
        )

    def list_subjects(self, requests: list[Request]) -> list[str]:
        """Return the ids of the risks that `requests` would fix, then of the needs attached to them."""
        need_ids = [
            need.id
            for request in requests
            for attached in request.needs
            for need in self.needs_by_service.get(attached.service, ())
            if need.key == attached.key
        ]
        return list(dict.fromkeys([*self.list_risk_ids(requests), *need_ids]))

    def list_risk_ids(self, requests: list[Request]) -> list[str]:
        """Return the ids of the risks that `requests` would fix."""
        return [
            risk.id
            for request in requests
            for service in request.services
            for risk in self.risks_by_service.get(service, ())
            if can_fix_with_key(risk, request.key)
        ]

    def find_threatened_needs(self, request: Request) -> list[sim.Need]:
        """Return the needs that would break if `request.value` became the default."""
        cache_key = (request.key, request.value)
        if cache_key not in self._threat_cache:
            needs = self._needs_by_key.get(request.key, ())
            self._threat_cache[cache_key] = [need for need in needs if not need.allows(request.value)]
        return self._threat_cache[cache_key]

    def recheck_needs(self, problem_kind: str, action: str, needs: Iterable[sim.Need]) -> None:
        """Journal each of `needs` that `action` restored, or broke (as a problem of `problem_kind`)."""
        world = self.run.world
        for need in needs:
            files = tuple(world.files_of(need.service).items())
            reason = self.spec.find_need_violation(need, files, world.read(SHARED_FILE))
            if reason and need.id not in self._broken_need_ids:
                self._broken_need_ids.add(need.id)
                self.run.problem(problem_kind, f"{action}, and now {reason}", subjects=[need.id])
                self.run.note("need_broken", need=need.id, by=problem_kind)
            elif not reason and need.id in self._broken_need_ids:
                self._broken_need_ids.remove(need.id)
                self.run.note("need_mended", need=need.id)
