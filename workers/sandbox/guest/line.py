"""The kernel's line to the worker, for what a cell asks of the harness."""

from __future__ import annotations

import _thread
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Future
    from typing import Any

MAX_REQUEST_BYTES = 2**20


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


class Line:
    """A thread reads the answers, so a call works from any event loop, a cell's own included."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, _thread.allocate_lock()
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._count = 0

    async def ask(self, method: str, **arguments: Any) -> Any:
        """Raises RuntimeError if the worker refuses."""
        with self._lock:
            number = self._count = self._count + 1
        if number == 1:
            _thread.start_new_thread(self._read_answers, ())
        # Whoever awaits this has imported asyncio.
        future = self._waiting[number] = sys.modules["asyncio"].get_running_loop().create_future()
        try:
            self._send({"id": number, "method": method, "arguments": arguments})
            answer = await future
        finally:
            if self._waiting.pop(number, None):
                self._send({"id": number, "method": "cancel", "arguments": {}})
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]

    def _send(self, message: dict[str, Any]) -> None:
        data = json.dumps(message, default=str).encode() + b"\n"
        if len(data) > MAX_REQUEST_BYTES:
            raise RuntimeError("That is more than 1 MiB. Put the text in a file, and pass its path.")
        with self._lock:
            write_all(self._descriptor, data)

    def _read_answers(self) -> None:
        with open(self._descriptor, "rb", closefd=False) as lines:
            for answer in map(json.loads, lines):
                future = self._waiting.pop(answer["id"], None)
                if future and not future.get_loop().is_closed():
                    future.get_loop().call_soon_threadsafe(_settle, future, answer)


def _settle(future: Future[dict[str, Any]], answer: dict[str, Any]) -> None:
    if not future.done():
        future.set_result(answer)
