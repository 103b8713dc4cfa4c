"""System calls that Python does not wrap."""

import ctypes
import os

PIDFD_OPEN = 434

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


def call(name: str, *arguments: Argument) -> int:
    """Call a C library function, and raise OSError if it fails."""
    result: int = getattr(libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def pidfd_open(pid: int) -> int:
    """A Python that was built for older systems, as conda's is, has no os.pidfd_open."""
    return call("syscall", PIDFD_OPEN, pid, 0)


def prctl(option: int, value: int) -> int:
    return call("prctl", option, value, 0, 0, 0)
