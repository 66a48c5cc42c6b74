"""The exchange of a model call."""

from collections.abc import Sequence

import msgspec

from sim.analysis.checks import INVALID_REQUEST
from sim.codec import encode_canonical, hash_bytes
from sim.exchange.exchange import Exchange, Origin
from sim.exchange.pending_call import Completion, EventFilter, Failure, Feed, RecordedFeed
from sim.faults.injector import FaultState
from sim.faults.kinds import Fault, NoReply, SlowReply
from sim.journal.events import CallFinished, CallStarted, Problem, Usage
from sim.kernel import suspend_simulation
from sim.llm.faults import EVENT_FILTERS, FAULT_DETAILS, build_rejection, list_features
from sim.llm.gateway import ModelGateway
from sim.llm.providers.base import GenerativeProvider, Provider
from sim.llm.reply_faults import corrupt_call
from sim.llm.scripted import Responder, build_scripted_call
from sim.net.messages import HttpRequest
from sim.recording.call import Call, Request
lazy from sim.llm.live import LiveModelCall


class ModelExchange(Exchange):
    """One attempt to send `request` to `provider`, for `role`.

    `responder` replaces the scenario's. `http` is the request as the program's own client sent it, if one did.
    """

    gateway: ModelGateway
    kind = "model"
    may_repeat_reply = False
    _continues_cassette = False  # the scripted model may answer, although the cassette is only replayed
    _is_continuation = False  # and it did

    def __init__(
        self,
        gateway: ModelGateway,
        provider: Provider,
        request: Request,
        role: str = "",
        responder: Responder | None = None,
        http: HttpRequest | None = None,
    ) -> None:
        super().__init__(gateway, request)
        self.has_offline_reply = gateway.source.is_scripted
        if gateway.settings.scripted.after_fault and gateway.source.replays and gateway.is_after_fault:
            self._continues_cassette = self.has_offline_reply = self.may_repeat_reply = True
        self.number: int = gateway.call_count
        gateway.call_count += 1
        self.name = provider.get_model(request)
        self._provider = provider
        self._role = role
        self._responder = responder or gateway.settings.responder
        self._http = http

    def open_attempt(self) -> Feed:
        gateway = self.gateway
        matched_faults = self._match_faults()
        rejection = self.select_faults(matched_faults) if matched_faults else None
        feed: Feed
        if rejection:
            key, feed = "", RecordedFeed(rejection[1])
        elif gateway.intact_calls and (
            calls := gateway.intact_calls.get((self.actor.name, self.request.hash))
        ):
            key, feed, self.is_reused = calls[0].key, RecordedFeed(calls.pop(0)), True
            self._is_continuation = self._continues_cassette and not gateway.source.find_call(key)
        else:
            try:
                key, feed = self._open_feed()
            except Exception as error:
                gateway.loop.abort(error)  # a client would treat it as a lost connection, and retry
        self._record_start(key)
        if rejection:
            self.record_fault(rejection[0])
        call = feed.completion if type(feed) is RecordedFeed else None
        is_scripted = gateway.source.is_scripted or self._is_continuation
        is_rejected = isinstance(call, Call) and call.status == 400 and is_scripted
        if (gateway.has_builtin_checks or is_rejected) and (message := self._find_request_error()):
            problem = Problem(INVALID_REQUEST, gateway.redactor.redact(message))
            gateway.journal.add_as(problem, self.actor.name, self.start_index, self.subjects)
        self.inject_delay()
        state = self.corruption
        # A fault that is known not to apply must not withhold the events of a stream.
        if (
            state
            and isinstance(call, Call)
            and call.chunks
            and not self._build_corrupted_call(state.fault, call)
        ):
            self.defer_corruption()
        return feed

    def _find_request_error(self) -> str | None:
        # `run.ask`, which has no HTTP request, sends a single user turn.
        if (
            self._http
            and self.gateway.source.format_version > 1
            and isinstance(self._provider, GenerativeProvider)
        ):
            return self._provider.find_request_error(self.request.body)
        return None

    def allows_offline_reply(self, is_after_fault: bool) -> bool:
        return self._continues_cassette or not self.gateway.source.replays

    def _open_feed(self) -> tuple[str, Feed]:
        gateway, source = self.gateway, self.gateway.source
        keyed_request = self.keyed = gateway.assign_key(self.request, self.actor.name, gateway.key_namespace)
        scripted_call = None
        if source.cassette:
            keyed_request.revision = self.request.hash_property_order()
            if source.is_scripted and self._has_user_responder() and source.format_version > 1:
                # The key does not cover the responder's code, so its reply is compared with the stored one.
                scripted_call = self._build_scripted_call()
                keyed_request.revision += hash_bytes(encode_canonical(scripted_call.reply))[:12]
                scripted_call.revision = keyed_request.revision
        answer = self.resolve(keyed_request.revision)
        if answer is Origin.LIVE:
            with suspend_simulation():
                live_call = LiveModelCall(gateway, self._provider, keyed_request, self._http)
            gateway.live_call_count += 1
            return keyed_request.key, gateway.create_live_feed(keyed_request.key, live_call.send)
        if isinstance(answer, Call):
            self._validate_call(answer)
            self.is_reused = self.is_repeat
            is_stale = (
                answer.revision is None
                and scripted_call
                and scripted_call.reply.get("content") != answer.reply.get("content")
            )
            if not (is_stale and source.records and answer.key == keyed_request.key):
                return answer.key, RecordedFeed(answer)
        call = scripted_call or self._build_scripted_call()
        self._is_continuation = self._continues_cassette
        source.store_call(call, durable=False)
        return keyed_request.key, RecordedFeed(call)

    def is_transient(self, call: Call) -> bool:
        return self._provider.get_status(call).startswith(("http_", "stream_error"))

    def _record_start(self, key: str) -> None:
        provider = self._provider
        event = CallStarted(self.number, key, self.name, self._role, self._is_continuation)
        if self.gateway.has_builtin_checks and isinstance(provider, GenerativeProvider):
            event.features = list_features(provider, self.request)
        self.start_index = self.gateway.journal.add(event)

    def record_end(self, original: Completion, delivered: Completion, is_unread: bool) -> int:
        event = CallFinished(self.number, "", reused=self.is_reused)
        if isinstance(delivered, Call):
            event.status = self._provider.get_status(delivered)
            event.reply_hash = hash_bytes(encode_canonical(delivered.reply))
        else:
            event.status = delivered.name
        if isinstance(original, Call):
            event.unheard = is_unread
            if original.status == 200 and not self.is_reused:
                event.usage = original.usage
                for usage in original.usage or (self._provider.get_usage(original.reply),):
                    _add_tokens(event, usage)
        return self.gateway.journal.add_as(event, self.actor.name, self.start_index, self.subjects)

    def _match_faults(self) -> Sequence[FaultState]:
        if not isinstance(self._provider, GenerativeProvider):
            return ()
        self._crash, self.actor.pending_call_crash = self.actor.pending_call_crash, None
        injector = self.gateway.injector
        matched_faults = injector.match_call(self.actor, self._role, self.subjects)
        return (
            matched_faults + injector.match_endpoint(self.actor, "model", "model", self.subjects)
            if injector.endpoint_faults
            else matched_faults
        )

    def get_event_filter(self, fault: Fault) -> EventFilter | None:
        return "all" if isinstance(fault, SlowReply | NoReply) else EVENT_FILTERS.get(fault.kind)

    def reject_request(self, fault_state: FaultState) -> Failure | None:
        assert isinstance(self._provider, GenerativeProvider)
        return build_rejection(
            fault_state, self._provider, self.gateway.rate_limiter, self.gateway.loop.now_ns
        )

    def corrupt_call(self, fault: Fault, call: Call) -> Completion | None:
        if corrupted_call := self._build_corrupted_call(fault, call):
            self.gateway.intact_calls.setdefault((self.actor.name, self.request.hash), []).append(call)
        return corrupted_call

    def _build_corrupted_call(self, fault: Fault, call: Call) -> Completion | None:
        assert isinstance(self._provider, GenerativeProvider)
        # Ordinary runs keep their released digests.
        corrupts_plain_text = self.gateway.source.format_version == 1 or not self.gateway.has_builtin_checks
        return corrupt_call(fault.kind, self._provider, self.request.body, call, corrupts_plain_text)

    def describe_fault(self, fault: Fault) -> str:
        assert isinstance(self._provider, GenerativeProvider)
        if isinstance(fault, SlowReply):
            return f"the reply of the model was delayed by {fault.by}"
        return FAULT_DETAILS[fault.kind].format(status=self._provider.overloaded_status)

    def _has_user_responder(self) -> bool:
        return bool(self._responder) and not str(self._responder.__module__).startswith("sim.topologies.")

    def _build_scripted_call(self) -> Call:
        source, settings = self.gateway.source, self.gateway.settings.scripted
        # A real model's cassette has no tool reply for placeholder arguments.
        calls_tools = self._http is not None and source.format_version > 1 and source.is_scripted
        call = build_scripted_call(
            self._provider, self.keyed, settings, self._responder, calls_tools, self._find_request_error()
        )
        redactor = self.gateway.request_redactor
        is_redacted = self.request.stored_body is not self.request.body
        if not (redactor and (is_redacted or self._has_user_responder())):
            return call
        # The scan is slow, so it skips the envelope, and the content is hashed so that a repeat is not scanned.
        data = msgspec.json.encode((not is_redacted and call.reply.get("content")) or call.reply)
        if redactor.may_contain_secret(data, hash_bytes(data)):
            call.original_reply, call.reply = call.reply, redactor.redact(call.reply)
            call.is_redacted = call.reply != call.original_reply
            if call.is_redacted:
                call.chunks = None  # its events are generated again from the reply
        return call

    def _validate_call(self, call: Call) -> None:
        try:
            if call.status == 200:
                self._provider.validate_reply(self.request, call.reply)
        except msgspec.ValidationError as error:
            assert self.gateway.source.cassette
            raise self.gateway.source.cassette.file.make_damage_error(call.line_number, error) from None


def _add_tokens(event: CallFinished, usage: Usage) -> None:
    event.input_tokens += usage.input_tokens
    event.output_tokens += usage.output_tokens
    event.cache_write_tokens += usage.cache_write_tokens
    event.cache_read_tokens += usage.cache_read_tokens
    event.hour_cache_tokens += usage.hour_cache_tokens
