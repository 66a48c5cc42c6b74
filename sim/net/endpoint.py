"""The state and the system calls of one simulated socket."""

import errno
import os
import socket
import struct
from collections import deque
from collections.abc import Buffer, Callable, Iterable
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from typing import Any

from sim.kernel import Aborted
from sim.kernel.context import thread_state
from sim.kernel.main_thread import Phase
from sim.kernel.polling import Descriptor, descriptors
from sim.net.dns import LOOPBACK, get_host_name, is_local_address
from sim.net.refusals import refuse, refuse_protocol
from sim.net.streams import Address, Stream, make_error

RealSocket: Any = socket.SocketType
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# Plain integers, because an operator of an enum flag costs more than the rest of a `recv`.
_DONTWAIT, _PEEK, _WAITALL = map(int, (socket.MSG_DONTWAIT, socket.MSG_PEEK, socket.MSG_WAITALL))
_WILDCARDS = {socket.AF_INET: ("0.0.0.0", 0), socket.AF_INET6: ("::", 0, 0, 0)}


class Endpoint(Descriptor):
    """A socket of `network`. A method that takes `sock` implements the method of `socket.socket` with the same
    name, parameters, result and exceptions.

    `sock` keeps a real, unconnected descriptor, which stores its options and its timeout.
    """

    def __init__(self, network: Any, family: int, type: int) -> None:
        super().__init__()
        self.network = network
        self.host = network.get_current_host()
        self.family, self.type = family, type
        self.address: Address = _WILDCARDS.get(family, "")  # type: ignore[call-overload]
        self.peer_address: Address = None
        self.stream: Stream | None = None
        self.backlog: deque[Stream] | None = None  # None unless it is listening.
        self.before_blocking_read: Callable[[], object] | None = None
        self.cancel_connect: Callable[[], object] | None = None  # Set while it is connecting.
        self._connect_error: OSError | None = None
        self._fd_count = 0
        self._peer_name = ""  # HOST:PORT of an outgoing connection, or the client's name.
        self._is_bound = self._should_reset = False

    # Called by the network

    def register(self, fd: int) -> None:
        """Make `fd` refer to this socket."""
        descriptors[fd] = self.network.endpoints[fd] = self
        self._fd_count += 1

    def unregister(self, fd: int) -> None:
        """Release `fd`, and close this socket if it has no other descriptor."""
        del descriptors[fd], self.network.endpoints[fd]
        self._fd_count -= 1
        if self._fd_count:
            return
        if self._is_bound:
            self.network.unbind(self)
        while self.backlog:
            self.backlog.popleft().close(reset=True)
        if self.cancel_connect:
            self.cancel_connect()
        if self.stream:
            self.stream.close(reset=self._should_reset)

    def abandon(self, fd: int, *, reset: bool) -> None:
        """Release `fd` as the end of its process does, with a reset of the connection if `reset` is true."""
        self._should_reset |= reset
        self.unregister(fd)

    def finish_connect(self, result: Stream | OSError) -> None:
        """Complete a connection attempt with `result`."""
        self.cancel_connect = None
        if isinstance(result, OSError):
            self._connect_error = result
        else:
            self.stream, self.address, self.peer_address = result, result.address, result.peer.address
            result.on_change = self.notify_watchers
        self.notify_watchers()

    def enqueue_connection(self, stream: Stream) -> None:
        """Queue `stream` for `accept`."""
        assert self.backlog is not None
        self.backlog.append(stream)
        self.notify_watchers()

    def get_events(self) -> int:
        if not self._fd_count:
            return 0
        if stream := self.stream:
            if stream.is_reset:
                return POLLIN | POLLOUT | POLLHUP | (POLLERR if stream.error else 0)
            return (POLLIN if stream.buffer or stream.has_eof else 0) | (
                POLLOUT if stream.get_capacity() > 0 else 0
            )
        if self.backlog is not None:
            return POLLIN if self.backlog else 0
        if self.type != socket.SOCK_STREAM:
            return POLLOUT
        return 0 if self.cancel_connect else POLLOUT | POLLHUP | (POLLERR if self._connect_error else 0)

    # Addresses and options

    def getsockname(self, sock: socket.socket) -> Address:
        return self.address

    def getpeername(self, sock: socket.socket) -> Address:
        if self.peer_address is None or (self.type == socket.SOCK_STREAM and not self.stream):
            raise make_error(errno.ENOTCONN)
        return self.peer_address

    def getsockopt(self, sock: socket.socket, level: int, option: int, *args: int) -> Any:
        if (level, option) == (socket.SOL_SOCKET, socket.SO_ERROR):
            error, self._connect_error = self._connect_error, None
            if error and (isinstance(error, socket.gaierror) or not error.errno):
                raise error  # It has no errno. asyncio passes it on to the caller of `connect`.
            return error.errno if error else 0
        if (level, option) == (socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return int(self.backlog is not None)
        return RealSocket.getsockopt(sock, level, option, *args)

    def setsockopt(self, sock: socket.socket, level: int, option: int, *args: Any) -> None:
        RealSocket.setsockopt(sock, level, option, *args)
        if option == socket.SO_LINGER and level == socket.SOL_SOCKET:
            self._should_reset = args[0] == _RESET_ON_CLOSE

    # Connections

    def bind(self, sock: socket.socket, address: Address) -> None:
        if self._is_bound or self.stream:
            raise make_error(errno.EINVAL)
        address = self._resolve(address)
        if isinstance(address, tuple) and not address[1]:
            address = (address[0], self.network.allocate_port(), *address[2:])
        self.network.bind(self, address)
        self.address, self._is_bound = address, True

    def listen(self, sock: socket.socket, backlog: int = 0) -> None:
        if not self._is_bound:
            self.bind(sock, self.address)
        if self.backlog is None:
            self.backlog = deque()

    def _accept(self, sock: socket.socket) -> tuple[int, Address]:
        if self.backlog is None:
            raise make_error(errno.EINVAL)
        self._wait(sock, POLLIN, "a connection")
        if not self.backlog:
            raise make_error(errno.EINVAL)  # It was shut down.
        fd = RealSocket(self.family, self.type).detach()
        accepted = Endpoint(self.network, self.family, self.type)
        accepted.host = self.host
        accepted.register(fd)
        accepted.finish_connect(stream := self.backlog.popleft())
        accepted._peer_name = stream.peer.host.name if stream.peer.host else ""
        return fd, accepted.peer_address

    def connect(self, sock: socket.socket, address: Address) -> None:
        if self.stream or self.cancel_connect:
            raise make_error(errno.EISCONN if self.stream else errno.EALREADY)
        address = self._resolve(address)
        if self.network.is_closed:
            self._unwind_worker()
            refuse(self.network.loop, "The run opened a connection after its network had closed")
        if isinstance(address, tuple):
            source = self.host.address
            if is_local_address(address[0]) or self.family == socket.AF_INET6:
                source = LOOPBACK if self.family == socket.AF_INET else "::1"
            if not self._is_bound:
                self.address = (source, self.network.allocate_port(), *address[2:])
        self.peer_address, self._connect_error = address, None
        if self.type != socket.SOCK_STREAM:
            return  # It sends nothing: programs do this to find their own address.
        self._peer_name = (
            f"{get_host_name(address[0])}:{address[1]}" if isinstance(address, tuple) else address
        )
        self._report_operation("connect", "before")
        self.network.connect(self, address)
        self._report_operation("connect", "after")
        if sock.gettimeout() == 0 and not self.stream:
            raise make_error(errno.EINPROGRESS)
        self._wait(sock, POLLOUT, "a connection to")
        error, self._connect_error = self._connect_error, None
        if error:
            raise error

    def connect_ex(self, sock: socket.socket, address: Address) -> int:
        try:
            self.connect(sock, address)
        except socket.gaierror:
            raise
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def shutdown(self, sock: socket.socket, how: int) -> None:
        if self.backlog is not None:
            while self.backlog:
                self.backlog.popleft().close(reset=True)
            self.backlog = None
        else:
            stream = self._get_stream(errno.ENOTCONN)
            if how != socket.SHUT_WR:
                stream.has_eof = True
            if how != socket.SHUT_RD:
                stream.write_eof()
        self.notify_watchers()

    # Input

    def recv(self, sock: socket.socket, size: int, flags: int = 0) -> bytes:
        if size < 0:
            raise ValueError("negative buffersize in recv")
        if self.type != socket.SOCK_STREAM:
            self._wait(sock, POLLIN, "a datagram", flags)  # None ever arrives.
        stream = self._get_stream(errno.ENOTCONN)
        if size and not stream.buffer:
            if self.before_blocking_read and sock.gettimeout() != 0 and not flags & _DONTWAIT:
                self.before_blocking_read()
            self._wait(sock, POLLIN, "data from", flags)
            if not stream.buffer and (error := stream.error):
                stream.error = None
                raise error
        if flags & _PEEK:
            return bytes(stream.buffer[:size])
        self._report_operation("recv", "before")
        data = stream.read(size)
        self._report_operation("recv", "after")
        while flags & _WAITALL and sock.gettimeout() is None and 0 < len(data) < size:
            if not (more := self.recv(sock, size - len(data))):
                break
            data += more
        return data

    def recv_into(self, sock: socket.socket, buffer: Buffer, nbytes: int = 0, flags: int = 0) -> int:
        with memoryview(buffer).cast("B") as view:
            if nbytes > len(view):
                raise ValueError("buffer too small for requested bytes")
            data = self.recv(sock, nbytes or len(view), flags)
            view[: len(data)] = data
        return len(data)

    def recvfrom(self, sock: socket.socket, size: int, flags: int = 0) -> tuple[bytes, None]:
        return self.recv(sock, size, flags), None

    def recvfrom_into(self, sock: socket.socket, *args: Any, **kwargs: Any) -> tuple[int, None]:
        return self.recv_into(sock, *args, **kwargs), None

    def recvmsg(self, sock: socket.socket, size: int, ancillary_size: int = 0, flags: int = 0) -> Any:
        return self.recv(sock, size, flags), [], 0, None

    # Output

    def send(self, sock: socket.socket, data: Buffer, flags: int = 0) -> int:
        if self.type != socket.SOCK_STREAM:
            refuse_protocol(self.network.loop, "UDP", self.getpeername(sock))
        stream = self._get_stream(errno.EPIPE)
        if (capacity := stream.get_capacity()) <= 0 and not stream.is_write_closed:
            self._wait(sock, POLLOUT, "buffer space at", flags)
            capacity = stream.get_capacity()
        if stream.is_reset or stream.is_write_closed:
            error, stream.error = stream.error, None
            raise error or make_error(errno.EPIPE)
        view = data if type(data) is bytes else memoryview(data).cast("B")
        if stream.peer.host is not None:  # An external host reads at once, in the sender's context.
            view = view[:capacity]
        self._report_operation("send", "before")
        stream.write(view)
        self._report_operation("send", "after")
        return len(view)

    def sendall(self, sock: socket.socket, data: Buffer, flags: int = 0) -> None:
        view = memoryview(data).cast("B")
        while view := view[self.send(sock, view, flags) :]:
            pass

    def sendto(self, sock: socket.socket, data: Buffer, *args: Any) -> int:
        if self.type != socket.SOCK_STREAM:
            refuse_protocol(self.network.loop, "UDP", args[-1])
        return self.send(sock, data, *args[:-1])

    def sendmsg(self, sock: socket.socket, buffers: Iterable[Buffer], *args: Any) -> int:
        return self.send(sock, b"".join(buffers), *args[1:2])

    def sendfile(self, sock: Any, *args: Any, **kwargs: Any) -> int:
        return int(sock._sendfile_use_send(*args, **kwargs))

    def dup(self, sock: socket.socket) -> socket.socket:
        self.register(fd := os.dup(sock.fileno()))
        duplicate = type(sock)(sock.family, sock.type, sock.proto, fileno=fd)
        duplicate.settimeout(sock.gettimeout())
        return duplicate

    def _report_operation(self, operation: str, phase: Phase) -> None:
        # A loop's self-pipe has no peer name.
        if (thread := thread_state.main_thread) and self._peer_name and thread_state.loop:
            if operation != "recv" and phase == "before":
                thread.process.adopt_context()
            thread.process.observe_operation(operation, self._peer_name, phase)

    def _get_stream(self, error_code: int) -> Stream:
        if self.stream is None:
            raise make_error(errno.EAGAIN if self.cancel_connect else error_code)
        return self.stream

    def _resolve(self, address: Address) -> Address:
        if self.family not in _WILDCARDS:
            return os.fspath(address)
        if not isinstance(address, tuple):
            raise TypeError(f"address must be a tuple, not {type(address).__name__}")
        if not 0 <= address[1] <= 0xFFFF:
            raise OverflowError("port must be 0-65535.")
        host = self.network.resolver.gethostbyname(address[0])
        if self.family == socket.AF_INET:
            return host, int(address[1])
        return {LOOPBACK: "::1", "0.0.0.0": "::"}.get(host, host), int(address[1]), 0, 0

    def _wait(self, sock: socket.socket, mask: int, reason: str, flags: int = 0) -> None:
        """Block until an event in `mask` holds, within the timeout of `sock`."""
        mask |= POLLHUP
        if self.get_events() & mask:
            return
        network, timeout_s = self.network, sock.gettimeout()
        if timeout_s == 0 or flags & _DONTWAIT:
            network.loop.time()  # Counts as a clock read, so that a busy wait lets time advance.
            raise make_error(errno.EAGAIN)
        if isinstance(peer := self.peer_address, tuple):
            reason += f" {get_host_name(peer[0])}:{peer[1]}"
        elif peer is not None:
            reason += f" {peer!r}"
        is_ready = network.loop.threads.wait_until(
            lambda: self.get_events() & mask or network.is_closed or not self._fd_count, timeout_s, reason
        )
        if network.is_closed:
            self._unwind_worker()
        if not self._fd_count:
            raise make_error(errno.EBADF)
        if not is_ready or not self.get_events() & mask:
            raise TimeoutError("timed out")

    def _unwind_worker(self) -> None:
        if self.network.loop.threads.is_worker_thread():
            raise Aborted
