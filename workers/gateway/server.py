"""The gateway as an outside harness sees it: an HTTP server on the sandbox's private loopback."""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from typing import Protocol

import h11

from workers.gateway.messages import Json
from workers.gateway.served import Asked, Refusal, chunks

MAX_REQUEST_BYTES = 16 * 2**20
MAX_CONNECTIONS = 32
# For a request to arrive, and for an answer to be read.
TRANSFER_SECONDS = 60
# Clients give up on a silent server, and a call may wait long for its endpoint.
QUIET_SECONDS = 20


class Desk(Protocol):
    """What the server needs. Both methods may raise Refusal."""

    model_names: list[str]

    def read(self, content: bytes) -> Asked: ...

    async def answer(self, asked: Asked, headers: Mapping[str, str]) -> Json: ...


class _Connection:
    """One request and its response."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._http = reader, writer, h11.Connection(h11.SERVER)

    async def head(self) -> h11.Request:
        if not isinstance(event := await self._next(), h11.Request):
            raise ConnectionError
        return event

    async def body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        content = bytearray()
        while isinstance(event := await self._next(), h11.Data):
            content += event.data
            if len(content) > MAX_REQUEST_BYTES:
                raise Refusal(f"A request may take {MAX_REQUEST_BYTES // 2**20} MiB.", 413, "request_too_large")
        return bytes(content)

    def reply(self, status: int, data: Json) -> None:
        if self._http.our_state is h11.SEND_BODY:
            return self.stream(json.dumps(data))
        content = json.dumps(data).encode()
        self._begin(status, ("Content-Type", "application/json"), ("Content-Length", str(len(content))))
        return self._send(h11.Data(content))

    def stream(self, data: str | None) -> None:
        """Send one server-sent event. None is a comment, which shows only that we are alive."""
        if self._http.our_state is not h11.SEND_BODY:
            self._begin(200, ("Content-Type", "text/event-stream"))
        self._send(h11.Data(b": waiting\n\n" if data is None else f"data: {data}\n\n".encode()))

    async def finish(self) -> None:
        self._send(h11.EndOfMessage())
        async with asyncio.timeout(TRANSFER_SECONDS):
            await self._writer.drain()
            self._writer.write_eof()
            # Closing on a request that is partly unread would reset the connection, and lose our reason.
            while self._http.their_state is h11.SEND_BODY and await self._reader.read(2**16):
                pass

    def _begin(self, status: int, *headers: tuple[str, str]) -> None:
        self._send(h11.Response(status_code=status, headers=[*headers, ("Connection", "close")]))

    def _send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(2**16))
        return event


class Server:
    """With a `token`, it answers only those who show it. That is for a loopback that others share."""

    def __init__(self, desk: Desk, on_breakdown: Callable[[BaseException], None], token: str = "") -> None:
        self._desk, self._on_breakdown, self._token = desk, on_breakdown, token
        self._free = asyncio.Semaphore(MAX_CONNECTIONS)
        self._tasks: set[asyncio.Task[None]] = set()

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._spawn(self._accept(listener)).add_done_callback(lambda _: listener.close())

    async def hang_up(self) -> None:
        """Stop listening, and give up the calls that are open. It can listen again afterwards."""
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._free = asyncio.Semaphore(MAX_CONNECTIONS)

    def _spawn(self, work: Awaitable[None]) -> "asyncio.Task[None]":
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_breakdown(error)

    async def _accept(self, listener: socket.socket) -> None:
        while await self._free.acquire():
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
            self._spawn(self._serve(client)).add_done_callback(lambda _: self._free.release())

    async def _serve(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        connection = _Connection(reader, writer)
        with closing(writer), suppress(OSError, h11.ProtocolError):
            try:
                await self._respond(connection)
            except Refusal as refusal:
                connection.reply(refusal.status, refusal.as_json())
            except h11.RemoteProtocolError:
                connection.reply(400, Refusal("This is not an HTTP request that Tackroom can read.").as_json())
            await connection.finish()

    async def _respond(self, connection: _Connection) -> None:
        async with asyncio.timeout(TRANSFER_SECONDS):
            head = await connection.head()
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            shown = headers.get("authorization", "").encode()
            if self._token and not secrets.compare_digest(shown, f"Bearer {self._token}".encode()):
                raise Refusal("Send the key that is in OPENAI_API_KEY.", 401, "invalid_api_key")
            content = await connection.body()
        route = head.method, head.target.partition(b"?")[0].removeprefix(b"/v1")
        if route == (b"GET", b"/models"):
            models = [{"id": name, "object": "model", "owned_by": "tackroom"} for name in self._desk.model_names]
            return connection.reply(200, {"object": "list", "data": models})
        if route != (b"POST", b"/chat/completions"):
            raise Refusal("Tackroom serves only POST /v1/chat/completions and GET /v1/models.", 404, "not_found")
        return await self._complete(connection, self._desk.read(content), headers)

    async def _complete(self, connection: _Connection, asked: Asked, headers: Mapping[str, str]) -> None:
        if not asked.streams:
            return connection.reply(200, await self._desk.answer(asked, headers))
        pulse = self._spawn(_keep_alive(connection))
        try:
            whole = await self._desk.answer(asked, headers)
        finally:
            pulse.cancel()
        for chunk in chunks(whole):
            connection.stream(json.dumps(chunk))
        return connection.stream("[DONE]")


async def _keep_alive(connection: _Connection) -> None:
    while True:
        await asyncio.sleep(QUIET_SECONDS)
        connection.stream(None)
