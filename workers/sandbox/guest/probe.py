"""The inside half of the self-test. It tries each way out, against things that the worker set up for it."""

import os
import socket
import sys
from collections.abc import Callable
from functools import partial


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as connection:
        connection.connect(address)


def _append(path: str) -> None:
    with open(path, "a") as file:
        file.write("written")


def main() -> None:
    port, unix_socket, worker_pid, *secrets = sys.argv[1:]
    _append("proof")
    os.chmod("proof", 0o700)
    ways_out: dict[str, Callable[[], object]] = {
        "reach a local server": lambda: _connect(socket.AF_INET, ("127.0.0.1", int(port))),
        "reach a unix socket": lambda: _connect(socket.AF_UNIX, unix_socket),
        "signal the worker": lambda: os.kill(int(worker_pid), 0),
        "write outside its workspace": lambda: _append(secrets[0]),
        "change a file's mode outside its workspace": lambda: os.chmod(secrets[0], 0o600),
    }
    for path in secrets:
        ways_out[f"read {os.path.dirname(path)}"] = partial(os.open, path, os.O_RDONLY)
    for name, attempt in ways_out.items():
        try:
            attempt()
        except OSError:
            continue
        sys.exit(f"it could {name}")
