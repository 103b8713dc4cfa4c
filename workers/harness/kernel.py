"""The worker's side of a session's kernel: starting it, running cells, and recovering when it hangs or dies."""

import asyncio
import io
import itertools
import json
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runs.core.events import ToolResult
from runs.core.text import mask
from runs.core.trees import Store
from runs.core.values import show_duration
from workers.sandbox.output import Output
from workers.sandbox.policy import Policy
from workers.sandbox.process import Process

SHOWN_HEAD_BYTES, SHOWN_TAIL_BYTES = 8_000, 8_000
SPILL_BYTES_PER_CELL, SPILL_BYTES_PER_KERNEL = 128 * 2**20, 512 * 2**20
STORED_BYTES = 8 * 2**20
INTERRUPT_GRACE_SECONDS = 1.0
STATE_LOST = "The kernel was restarted: variables and imports are gone, and the workspace's files are kept."

Status = Literal["ok", "error", "interrupted", "died"]


class Kernel:
    """It starts with the first cell, and again with the first cell after it has died."""

    def __init__(self, policy: Policy, store: Store, secrets: list[str]) -> None:
        self._policy, self._store, self._secrets = policy, store, secrets
        self._process: Process | None = None
        self._spill_left = SPILL_BYTES_PER_KERNEL
        self._numbers = itertools.count(1)
        self._lost = ""
        policy.scratch.mkdir(exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(dir=policy.scratch, prefix=""))
        self._begin_output()

    async def run(self, call_id: str, code: str, timeout_seconds: float) -> ToolResult:
        if self._process and self._process.ended:
            self._lost = f"[The kernel {await self._bury()} before this cell. {STATE_LOST}]\n"
        if self._process is None:
            await self._start()
        began = time.monotonic()
        self._done: asyncio.Future[Status] = asyncio.get_running_loop().create_future()
        self._writer.write(json.dumps({"code": code}).encode() + b"\n")
        status, note = await self._await_cell(timeout_seconds)
        if self._process:
            self._process.drain()
        output, spill = self._output, self._spill
        self._spill_left -= output.spilled
        output.close()
        self._begin_output()
        saved = "all of it is" if output.spilled == output.size else f"the first {output.spilled:,} bytes are"
        text = self._lost + output.text(f"; {saved} in {self._policy.inside(spill)}")
        self._lost = ""
        return ToolResult(
            call_id=call_id,
            status=status,
            text=f"{text.rstrip()}\n[{note}]".lstrip() if note else text if text.strip() else "(no output)",
            seconds=time.monotonic() - began,
            output_bytes=output.size,
            output_digest=await asyncio.to_thread(self._keep, spill) if output.spilled else None,
        )

    async def close(self) -> None:
        await self._stop()
        self._output.close()

    async def _await_cell(self, timeout_seconds: float) -> tuple[Status, str]:
        assert self._process is not None
        if await self._finished_within(timeout_seconds):
            status = self._done.result()
            return status, f"The kernel {await self._bury()}. {STATE_LOST}" if status == "died" else ""
        limit = f"The cell was still running after {show_duration(timeout_seconds)}"
        # The kernel alone first, which spares servers that earlier cells started. os.system needs the whole group.
        for whole_group in (False, True, True):
            self._process.interrupt(whole_group)
            if await self._finished_within(INTERRUPT_GRACE_SECONDS) and self._done.result() != "died":
                return "interrupted", f"{limit} and was interrupted. Your variables are kept."
        await self._stop()
        return "died", f"{limit} and could not be interrupted. {STATE_LOST}"

    async def _finished_within(self, seconds: float) -> bool:
        await asyncio.wait([self._done], timeout=seconds)
        return self._done.done()

    async def _start(self) -> None:
        ours, theirs = socket.socketpair()
        reader, self._writer = await asyncio.open_connection(sock=ours)
        command = [*self._policy.guest_command("kernel", "-P"), str(theirs.fileno())]
        try:
            with theirs:
                self._process = await Process.start(self._policy, command, self._collect, [theirs.fileno()])
        except BaseException:
            self._writer.close()
            raise
        self._listener = asyncio.create_task(self._listen(reader))

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        """The agent's code can write to this socket too. Anything but our protocol counts as the kernel's death."""
        with suppress(ValueError, KeyError, TypeError, RecursionError, OSError):
            while (status := json.loads(await reader.readline())["done"]) in ("ok", "error"):
                self._settle(status)
        self._settle("died")
        await asyncio.sleep(INTERRUPT_GRACE_SECONDS)
        if self._process:
            self._process.kill()

    def _settle(self, status: Status) -> None:
        if not self._done.done():
            self._done.set_result(status)

    async def _bury(self) -> str:
        assert self._process is not None
        ended = await self._process.wait()
        await self._stop()
        return ended.how

    async def _stop(self) -> None:
        if self._process:
            self._listener.cancel()
            self._process.drain()
            await self._process.stop()
            self._writer.close()
            self._process = None

    def _collect(self, data: bytes) -> None:
        self._output.write(data)

    def _begin_output(self) -> None:
        """What background work prints between cells is shown with the next one."""
        self._spill = self._folder / f"output-{next(self._numbers)}.txt"
        room = min(SPILL_BYTES_PER_CELL, self._spill_left)
        self._output = Output(SHOWN_HEAD_BYTES, SHOWN_TAIL_BYTES, self._spill, room)

    def _keep(self, spill: Path) -> str:
        with spill.open("rb") as file:
            text = file.read(STORED_BYTES).decode(errors="replace")
        return self._store.put(io.BytesIO(mask(text, self._secrets).encode())).digest
