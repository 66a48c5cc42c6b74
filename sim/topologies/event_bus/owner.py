"""The agent that corrects failed messages. It reads either the whole log or only the parked messages."""

import sim
from sim.topologies.event_bus import messages, scanner, scripted
from sim.topologies.event_bus.message_log import MessageLog, MessageRecord
from sim.topologies.event_bus.messages import Action, Case, OwnerReply, OwnerTask


class Owner:
    """Durable: the unread records and the round count survive a crash."""

    def __init__(self, run: sim.Run, reads_log: bool, round_count: int, batch_size: int | None) -> None:
        self._run = run
        self._reads_log = reads_log
        self._rounds_left = round_count
        self._batch_size = batch_size
        self._log = MessageLog(run)
        self._unread: dict[str, MessageRecord] = {}

    async def run_rounds(self) -> None:
        """Review the unread records whenever the bus is idle, until no records or no rounds remain."""
        while self._rounds_left:
            await self._run.quiet()
            for record in self._log.read_updates():
                if self._reads_log or record.is_parked:
                    self._unread[record.published.id] = record
            if not self._unread:
                return
            self._rounds_left -= 1
            unread = list(self._unread.values())
            size = self._batch_size or len(unread)
            for start in range(0, len(unread), size):
                await self._review_batch(unread[start : start + size])

    async def _review_batch(self, records: list[MessageRecord]) -> None:
        self._run.about(*dict.fromkeys(record.published.subjects[0] for record in records))
        task = self._build_task(records)
        try:
            reply = await self._run.ask("owner", task, OwnerReply, scripted.respond_as_owner)
        except sim.ModelError:
            return  # the records stay unread until the next round
        for record in records:
            del self._unread[record.published.id]
        for action in reply.actions:
            if not (1 <= action.case <= len(records) and self._try_action(action, records[action.case - 1])):
                self._run.problem("invalid_action", f"cannot {action.do} case {action.case} to {action.to!r}")

    def _build_task(self, records: list[MessageRecord]) -> OwnerTask:
        spec = self._run.world.spec
        cases = [
            Case(number, messages.get_service(item.published.subject), item.published.body, item.history)
            for number, item in enumerate(records, 1)
        ]
        read_by = {
            service: next(iter(self._run.bus.readers(messages.get_subject(service))), None)
            for case in cases
            for service in (case.addressed_to, messages.get_file_service(case.message))
            if service in spec.services
        }
        return OwnerTask(cases, read_by, list(spec.teams) if None in read_by.values() else [])

    def _try_action(self, action: Action, record: MessageRecord) -> bool:
        run, spec, send_event = self._run, self._run.world.spec, record.published
        run.about(*send_event.subjects)
        valid_targets = {"route": spec.services, "assign_owner": spec.teams}.get(action.do)
        if valid_targets is not None and action.to not in valid_targets:
            return False
        run.note("owner_action", do=action.do, to=action.to)
        if action.do == "return_to_producer":
            scanner.publish_finding(
                run, spec.risks_by_id[send_event.subjects[0]], corrects=send_event.message
            )
        elif action.do == "route":
            body = {**send_event.body, "service": action.to}
            run.publish(messages.get_subject(action.to), body, corrects=send_event.message)
        else:
            if action.do == "assign_owner" and not run.bus.readers(send_event.subject):
                run.bus.assign(send_event.subject, action.to)
            run.publish(send_event.subject, send_event.body, corrects=send_event.message)
        return True
