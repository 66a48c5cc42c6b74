"""Stock asyncio's sockets, pipes and selectors, on top of a `Poller`."""

import select
import selectors
from asyncio import selector_events, unix_events
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any
from weakref import WeakValueDictionary

from sim.kernel.internals.base_loop import BaseLoop, Handle
from sim.kernel.polling import Poller

_NOT_BORROWED = {"__init__", "close", "_sendfile_native"}
_UNIX_METHODS = (
    "_make_read_pipe_transport _make_write_pipe_transport create_unix_connection create_unix_server"
)


def get_poller(selector: Any) -> Poller | None:
    """Return the `Poller` of `selector`, or None if it polls the operating system."""
    poller = getattr(selector, "_selector", None)
    return poller if type(poller) is Poller else None


def get_ready_keys(selector: Any) -> list[tuple[selectors.SelectorKey, int]]:
    """Return what `selector.select(0)` would, for a `selector` that has a `Poller`."""
    return [
        (
            key := selector._fd_to_key[fd],
            key.events
            & (
                (events & ~select.POLLIN and selectors.EVENT_WRITE)
                | (events & ~select.POLLOUT and selectors.EVENT_READ)
            ),
        )
        for fd, events in selector._selector.get_ready()
    ]


class SelectorLoop(BaseLoop):
    """Has the I/O methods of the stock selector loop. Its selector is created on first use."""

    _process_events: Callable[[Any], None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.watched_fds: dict[int, int] = {}
        self.progress_count = 0  # I/O callbacks and other work, which the busy-wait detector does not charge.
        self._unix_server_sockets: dict[Any, int] = {}

    @cached_property
    def poller(self) -> Poller:
        poller = Poller()
        poller.masks = self.watched_fds
        return poller

    @cached_property
    def _selector(self) -> selectors.BaseSelector:
        selector: Any = selectors.PollSelector()
        selector._selector = self.poller
        return selector  # type: ignore[no-any-return]

    @cached_property
    def _transports(self) -> WeakValueDictionary[int, Any]:
        return WeakValueDictionary()

    def queue_io_callbacks(self) -> None:
        """Append the callbacks of the ready descriptors to the ready queue."""
        if self.poller.candidates or self.poller.has_real_descriptors():
            self._process_events(get_ready_keys(self._selector))

    def remove_io_callbacks(self: Any) -> None:
        """Remove every reader and writer."""
        for fd in list(self.watched_fds):
            self._remove_reader(fd)
            self._remove_writer(fd)

    def _add_callback(self, handle: Any) -> None:
        if type(handle) is not Handle:  # `_add_reader` and `_add_writer` create stock handles.
            handle.__class__ = Handle
        self.progress_count += 1
        self._ready.append(handle)

    def _write_to_self(self) -> None:
        """There is no self-pipe: `call_soon_threadsafe` interrupts the barrier."""


for _name, _method in vars(selector_events.BaseSelectorEventLoop).items():
    if isinstance(_method, FunctionType) and _name not in _NOT_BORROWED and _name not in vars(SelectorLoop):
        setattr(SelectorLoop, _name, _method)
for _name in _UNIX_METHODS.split():
    setattr(SelectorLoop, _name, getattr(unix_events._UnixSelectorEventLoop, _name))
