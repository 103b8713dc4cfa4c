"""A PostgreSQL and a Redis server of this run's own, on loopback, which can be crashed and started again."""

import glob
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import redis


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def postgres_programs() -> Path | None:
    found = [*filter(None, [shutil.which("initdb")]), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    return Path(found[-1]).parent if found else None


class Postgres:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        folder.mkdir()
        if self._user:
            shutil.chown(folder, self._user)
        self._call("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
        self.start()

    def start(self) -> None:
        options = f"-c port={self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._call("pg_ctl", "start", "--log", str(self._folder / "log"), "-o", options)

    def crash(self) -> None:
        self._call("pg_ctl", "stop", "--mode=immediate")

    def _call(self, program: str, *arguments: str) -> None:
        command = [str((postgres_programs() or Path()) / program), *arguments, "-D", str(self._folder)]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)


class Redis:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"
        self.start()

    def start(self) -> None:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.02)
        raise RuntimeError("Redis did not start.")

    def empty(self) -> None:
        with redis.Redis(port=self._port, host="127.0.0.1") as client:
            client.flushall()

    def crash(self) -> None:
        self._process.kill()
        self._process.wait()


def start_servers(folder: Path, stack: ExitStack) -> tuple[Postgres, Redis]:
    folder.chmod(0o755)
    stack.callback((postgres := Postgres(folder / "postgres")).crash)
    stack.callback((redis := Redis(folder)).crash)
    return postgres, redis
