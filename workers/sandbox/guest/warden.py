"""The first process of every sandbox. It confines one command, watches its family, and leaves nothing behind.

It holds one end of a socket whose other end is the worker's. When that closes, for whatever reason, everything dies.
"""

from __future__ import annotations

import _signal
import _socket
import marshal
import os
import select
import struct
import sys
import time

from . import confine
from .family import Family, kill_everyone, reap
from .mediator import Mediator
from .system import pidfd_open, prctl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36
WATCH_SECONDS = 0.25


def main() -> NoReturn:
    control = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    try:
        report = _supervise(control, marshal.loads(control.recv(1 << 20)))
    except Exception as error:
        report = f"failed {error}"
    finally:
        # When the first process of a PID namespace exits, the kernel kills the rest.
        if os.getpid() != 1:
            kill_everyone()
    try:
        control.send(report.encode(errors="replace")[:2000])
    finally:
        os._exit(0)


def _supervise(control: _socket.socket, order: dict[str, Any]) -> str:
    _prepare(order)
    for port in order["ports"]:
        _offer_port(control, port)
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    child = os.fork()
    if child == 0:
        _become_command(order, theirs)
    theirs.close()
    for descriptor in order["descriptors"]:
        os.close(descriptor)
    if os.getpid() == 1:
        prctl(PR_SET_DUMPABLE, 0)
    family, mediator = Family(), None
    while True:
        message, attached, _, _ = ours.recvmsg(2000, 64)
        if attached:
            mediator = Mediator(struct.unpack("i", attached[0][2])[0], order["mediated"], order["writable"], family)
        elif message:
            return f"failed {message.decode()}"
        else:
            control.send(b"started")
            return _watch(control, order, child, family, mediator)


def _prepare(order: dict[str, Any]) -> None:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    # The first process of a PID namespace gets no signal from inside that it has no handler for.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    if os.getpid() != 1:
        for number in (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
            _signal.signal(number, lambda *_: sys.exit())
    else:
        _volunteer_for_oom_killer()
    confine.remount_read_only(order["remount"])
    if order["program"]:
        confine.drop_capabilities()


def _volunteer_for_oom_killer() -> None:
    with open("/proc/self/oom_score_adj", "wb") as file:
        file.write(b"1000")


def _offer_port(control: _socket.socket, port: int) -> None:
    """Listen on the sandbox's private loopback, and let the worker do the accepting."""
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(128)
    _send_descriptor(control, listener.fileno())
    listener.close()


def _send_descriptor(channel: _socket.socket, descriptor: int) -> None:
    channel.sendmsg([b"descriptor"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])


def _become_command(order: dict[str, Any], warden: _socket.socket) -> NoReturn:
    try:
        os.setsid()
        prctl(PR_SET_PDEATHSIG, _signal.SIGKILL)
        os.chdir(order["folder"])
        if os.getppid() != 1:
            _volunteer_for_oom_killer()
        confine.limit_resources(order["memory_bytes"], order["file_bytes"])
        if order["landlock_abi"]:
            confine.restrict_files(order["landlock_abi"], [*order["readable"], "/proc/self"], order["writable"])
        if order["program"]:
            listener = confine.filter_calls(order["seccomp_number"], order["program"], bool(order["mediated"]))
            if order["mediated"]:
                _send_descriptor(warden, listener)
                os.close(listener)
        # Python ignores these, and ignored signals survive exec.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(order["command"][0], order["command"], order["environment"])
    except BaseException as error:
        warden.send(f"{order['command'][0]}: {error}".encode(errors="replace")[:1000])
    os._exit(127)


def _watch(
    control: _socket.socket, order: dict[str, Any], child: int, family: Family, mediator: Mediator | None
) -> str:
    poller = select.poll()
    for descriptor in (control.fileno(), pidfd_open(child), *([mediator.listener] if mediator else [])):
        poller.register(descriptor, select.POLLIN)
    next_look = time.monotonic() + WATCH_SECONDS
    while True:
        ready = dict(poller.poll(max(0, next_look - time.monotonic()) * 1000))
        if child in (codes := reap()):
            return f"exit {codes[child]}"
        if control.fileno() in ready:
            request = control.recv(64)
            if request not in (b"interrupt", b"interrupt-group"):
                # Its processor time is added to the worker's children's only if it is waited for.
                os.kill(-child, _signal.SIGKILL)
                os.waitpid(child, 0)
                return "killed stop"
            os.kill(child if request == b"interrupt" else -child, _signal.SIGINT)
        if mediator and ready.get(mediator.listener, 0) & select.POLLIN:
            mediator.answer_one()
        if time.monotonic() >= next_look:
            if excess := family.exceeds(order["max_tasks"], order["memory_bytes"]):
                return f"killed {excess}"
            next_look = time.monotonic() + WATCH_SECONDS
