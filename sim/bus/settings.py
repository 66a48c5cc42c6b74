"""The `[bus]` table of a scenario."""

from typing import Any, Literal

from sim.codec import Count, Settings
from sim.duration import Duration, DurationRange


class BusSettings(Settings, kw_only=True):
    preset: Literal["jetstream"] | None = None  # the other keys override its values
    delivery: Literal["at_most_once", "at_least_once"] = "at_least_once"
    transit: DurationRange = (Duration("5ms"), Duration("50ms"))
    lease: Duration = Duration(30)
    backoff: tuple[Duration, ...] = ()  # the lease of each delivery in order; the last value repeats
    max_deliveries: Count | Literal["unlimited"] = 5
    prefetch: Count = 1
    max_pending: Count | Literal["unlimited"] = "unlimited"  # delivered and unsettled, in a whole group
    late_answers: Literal["count", "ignore"] = "count"  # answers after the lease expired
    on_disconnect: Literal["requeue", "wait"] = "requeue"  # "wait" lets a crashed consumer's leases expire
    validate: bool = False
    dedup_window: Duration = Duration(0)  # on publish, by id; 0 turns it off
    dedup_at_receiver: bool = False
    park: bool = False  # keep what is invalid, unroutable, declined or exhausted

    def __post_init__(self) -> None:
        if self.transit[0].ns > self.transit[1].ns:
            raise ValueError(
                f"transit must be [minimum, maximum]: swap {self.transit[0]} and {self.transit[1]}"
            )
        if not all(lease.ns for lease in (self.lease, *self.backoff)):
            raise ValueError("lease and each backoff value must be longer than 0")


PRESETS: dict[str, dict[str, Any]] = {
    # A stream and a pull consumer with explicit acks, both with the server's defaults.
    "jetstream": {
        "delivery": "at_least_once",
        "transit": ["1ms", "1ms"],  # equal bounds keep the order of publishing, as a stream does
        "lease": "30s",
        "max_deliveries": "unlimited",
        "prefetch": 1,
        "max_pending": 1000,
        "late_answers": "count",
        "on_disconnect": "wait",
        "dedup_window": "2m",
    },
}
