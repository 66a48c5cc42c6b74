"""Keeps native code that the simulated network does not intercept away from the real one."""

import ctypes
import errno
import os
import struct
import sys

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # classic BPF
_ALLOW, _FAIL = 0x7FFF_0000, 0x0005_0000 | errno.ENETUNREACH
_NUMBER_OFFSET, _ADDRESS_LENGTH_OFFSET = (
    0,
    56,
)  # in `seccomp_data`; the length is the last argument of `sendto`
_SYSTEM_CALLS = {"x86_64": (42, 44), "aarch64": (203, 206)}  # `connect` and `sendto`


def block_real_network() -> bool:
    """Make `connect`, and `sendto` with an address, fail with ENETUNREACH in this thread and its descendants.

    It cannot be undone. Return False if the system has no seccomp filters, which only Linux does.
    """
    if sys.platform != "linux" or (numbers := _SYSTEM_CALLS.get(os.uname().machine)) is None:
        return False
    connect, sendto = numbers
    instructions = [  # the code, the instructions to skip if true and if false, and the operand
        (_LOAD_WORD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_EQUAL, 3, 0, connect),
        (_JUMP_IF_EQUAL, 0, 3, sendto),
        (_LOAD_WORD, 0, 0, _ADDRESS_LENGTH_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, 0),
        (_RETURN, 0, 0, _FAIL),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    return not (
        prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
        or prctl(_PR_SET_SECCOMP, word(_SECCOMP_MODE_FILTER), program, word(0), word(0))
    )
