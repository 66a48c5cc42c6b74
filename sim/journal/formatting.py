"""Formats events as text. The result may quote a user or a model, so escape it for display."""

from sim.codec import encode
from sim.duration import SECOND_NS
from sim.journal import events as e

_MAX_LINE_LENGTH = 200
_SETTLED_TEMPLATES = {
    "acked": "{group} acked {message}",
    "declined": "{group} declined {message}",
    "exhausted": "{message} reached the delivery limit of {group}",
    "unroutable": "{message} matched no subscription",
    "invalid": "{message} failed validation",
    "duplicate": "{message} was rejected as a duplicate",
    "dropped": "{message} was dropped in transit to {group}",
    "lost": "{message} was lost in the hands of {group}",
    "pending": "{message} was still pending in {group} at the end",
}
_RETURNED_TEMPLATES = {
    "nak": "{group} sent a nak for {message}",
    "lease_expired": "the lease of {group} on {message} expired",
    "disconnected": "{message} was requeued in {group}, whose consumer crashed",
}


def format_event(event: e.Event) -> str:
    """Return `event` as one line, without its time and subjects. Raise `TypeError` for an unknown type."""
    match event:
        case e.AgentStarted():
            return f"{event.agent} " + ("started" if event.life == 1 else f"restarted (start {event.life})")
        case e.AgentCrashed():
            return f"{event.agent} crashed"
        case e.Published():
            corrects = f" to correct message {event.corrects}" if event.corrects else ""
            return f"{event.actor} published message {event.message} on {event.subject}{corrects}"
        case e.Delivered():
            attempt = f" (attempt {event.attempt})" if event.attempt > 1 else ""
            return f"message {event.message} was delivered to {event.actor}{attempt}"
        case e.Returned():
            phrase = _RETURNED_TEMPLATES[event.why].format(
                group=event.group, message=f"message {event.message}"
            )
            return _append_detail(phrase, event.note)
        case e.Extended():
            return f"{event.actor} extended its lease on message {event.message}"
        case e.Settled():
            phrase = _SETTLED_TEMPLATES[event.state].format(
                group=event.group or "the broker", message=f"message {event.message}"
            )
            return _append_detail(phrase + (", and it was parked" if event.parked else ""), event.note)
        case e.Assigned():
            return f"{event.actor} assigned {event.subject} to {event.group}"
        case e.CallStarted():
            return f"{event.actor} asked {event.model}" + (f" as {event.role}" if event.role else "")
        case e.CallFinished():
            suffix = ", and its caller was no longer waiting" if event.unheard else ""
            return f"the model call of {event.actor} ended ({event.status}, {event.tokens:,} tokens){suffix}"
        case e.OutsideCall():
            return (
                f"{event.actor} called {event.name}"
                + (", which raised" if event.raised else "")
                + (f" ({event.status})" if event.status else "")
                + (", a repeat" if event.repeat else "")
                + (", with the assumed reply of a similar request" if event.assumed else "")
            )
        case e.RequestSent():
            return f"{event.actor} sent {event.name}"
        case e.ServiceOutput():
            return f"{event.actor} printed: {truncate_line(event.text)}"
        case e.ServiceExited():
            return f"{event.actor} exited with code {event.exit_code}"
        case e.Connected():
            return f"{event.actor} connected to {event.server}:{event.port}"
        case e.ServiceRequest():
            return f"{event.actor} sent {event.method} {truncate_line(event.path)} to {event.server}"
        case e.ServiceResponse():
            return f"{event.actor} responded with status {event.status}"
        case e.FileEdited():
            return f"{event.actor} edited {event.path}"
        case e.FaultInjected():
            name_suffix = "" if event.name == event.kind else f" `{event.name}`"
            on = "" if event.message is None else f" on message {event.message}"
            return _append_detail(f"{event.kind} fault{name_suffix}{on}", event.detail)
        case e.Problem():
            by = "" if event.actor == "main" else f" at {event.actor}"
            return _append_detail(event.kind.replace("_", " ") + by, event.detail)
        case e.FaultJudged():
            return f"the fault of event {event.fault} was judged {event.outcome.replace('_', ' ')}"
        case e.Verdict():
            return _append_detail(f"{', '.join(event.subjects)} {event.outcome}", event.detail)
        case e.Checked():
            return _append_detail(
                f"the check {event.name} {'passed' if event.ok else 'failed'}", event.detail
            )
        case e.Measured():
            out_of = "" if event.out_of is None else f" of {event.out_of}"
            return f"{event.name} = {event.value}{out_of}"
        case e.Noted():
            fields = ", ".join(f"{key} = {encode(value).decode()}" for key, value in event.data.items())
            return _append_detail(f"{event.actor} noted {event.kind}", fields)
        case e.Ended():
            return "the run ended"
    raise TypeError(f"event has the unsupported type {type(event).__name__}")


def format_time(time_ns: int) -> str:
    """Return `time_ns` in seconds, to the millisecond."""
    return f"{time_ns / SECOND_NS:,.3f} s"


def truncate_line(text: str) -> str:
    """Return the start of `text` on one line."""
    line = " ".join(text[: 2 * _MAX_LINE_LENGTH].split())
    return line if max(len(line), len(text) // 2) <= _MAX_LINE_LENGTH else line[:_MAX_LINE_LENGTH] + "..."


def _append_detail(phrase: str, detail: str) -> str:
    return f"{phrase}: {truncate_line(detail)}" if detail else phrase
