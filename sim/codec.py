"""Typed settings, and the conversion of values to and from JSON."""

from hashlib import sha256
from pathlib import PurePath
from typing import Annotated, Any, dataclass_transform

import msgspec

from sim.duration import Duration

Json = dict[str, Any]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Index = Annotated[int, msgspec.Meta(ge=0)]


@dataclass_transform(frozen_default=True)
class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a TOML file. An unknown key is an error, since it is usually a misspelt one."""


def is_pydantic(value_type: object) -> bool:
    """Return True if `value_type` is a pydantic model class. Does not import pydantic."""
    return hasattr(value_type, "model_validate_json")


def encode_custom(value: Any) -> object:
    """Return a JSON value for a `Duration`, path or pydantic model. Raise `TypeError` for any other `value`."""
    if isinstance(value, Duration):
        return str(value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if is_pydantic(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _decode_custom(value_type: Any, value: Any) -> object:
    if value_type is Duration or issubclass(value_type, PurePath):
        return value if isinstance(value, value_type) else value_type(value)
    if is_pydantic(value_type):
        return value_type.model_validate_json(msgspec.json.encode(value))
    raise TypeError(f"a {value_type.__name__} cannot be read from JSON")


encode = msgspec.json.Encoder(enc_hook=encode_custom).encode
encode_canonical = msgspec.json.Encoder(order="sorted").encode


def decode[T](data: bytes | str | msgspec.Raw, value_type: type[T]) -> T:
    """Parse the JSON in `data` as a `value_type`. Raise `msgspec.DecodeError` if it is not one."""
    return msgspec.json.decode(data, type=value_type, dec_hook=_decode_custom)


def to_plain(value: object) -> Any:
    """Return a deep copy of `value` that has only JSON types. Raise `TypeError` for an unsupported type."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=encode_custom)


def from_plain[T](data: object, value_type: type[T]) -> T:
    """Convert the JSON types in `data` to a `value_type`. Raise `msgspec.ValidationError` on a mismatch."""
    return msgspec.convert(data, value_type, dec_hook=_decode_custom)


def to_json(value: object, sort: bool = True) -> bytes:
    """Encode `value`. With `sort`, sets and dicts are sorted, so that hash order never reaches a prompt."""
    order: Any = "deterministic" if sort else None
    return msgspec.json.encode(msgspec.to_builtins(value, str_keys=True, order=order, enc_hook=encode_custom))


def to_text(value: object) -> str:
    """Return `value` if it is a string, and otherwise its sorted JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def hash_bytes(data: bytes) -> str:
    """Return the first 128 bits of the SHA-256 of `data`, in hexadecimal."""
    return sha256(data).hexdigest()[:32]
