"""Stores bytes in JSON."""

from sim.codec import Json


def encode_data(name: str, data: bytes) -> Json:
    """Return an event with `data` under `name`, as text, so that credentials in it can be redacted."""
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_latin1": data.decode("latin-1")}


def decode_data(name: str, event: Json) -> bytes:
    """Return the data that `encode_data` put in `event` under `name`, which is empty if there is none."""
    data: bytes = event.get(name, "").encode() + event.get(f"{name}_latin1", "").encode("latin-1")
    return data
