import errno
import socket
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
def test_native_client_cannot_reach_real_listener_offline(simulate_services):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        main = f"""
            import ctypes, socket, struct
            libc = ctypes.CDLL(None, use_errno=True)
            address = struct.pack("H", 2) + struct.pack("!H4B8x", {listener.getsockname()[1]}, 127, 0, 0, 1)
            print(libc.connect(libc.socket(2, 1, 0), address, 16), ctypes.get_errno())
            print(libc.sendto(libc.socket(2, 2, 0), b"x", 1, 0, address, 16), ctypes.get_errno())
            left, right = socket.socketpair()
            left.send(b"x")
            print(right.recv(1))
        """
        output = simulate_services(main=main).services["main"].stdout
        assert output == f"-1 {errno.ENETUNREACH}\n" * 2 + "b'x'\n"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
