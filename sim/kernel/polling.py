"""Readiness of simulated and real file descriptors, in virtual time."""

import select
from collections.abc import Callable
from typing import Any
from weakref import ref

from sim.kernel.context import suspend_simulation, thread_state

ALWAYS_REPORTED = select.POLLERR | select.POLLHUP


class Descriptor:
    """The simulated state behind a file descriptor. The real descriptor only reserves the number."""

    def __init__(self) -> None:
        self.watchers: dict[tuple[ref[Poller], int], None] = {}  # A poll object is never closed.

    def get_events(self) -> int:
        """Return the `select.POLL*` flags that hold now."""
        raise NotImplementedError

    def notify_watchers(self) -> None:
        """Make each poller that watches this descriptor call `get_events` again."""
        for reference, fd in self.watchers:
            if poller := reference():
                poller.candidates[fd] = self


# Numbers are process-wide. They differ between runs, so no order may depend on them.
descriptors: dict[int, Any] = {}


def get_fd(file: Any) -> int:
    """Return the descriptor number of `file`, which is a number or has `fileno`."""
    return file if isinstance(file, int) else int(file.fileno())


class Poller:
    """Replaces a `select.poll` object. Simulated descriptors are reported in the order of notification, then
    real ones in the order of registration. Only real ones cost a system call.
    """

    def __init__(self) -> None:
        self.busy_count = 0  # consecutive selects with a timeout of 0
        self.masks: dict[int, int] = {}
        self.candidates: dict[int, Descriptor] = {}
        self._simulated: dict[int, Descriptor] = {}
        self._real: Any = None
        self._reference = ref(self)

    def register(self, file: Any, mask: int = select.POLLIN | select.POLLPRI | select.POLLOUT) -> None:
        """Watch `file` for the events in `mask`."""
        fd = get_fd(file)
        if (descriptor := descriptors.get(fd)) is not self._simulated.get(fd) and fd in self.masks:
            self.unregister(fd)  # The number was closed and reused.
        self.masks[fd] = mask
        if descriptor is not None:
            self._simulated[fd] = self.candidates[fd] = descriptor
            descriptor.watchers[self._reference, fd] = None
            return
        if self._real is None:
            with suspend_simulation():
                self._real = select.poll()
        self._real.register(fd, mask)

    modify = register

    def unregister(self, file: Any) -> None:
        """Stop watching `file`. Raise `KeyError` if it is not registered."""
        del self.masks[fd := get_fd(file)]
        if (descriptor := self._simulated.pop(fd, None)) is None:
            self._real.unregister(fd)
        else:
            del descriptor.watchers[self._reference, fd]
            self.candidates.pop(fd, None)

    def get_ready(self) -> list[tuple[int, int]]:
        """Return each ready descriptor with its events, without blocking."""
        ready_entries = []
        if self.candidates:
            for fd, descriptor in list(self.candidates.items()):
                if events := descriptor.get_events() & (self.masks[fd] | ALWAYS_REPORTED):
                    ready_entries.append((fd, events))
                else:
                    del self.candidates[fd]
        if self.has_real_descriptors():
            ready_entries += [entry for entry in self._real.poll(0) if entry[1] != select.POLLNVAL]
        return ready_entries

    def has_real_descriptors(self) -> bool:
        """Return True if any registered descriptor is not simulated."""
        return len(self.masks) > len(self._simulated)

    def is_ready(self) -> bool:
        """Return True if any descriptor is ready."""
        if not self.candidates:
            return self.has_real_descriptors() and bool(self.get_ready())
        fd, descriptor = next(iter(self.candidates.items()))
        return bool(descriptor.get_events() & self.masks[fd] or self.get_ready())

    def poll(self, timeout_ms: float | None = None) -> list[tuple[int, int]]:
        """Return `get_ready()`, after blocking for up to `timeout_ms` of virtual time if it is empty."""
        if (ready_entries := self.get_ready()) or (loop := thread_state.loop) is None:
            return ready_entries
        if timeout_ms == 0:
            loop.time()  # Counts as a clock read, so that a busy wait lets time advance.
            return ready_entries
        timeout_s = None if timeout_ms is None or timeout_ms < 0 else timeout_ms / 1000
        loop.threads.wait_until(self.is_ready, timeout_s, "select.poll")
        return self.get_ready()

    def close(self) -> None:
        """Stop watching every descriptor."""
        for fd in list(self.masks):
            self.unregister(fd)

    def __del__(self) -> None:
        self.close()


def wrap_poller_factory(original: Callable[[], Any]) -> Callable[[], Any]:
    """Return a factory that returns a `Poller` in a run with a network, and otherwise `original()`."""
    return lambda: Poller() if (loop := thread_state.loop) and loop.network else original()


def select_now(original: Callable[..., Any], *groups: list[Any]) -> tuple[list[Any], ...]:
    """Return what `select.select(*groups, 0)` would. `original` is that function, for real descriptors."""
    real_groups = [[file for file in group if get_fd(file) not in descriptors] for group in groups]
    real_ready = original(*real_groups, 0) if any(real_groups) else real_groups
    masks = (select.POLLIN | ALWAYS_REPORTED, select.POLLOUT | select.POLLERR, select.POLLPRI)
    return tuple(
        [
            file
            for file in group
            if (each.get_events() & mask if (each := descriptors.get(get_fd(file))) else file in ready)
        ]
        for group, ready, mask in zip(groups, real_ready, masks, strict=True)
    )
