"""A scripted model, served as an OpenAI-compatible endpoint on loopback. The demo, tests and benchmarks use it.

Only the model is played. Its cells run in real kernels, and real gates judge what they leave.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from runs.core.values import Frozen

Json = dict[str, Any]
Response = tuple[int, dict[str, str], bytes]
CHARACTERS_PER_TOKEN = 4


class Step(Frozen):
    say: str = ""
    code: str | None = None
    seconds: float = 0
    # Until the conversation contains this, the model only says that it is waiting.
    after: str = ""


WAITING = Step(say="I will wait for my children.")


class Part(Frozen):
    """Played to a conversation whose first user message contains `when`, one step for each call."""

    when: str
    step: tuple[Step, ...]


class Script(Frozen):
    part: tuple[Part, ...] = ()

    def next_step(self, messages: Sequence[Json]) -> Step:
        opening = next(str(message["content"]) for message in messages if message["role"] == "user")
        steps = next((part.step for part in self.part if part.when in opening), None)
        if steps is None:
            return Step(say="I am a scripted model, and my script has no part for this task.")
        played = sum(message["role"] == "assistant" and message["content"] != WAITING.say for message in messages)
        step = steps[played] if played < len(steps) else Step(say="Done.")
        return step if any(step.after in str(message["content"]) for message in messages[1:]) else WAITING


class ScriptedEndpoint:
    """Use it in a `with` block. `served` sums the usage that it has reported."""

    def __init__(self, next_step: Callable[[Sequence[Json]], Step], port: int = 0) -> None:
        self.next_step = next_step
        self.served = {"calls": 0, "input": 0, "cached": 0, "output": 0}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def respond(self, path: str, headers: dict[str, str], request: Json) -> Response:
        step = self.next_step(request["messages"])
        time.sleep(step.seconds)
        message: Json = {"role": "assistant", "content": step.say or None}
        if step.code is not None:
            function = {"name": "python", "arguments": json.dumps({"code": step.code})}
            message["tool_calls"] = [{"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}]
        return self.completion(request, message)

    def completion(self, request: Json, message: Json, finish_reason: str = "stop") -> Response:
        messages = request["messages"]
        # As with a prefix cache, everything before the model's last reply has been seen before.
        seen = max((index for index, earlier in enumerate(messages) if earlier["role"] == "assistant"), default=0)
        used = {
            "calls": 1,
            "input": _tokens(messages),
            "cached": _tokens(messages[:seen]),
            "output": _tokens([message]),
        }
        with self._lock:
            self.served = {name: total + used[name] for name, total in self.served.items()}
        usage = {
            "prompt_tokens": used["input"],
            "completion_tokens": used["output"],
            "prompt_tokens_details": {"cached_tokens": used["cached"]},
        }
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return 200, {}, json.dumps({"model": request["model"], "choices": [choice], "usage": usage}).encode()


def _tokens(messages: Sequence[Json]) -> int:
    return len(json.dumps(messages)) // CHARACTERS_PER_TOKEN


class _Server(ThreadingHTTPServer):
    endpoint: ScriptedEndpoint
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A client that hits its time limit hangs up.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._send((200, {}, b'{"data": []}'))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(self.server.endpoint.respond(self.path, headers, request))

    def _send(self, response: Response) -> None:
        status, headers, body = response
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
