"""Accepts published messages and routes them to groups."""

from typing import Any

import msgspec

from sim import codec
from sim.bus.context import BusContext
from sim.bus.deduplication import DeduplicationWindow
from sim.bus.delivery import current_message
from sim.bus.group import Group, QueueEntry
from sim.bus.idle_tracker import IdleTracker
from sim.bus.message import Envelope, EventChain, Message, Parked, Route, decode_body, decode_json
from sim.bus.message_faults import MessageFaults, needs_subscribers
from sim.bus.settings import BusSettings
from sim.bus.subjects import DEAD_LETTER, INVALID, SubjectIndex, has_wildcard
from sim.bus.subscription import Subscription
from sim.duration import interpolate_ns
from sim.faults.injector import FaultState, Injector
from sim.faults.kinds import Duplicate
from sim.journal import Journal
from sim.journal.context import Actor, current_actor, current_cause, current_subjects
from sim.journal.events import Assigned, EndState, Published, Settled
from sim.kernel import VirtualLoop, draw
from sim.text import to_storable_text


class Broker:
    def __init__(
        self, settings: BusSettings, seed: int, journal: Journal, injector: Injector, loop: VirtualLoop
    ) -> None:
        self.settings = settings
        self.parked: list[Parked] = []
        self._journal = journal
        self._injector = injector
        self._tracker = IdleTracker(loop)
        self._faults = MessageFaults(injector, seed, self.readers)
        is_at_least_once = settings.delivery == "at_least_once"
        self._context = BusContext(
            settings, is_at_least_once, journal, self._tracker, self._faults, self._park_envelope
        )
        self._seed = seed
        self._groups: dict[str, Group] = {}
        self._subscribed: SubjectIndex[Group] = SubjectIndex()
        self._assigned: SubjectIndex[Group] = SubjectIndex()
        self._schemas: SubjectIndex[type] = SubjectIndex()
        self._envelopes: list[Envelope] = []
        self._unsent: dict[Envelope, None] = {}
        self._in_transit: dict[Envelope, None] = {}
        self._first_subjects: dict[Actor, tuple[str, ...]] = {}
        self._publish_counts: dict[str, int] = {}
        self._dedup_window = DeduplicationWindow(loop)
        self._front_end_groups: list[Group] = []
        self._retained: dict[Envelope, None] = {}  # stored by a front end, and not yet in any group

    @property
    def is_closed(self) -> bool:
        return self._tracker.is_closed

    def publish(
        self,
        subject: str,
        body: Any,
        *,
        id: str | None = None,
        correlation: str | None = None,
        corrects: Message | int | None = None,
    ) -> int | None:
        """Publish a JSON copy of `body` on `subject`, with no guarantee of delivery.

        `id` is the deduplication key, `correlation` names the unit of work, and `corrects` is the message
        that this one replaces. Return the message's number, or None if the caller has crashed or the bus
        is closed. Raise `ValueError` for an invalid `subject` or `corrects`, and `TypeError` for `body`.
        """
        actor = current_actor.get()
        if not actor.alive or self._tracker.is_closed:
            return None
        if has_wildcard(subject):
            raise ValueError(f"cannot publish on the pattern {subject!r}: name one subject")
        data = codec.encode(body)
        sender = actor.name
        serial = self._publish_counts[sender] = self._publish_counts.get(sender, 0) + 1
        id = f"{sender}-{serial}" if id is None else to_storable_text(id)
        corrected = self._get_message(corrects) if corrects is not None else None
        if correlation is None:
            correlation = corrected.correlation if corrected else (current_subjects.get() or (id,))[0]
        correlation = to_storable_text(correlation)
        current = current_message.get()
        predecessor = corrected or (current if current and current.correlation == correlation else None)
        envelope = Envelope(
            len(self._envelopes) + 1,
            id,
            subject,
            data,
            (correlation,),
            sender,
            corrected.number if corrected else None,
            current_cause.get(),
            predecessor._chain if predecessor else None,
        )
        self._envelopes.append(envelope)
        transit_ns = interpolate_ns(self.settings.transit, draw(self._seed, f"transit/{sender}/{serial}"))
        envelope.faults = tuple(
            self._injector.match_publish(sender, subject, correlation, corrected is not None)
        )
        if envelope.faults and any(map(needs_subscribers, envelope.faults)):
            # Agents that start at the same virtual time have not subscribed yet.
            self._unsent[envelope] = None
            self._tracker.schedule_operation(0, self._send_envelope, envelope, transit_ns)
        else:
            self._send_envelope(envelope, transit_ns)
        return envelope.number

    def submit(
        self,
        route: Route,
        sender: str,
        subject: str,
        data: bytes,
        *,
        id: str | None,
        correlation: str | None,
        cause: int | None,
    ) -> None:
        """Publish the JSON in `data` on `subject` along a front end's `route`, with no transit time.

        `sender` is the client's name, and `cause` an event index. `id` and `correlation` are as for `publish`.
        """
        serial = self._publish_counts[sender] = self._publish_counts.get(sender, 0) + 1
        id = id or f"{sender}-{serial}"
        correlation = correlation or id
        faults = tuple(self._injector.match_publish(sender, subject, correlation, False))
        number = len(self._envelopes) + 1
        envelope = Envelope(
            number, id, subject, data, (correlation,), sender, None, cause, None, faults, route
        )
        self._envelopes.append(envelope)
        self._send_envelope(envelope, 0)

    def create_context(self, settings: BusSettings, is_journalled: bool = True) -> BusContext:
        """Return the context for a front end's group with `settings`, whose events are kept if `is_journalled`."""
        return msgspec.structs.replace(
            self._context,
            settings=settings,
            is_at_least_once=settings.delivery == "at_least_once",
            journal=self._journal if is_journalled else Journal(self._tracker.loop),
        )

    def add_group(self, group: Group) -> None:
        """Close a front end's `group` when the broker closes."""
        self._front_end_groups.append(group)

    def retain(self, envelope: Envelope) -> None:
        """Settle `envelope`, which a front end stores, as pending if it reaches no group before the end."""
        self._retained[envelope] = None

    def create_entry(self, envelope: Envelope) -> QueueEntry:
        """Return the state of `envelope` for one more group of a front end."""
        self._retained.pop(envelope, None)
        return QueueEntry(envelope, envelope.cause, None)

    def declare(self, subject_pattern: str, kind: type) -> None:
        """Require bodies on `subject_pattern` to have the type `kind`, if `bus.validate` is set."""
        self._schemas.add(subject_pattern, kind)

    def subscribe(self, *subjects: str, group: str | None = None) -> Subscription:
        """Add the patterns `subjects` to `group`, by default the agent's own, and return a subscription to it.

        Raise `ValueError` for an invalid pattern.
        """
        actor = current_actor.get()
        joined = self._get_group(self._get_default_group(actor, subjects) if group is None else group)
        for pattern in subjects if actor.alive else ():
            if not (
                has_wildcard(pattern) or pattern.startswith("$") or self._subscribed.has_literal(pattern)
            ):
                self._faults.new_destinations.append(pattern)
            self._subscribed.add(pattern, joined)
            joined.patterns.setdefault(pattern, False)
        return Subscription(joined, actor)

    def assign(self, subject: str, group: str) -> None:
        """Route `subject` to `group` from now on, even if a fault has orphaned it."""
        if current_actor.get().alive and not self._tracker.is_closed:
            self._assigned.add(subject, self._get_group(group))
            self._get_group(group).patterns[subject] = True
            self._journal.add(Assigned(subject, group))

    def readers(self, subject: str) -> tuple[str, ...]:
        """Return the names of the groups that a message on `subject` would reach now."""
        return tuple(group.name for group in self._find_groups(subject))

    def subjects_of(self, group: str) -> tuple[str, ...]:
        """Return the subjects and patterns that `group` reads now."""
        patterns = self._groups[group].patterns if group in self._groups else {}
        return tuple(
            name
            for name, assigned in patterns.items()
            if assigned or not self._injector.find_orphan_fault(name)
        )

    async def quiet(self) -> None:
        """Wait until no message is in transit, unacknowledged, or queued for a consumer that may read it."""
        await self._tracker.wait_until_idle()

    def release_agent(self, agent: str) -> None:
        """Stop `quiet` from waiting for the restart of `agent`, which has ended permanently."""
        if self._tracker.restarting_groups.pop(agent, None):
            self._tracker.notify_waiters()

    def close(self) -> None:
        """Settle every unsettled message, and ignore all later operations."""
        if self._tracker.is_closed:
            return
        self._tracker.is_closed = True
        for envelope in self._unsent:
            self._admit_envelope(envelope, 0)
        for envelope in (*self._in_transit, *self._retained):
            self._settle_unrouted(envelope, "pending")
        for group in (*self._groups.values(), *self._front_end_groups):
            group.close()
        self._tracker.notify_waiters()

    def _get_group(self, name: str) -> Group:
        if name not in self._groups:
            self._groups[name] = Group(name, self._context)
        return self._groups[name]

    def _get_default_group(self, actor: Actor, subjects: tuple[str, ...]) -> str:
        """Return a separate group name for each set of `subjects` that `actor` subscribes to."""
        first = self._first_subjects.setdefault(actor, subjects)
        return (
            actor.name
            if not subjects or set(subjects) == set(first)
            else f"{actor.name}:{','.join(subjects)}"
        )

    def _get_message(self, corrects: Message | int) -> Message:
        if isinstance(corrects, Message):
            return corrects
        if not 1 <= corrects <= len(self._envelopes):
            raise ValueError(f"corrects must be a Message or its number, but there is no message {corrects}")
        envelope = self._envelopes[corrects - 1]
        return Message(envelope, envelope.event_chain)

    def _send_envelope(self, envelope: Envelope, transit_ns: int) -> None:
        if not envelope.faults:
            self._admit_envelope(envelope, transit_ns)
            return
        self._unsent.pop(envelope, None)
        original = envelope.subject, envelope.data
        self._faults.modify_envelope(envelope)
        sent_as = (
            None if original == (envelope.subject, envelope.data) else (original[0], decode_json(original[1]))
        )
        event_chain = envelope.event_chain
        is_admitted = self._admit_envelope(envelope, transit_ns, sent_as=sent_as)
        for state in envelope.faults:
            if isinstance(state.fault, Duplicate) and (is_admitted or state.fault.by == "producer"):
                self._tracker.schedule_operation(
                    state.fault.after.ns,
                    self._send_duplicate,
                    state,
                    envelope,
                    event_chain,
                    transit_ns,
                )

    def _send_duplicate(
        self, state: FaultState, first: Envelope, event_chain: EventChain, transit_ns: int
    ) -> None:
        assert isinstance(state.fault, Duplicate)
        copy = msgspec.structs.replace(
            first, number=len(self._envelopes) + 1, event_chain=event_chain, faults=()
        )
        self._envelopes.append(copy)
        detail = f"the {state.fault.by} sent message {first.number} again"
        copy.cause = self._faults.record_injection(state, copy, detail, first.cause)
        self._admit_envelope(copy, transit_ns, should_check=state.fault.by == "producer")

    def _admit_envelope(
        self,
        envelope: Envelope,
        transit_ns: int,
        should_check: bool = True,
        sent_as: tuple[str, Any] | None = None,
    ) -> bool:
        """Journal `envelope` and start its transit. Return False if validation or deduplication rejects it."""
        event = Published(
            envelope.number,
            envelope.id,
            envelope.subject,
            decode_json(envelope.data),
            envelope.corrects,
            sent_as,
        )
        envelope.cause = self._journal.add_as(event, envelope.sender, envelope.cause, envelope.subjects)
        envelope.event_chain = (event, envelope.event_chain)
        if route := envelope.route:
            if rejection := route.accept(envelope, should_check):
                self._settle_unrouted(envelope, *rejection)
                return False
            should_check = False
        if should_check and self.settings.validate and (schema_error := self._find_schema_error(envelope)):
            self._settle_unrouted(envelope, "invalid", schema_error)
            return False
        if should_check and self.settings.dedup_window.ns and self._is_duplicate(envelope):
            self._settle_unrouted(envelope, "duplicate", "the broker has had this id")
            return False
        if envelope.faults and not self._tracker.is_closed:
            transit_ns += self._faults.inject_delays(envelope)
        self._in_transit[envelope] = None
        if route and not transit_ns:  # the client's next command must see its effect
            self._route_envelope(envelope)
        else:
            self._tracker.schedule_operation(transit_ns, self._route_envelope, envelope)
        return True

    def _find_schema_error(self, envelope: Envelope) -> str:
        try:
            for kind in self._schemas.match(envelope.subject):
                decode_body(envelope.data, kind)
        except msgspec.ValidationError as error:
            return str(error)
        return ""

    def _is_duplicate(self, envelope: Envelope) -> bool:
        if self._dedup_window.find_original(envelope.dedup_key, self.settings.dedup_window.ns):
            return True
        self._dedup_window.add(envelope.dedup_key, envelope.number)
        return False

    def _find_groups(self, subject: str) -> tuple[Group, ...]:
        assigned = self._assigned.match(subject)
        if self._injector.find_orphan_fault(subject):
            return assigned
        subscribed = self._subscribed.match(subject)
        return tuple(dict.fromkeys(subscribed + assigned)) if assigned else subscribed

    def _route_envelope(self, envelope: Envelope) -> None:
        del self._in_transit[envelope]
        subject = envelope.subject
        if not envelope.route and (groups := self._find_groups(subject)):
            cause, event_chain = envelope.cause, envelope.event_chain  # before any group extends the chain
            for group in groups:
                group.enqueue(QueueEntry(envelope, cause, event_chain))
            return
        state = self._injector.find_orphan_fault(subject)
        if envelope.route and not state:
            if rejection := envelope.route.deliver(envelope):
                self._settle_unrouted(envelope, *rejection)
            return
        if state and (envelope.route or self._subscribed.match(subject)):
            detail = f"nobody reads {subject}"
            envelope.cause = self._injector.record_injection(
                state, subject, envelope.subjects, detail, message=envelope.number, cause=envelope.cause
            )
        self._settle_unrouted(envelope, "unroutable")

    def _settle_unrouted(self, envelope: Envelope, state: EndState, note: str = "") -> None:
        """Settle `envelope`, which reached no group, as `state`."""
        self._retained.pop(envelope, None)
        event = Settled(envelope.number, state, None, note, self._context.should_park(envelope, state))
        cause = self._journal.add_as(event, "bus", envelope.cause, envelope.subjects)
        envelope.event_chain = (event, envelope.event_chain)
        if event.parked:
            self._park_envelope(envelope, event, cause)

    def _park_envelope(self, envelope: Envelope, event: Settled, cause: int | None) -> None:
        self.parked.append(
            Parked(Message(envelope, envelope.event_chain), event.state, event.group, event.note)
        )
        # Deferred, because the consumer of the notices may start at the same virtual time.
        self._tracker.schedule_operation(
            0, self._publish_notice, envelope, event, cause, envelope.event_chain, len(self.parked)
        )

    def _publish_notice(
        self, envelope: Envelope, event: Settled, cause: int | None, event_chain: EventChain, serial: int
    ) -> None:
        notice_subject = INVALID if event.state == "invalid" else DEAD_LETTER
        if self._find_groups(notice_subject):
            body: codec.Json = {"message": envelope.number, "id": envelope.id, "subject": envelope.subject}
            body |= {
                "body": msgspec.Raw(envelope.data),
                "state": event.state,
                "group": event.group,
                "note": event.note,
            }
            number, id, data = len(self._envelopes) + 1, f"parked-{serial}", codec.encode(body)
            notice = Envelope(
                number, id, notice_subject, data, envelope.subjects, "bus", None, cause, event_chain
            )
            self._envelopes.append(notice)
            self._admit_envelope(notice, self.settings.transit[0].ns, should_check=False)
