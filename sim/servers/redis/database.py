"""The fakeredis server, with no dependence on the machine."""

from contextlib import nullcontext
from typing import Any

from fakeredis import FakeServer
from fakeredis._socket import FakeSocket

from sim.bus.message import Envelope


class _HeldLock(nullcontext[None]):
    """A lock that is always held, since all commands run on one loop and may nest."""

    def acquire(self, blocking: bool = True) -> bool:
        return True

    def release(self) -> None:
        pass

    locked = _is_owned = acquire  # for `threading.Condition`


class Database(FakeServer):
    """The keys and subscriptions of one server."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = _HeldLock()  # type: ignore[assignment]
        self.dbs = type(self.dbs)(self)  # type: ignore[call-overload]  # it keeps a reference to the lock
        self.current_publication: Envelope | None = None  # set while its subscribers are notified
        self.changed_keys: dict[tuple[int, bytes], None] = {}  # on which a blocked client may now proceed
        self._executors: dict[int, FakeSocket] = {}

    def info_server_fields(self) -> dict[str, Any]:
        return super().info_server_fields() | {"os": "topology-sim", "process_id": 1}

    def execute(self, index: int, name: str, *arguments: bytes) -> Any:
        """Return the reply or the error of the command `name` with `arguments` in the database `index`."""
        if index not in self._executors:
            self._executors[index] = FakeSocket(self, index, client_class=object)
            self.sockets.pop()  # it is not a client
        executor = self._executors[index]
        function, signature = executor._name_to_func(name)
        self.changed_keys[index, arguments[0]] = None
        return executor._run_command(function, signature, list(arguments), False)
