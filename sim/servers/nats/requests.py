"""The JSON documents of the JetStream API, with the server's defaults, and its errors."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from sim.codec import Index, Json
from sim.duration import SECOND_NS

type Name = Annotated[str, msgspec.Meta(pattern=r"^[^\s.*>/\\]*$")]


class ApiError(Exception):
    """An error reply with the JetStream `error_code`, a `description` and an HTTP-like `status`."""

    def __init__(self, error_code: int, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.reply = {"error": {"code": status, "err_code": error_code, "description": description}}


def create_unsupported_error(feature: str) -> ApiError:
    """Return the error for a request that uses `feature`."""
    return ApiError(10003, f"{feature} is not supported by the built-in NATS server")


class Document(msgspec.Struct, kw_only=True):
    def to_json(self) -> Json:
        """Return the fields that are set."""
        return {
            name: value for name, value in msgspec.to_builtins(self).items() if value not in (None, "", [])
        }


def parse_document[T: Document](source: bytes | Json, kind: type[T]) -> T:
    """Return `source` as a `kind`. Raise `ApiError` if it is invalid or sets an unsupported option."""
    try:
        fields = (
            msgspec.json.decode(source or b"{}", type=Json | None) if isinstance(source, bytes) else source
        )
        # As in Go, a zero value means the default.
        fields = {name: value for name, value in (fields or {}).items() if value}
        if unknown := [name for name in fields if name not in kind.__struct_fields__]:
            raise create_unsupported_error(f"the option {', '.join(unknown)}")
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(10025, f"invalid JSON: {error}") from error


class StreamConfig(Document, kw_only=True):
    name: Name = ""
    description: str = ""
    subjects: list[str] = []
    retention: Literal["limits", "interest", "workqueue"] = "limits"
    max_consumers: int = -1
    max_msgs: int = -1
    max_bytes: int = -1
    max_age: Index = 0
    max_msgs_per_subject: int = -1
    max_msg_size: int = -1
    discard: Literal["old", "new"] = "old"
    discard_new_per_subject: bool = False
    storage: Literal["file", "memory"] = "file"
    num_replicas: int = 1
    no_ack: bool = False
    duplicate_window: Index = 0
    deny_delete: bool = False
    deny_purge: bool = False
    allow_rollup_hdrs: bool = False
    allow_direct: bool = False
    allow_msg_ttl: bool = False  # nats-py sets it for every bucket. The header that it allows is rejected
    first_seq: Index = 0
    compression: Literal["none", "s2"] = "none"
    metadata: dict[str, str] | None = None

    def __post_init__(self) -> None:
        self.subjects = self.subjects or [self.name]
        self.duplicate_window = self.duplicate_window or min(self.max_age or 120 * SECOND_NS, 120 * SECOND_NS)


class ConsumerConfig(Document, kw_only=True):
    name: Name = ""
    durable_name: Name = ""
    description: str = ""
    deliver_policy: Literal[
        "all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"
    ] = "all"
    opt_start_seq: Index | None = None
    opt_start_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    ack_policy: Literal["none", "all", "explicit"] = "none"
    ack_wait: Index | None = None
    max_deliver: int = -1
    backoff: list[Annotated[int, msgspec.Meta(gt=0)]] = []
    filter_subject: str = ""
    filter_subjects: list[str] = []
    replay_policy: Literal["instant"] = "instant"
    sample_freq: Literal["", "100", "100%"] = ""
    max_waiting: int | None = None
    max_batch: Index | None = None
    max_expires: Index | None = None
    max_ack_pending: int | None = None
    flow_control: bool | None = None
    idle_heartbeat: Index | None = None
    headers_only: bool | None = None
    deliver_subject: str = ""
    deliver_group: str = ""
    inactive_threshold: Index | None = None
    num_replicas: int = 0
    mem_storage: bool | None = None
    metadata: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if self.ack_policy != "none":
            self.ack_wait = self.backoff[0] if self.backoff else self.ack_wait or 30 * SECOND_NS
            self.max_ack_pending = self.max_ack_pending or 1000
        if not self.deliver_subject:
            self.max_waiting = self.max_waiting or 512
        if not self.durable_name:
            self.inactive_threshold = self.inactive_threshold or 5 * SECOND_NS

    @property
    def filters(self) -> list[str]:
        return self.filter_subjects or [self.filter_subject or ">"]


class ConsumerRequest(Document, kw_only=True):
    stream_name: str = ""
    config: dict[str, Any] = {}
    action: Literal["", "create", "update"] = ""


class PullRequest(Document, kw_only=True):
    batch: Index = 1
    expires: Index = 0
    no_wait: bool = False
    idle_heartbeat: Index = 0


class ListRequest(Document, kw_only=True):
    offset: Index = 0
    subject: str = ""


class InfoRequest(Document, kw_only=True):
    offset: Index = 0
    subjects_filter: str = ""


class PurgeRequest(Document, kw_only=True):
    filter: str = ">"
    seq: Index = 0
    keep: Index = 0


class MessageRequest(Document, kw_only=True):
    seq: Index = 0
    last_by_subj: str = ""
    next_by_subj: str = ""
    no_erase: bool = False


class NakOptions(Document, kw_only=True):
    delay: Index = 0
