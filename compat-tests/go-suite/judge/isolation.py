"""Private networks. The module's broker binds every address on fixed ports, so it runs in one."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

from runner.commands import RunnerError

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def enter_private_network() -> None:
    """Moves this process and its later children to a new network that has only loopback."""
    user, group = os.geteuid(), os.getegid()
    # Others than root may make a network only inside a user namespace, where they then are root.
    flags = CLONE_NEWNET | (CLONE_NEWUSER if user else 0)
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise RunnerError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    try:
        if user:
            Path("/proc/self/uid_map").write_text(f"0 {user} 1", encoding="ascii")
            # Sandboxed kernels lack this file, and do not need it.
            if (setgroups := Path("/proc/self/setgroups")).exists():
                setgroups.write_text("deny", encoding="ascii")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1", encoding="ascii")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise RunnerError(f"cannot set up a network namespace: {error}") from None
