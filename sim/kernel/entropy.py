"""Random streams derived from the seed."""

import random
from collections.abc import Callable, Iterator
from functools import cached_property
from hashlib import blake2b
from itertools import count
from typing import Any

from sim.kernel.context import thread_state
from sim.kernel.internals.patcher import Patcher
from sim.kernel.internals.stdlib import patch_random_functions

_STREAM_NAMES = ("module", "system", "_seeds")


def draw(seed: int, label: str) -> float:
    """Return a number in [0, 1) that depends only on `seed` and `label`, on every Python and machine."""
    digest = blake2b(f"{seed}/{label}".encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) * 2.0**-53


def generate_random_serials(seed: int | None, label: str) -> Iterator[int]:
    """Return an infinite iterator of random integers determined by `seed` and `label`."""
    bits = random.Random(f"{seed}/{label}").getrandbits
    return (bits(60) for _ in count())


class Entropy:
    """A run's random streams. They are independent, so `random.seed(1)` or an extra `uuid4()` shifts no
    other.

    If `seed` is None, every stream is None and the system's entropy is used.
    """

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self.salt = ""  # Mixed into each stream when it is created.
        self._scope = ""
        self._inactive_streams: dict[str, dict[str, Any]] = {}  # By scope.

    @property
    def is_used(self) -> bool:
        """Whether any stream has been created."""
        return not vars(self).keys().isdisjoint(_STREAM_NAMES) or any(self._inactive_streams.values())

    def switch_scope(self, scope: str) -> None:
        """Continue with the streams of `scope`, which are independent of those of every other scope."""
        fields = vars(self)
        self._inactive_streams[self._scope] = {
            name: fields.pop(name) for name in _STREAM_NAMES if name in fields
        }
        fields.update(self._inactive_streams.pop(scope, {}), _scope=scope)

    @cached_property
    def module(self) -> random.Random | None:
        return self._create_stream("random")

    @cached_property
    def system(self) -> random.Random | None:
        return self._create_stream("urandom")

    @cached_property
    def _seeds(self) -> random.Random | None:
        return self._create_stream("seeds")

    def resolve_seed(self, value: object) -> object:
        """Return `value`, or a seed from the run's stream if `value` is None."""
        return self._seeds.getrandbits(128) if value is None and self._seeds else value

    def _create_stream(self, label: str) -> random.Random | None:
        return None if self._seed is None else random.Random(f"{self._seed}/{label}{self._scope}{self.salt}")


def _wrap_urandom(original: Callable[..., bytes]) -> Callable[..., bytes]:
    def urandom(size: int, *args: Any, **kwargs: Any) -> bytes:
        if (loop := thread_state.loop) is None or loop.entropy.system is None:
            return original(size, *args, **kwargs)
        stream: random.Random = loop.entropy.system
        return stream.randbytes(size)

    return urandom


def _wrap_seed(original: Callable[..., None]) -> Callable[..., None]:
    def seed(generator: random.Random, a: object = None, version: int = 2) -> None:
        original(
            generator, a if (loop := thread_state.loop) is None else loop.entropy.resolve_seed(a), version
        )

    return seed


def patch_os(patcher: Patcher, os: Any) -> None:
    """Redirect `os.urandom` with `patcher`. `uuid4`, `secrets` and numpy's `default_rng()` all use it."""
    patcher.redirect(os.urandom, _wrap_urandom)
    patcher.redirect(getattr(os, "getrandom", None), _wrap_urandom)


def patch_random(patcher: Patcher, module: Any) -> None:
    """Patch the functions of the random `module`, and default seeding, with `patcher`."""
    patch_random_functions(patcher)
    patcher.replace(module.Random, "seed", _wrap_seed)
