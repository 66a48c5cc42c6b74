"""Separates the idempotency key of a request from the rest of it."""

import re
from typing import Any

from sim.codec import Json

IDEMPOTENCY_NAME = re.compile(
    r"idempoten|dedup|^(x-)?(client[-_]?)?request[-_]?(id|token|key)$|^client[-_]?token$", re.IGNORECASE
)


def split_idempotency_keys(body: Json) -> tuple[Json, str]:
    """Return `body` without its idempotency keys, at any depth, and those keys joined as text."""
    keys: list[str] = []

    def remove_keys(value: Any) -> Any:
        match value:
            case dict():
                keys.extend(
                    str(item) for name, item in value.items() if item and IDEMPOTENCY_NAME.search(name)
                )
                return {
                    name: remove_keys(item)
                    for name, item in value.items()
                    if not IDEMPOTENCY_NAME.search(name)
                }
            case [str(name), str(item)] if IDEMPOTENCY_NAME.search(name):  # a form parameter
                keys.append(item)
                return [name]
            case list():
                return [remove_keys(item) for item in value]
        return value

    return remove_keys(body), " ".join(keys)
