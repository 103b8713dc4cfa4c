"""The one way to a model. It holds the keys, meters every call, enforces the budget and retries passing faults."""

import asyncio
import itertools
import json
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache

import httpx2

from runs.core.endpoints import Endpoint, ModelChoice
from runs.core.errors import AttemptError, PassingFault, RunFault, Unreachable
from runs.core.events import CallFailed, Emit, Purpose, Reply
from runs.core.text import mask, one_line
from runs.core.usage import Tally
from runs.core.values import show_duration
from workers.gateway import anthropic, chat_completions, ollama
from workers.gateway.access import Access
from workers.gateway.budget import Budget
from workers.gateway.clock import Clock, Turnstile
from workers.gateway.faults import ContextOverflow, Fault, fault_in
from workers.gateway.messages import Answer, Request
from workers.gateway.metering import meter

MAX_RESPONSE_BYTES = 32 * 2**20
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 30
BYTES_PER_TOKEN = 4
LATE_ANSWER_SECONDS = 5
DIALECTS = {"openai": chat_completions, "openrouter": chat_completions, "anthropic": anthropic, "ollama": ollama}

# Holds one of an endpoint's slots, given its URL and how many it has, against every other trial.
SharedSlot = Callable[[str, int], AbstractAsyncContextManager[None]]


@dataclass
class _Call:
    session: str
    model: ModelChoice
    purpose: Purpose
    endpoint: Endpoint
    clock: Clock
    emit: Emit
    # Time lost to back-off, which the endpoint's max_wait caps.
    waited_seconds: float = 0
    queue_seconds: float = 0
    seconds: float = 0
    # Zero unless a request is in flight.
    sent_at: float = 0
    is_unwanted: bool = False


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class Gateway:
    """One for each attempt, shared by all its sessions."""

    def __init__(self, access: Access, budget: Budget, shared_slot: SharedSlot, emit: Emit) -> None:
        self.access, self.budget = access, budget
        self._shared_slot, self._emit = shared_slot, emit
        self._client = httpx2.AsyncClient(verify=_tls(), timeout=httpx2.Timeout(None, connect=15))
        self._own_slots: dict[str, Turnstile] = {}
        self._calls: dict[asyncio.Task[Answer], _Call] = {}

    def stall(self, limit_seconds: float, session: str | None = None) -> AttemptError | None:
        """When time has run out: the error, if a call in flight has had no answer for more than half of that time."""
        sent = (call.sent_at for call in self._calls.values() if call.sent_at and session in (None, call.session))
        silence = max((time.monotonic() - sent_at for sent_at in sent), default=0)
        message = f"One model call went unanswered for {show_duration(silence)}, more than half the time limit."
        return AttemptError(message) if silence > limit_seconds / 2 else None

    async def settle(self) -> None:
        """Wait for the calls that have been sent."""
        while sent := [task for task, call in self._calls.items() if call.sent_at]:
            await asyncio.wait(sent)

    async def aclose(self) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._client.aclose()

    async def call(
        self, session: str, model: ModelChoice, request: Request, purpose: Purpose = "work", emit: Emit | None = None
    ) -> Answer:
        """Raises LimitHit, ContextOverflow, or an AttemptError that says what the provider did.

        With `emit`, this call's events go there, for a caller that learns only later whose call it was.
        """
        endpoint, clock = self.access.endpoint_for(model), self.budget.clock.of(session)
        call = _Call(session, model, purpose, endpoint, clock, emit or self._emit)
        request = request.masked(self.access.secrets) if self.access.lent else request
        failures = 0
        for number in itertools.count():
            try:
                return await self._shielded(call, request)
            except Fault as fault:
                failures += fault.kind != "busy"
                delay = _delay(call, fault, number, failures)
                self._record_failure(call, self._describe(call, fault), fault.usage, delay)
                if delay is None:
                    raise self._give_up(call, fault) from None
            call.waited_seconds += delay
            with call.clock.paused():
                await asyncio.sleep(delay)
        raise AssertionError

    async def _shielded(self, call: _Call, request: Request) -> Answer:
        """If the session is stopped, a request that has been sent gets a little longer, so that it can be metered."""
        task = asyncio.create_task(self._try(call, request))
        self._calls[task] = call
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            call.is_unwanted = True
            asyncio.get_running_loop().call_later(LATE_ANSWER_SECONDS if call.sent_at else 0, task.cancel)
            raise

    def _forget(self, task: "asyncio.Task[Answer]") -> None:
        call = self._calls.pop(task)
        fault = None if task.cancelled() else task.exception()
        if call.is_unwanted and isinstance(fault, Fault):
            self._record_failure(call, self._describe(call, fault), fault.usage)

    async def _try(self, call: _Call, request: Request) -> Answer:
        self.budget.check()
        async with self._slot(call):
            self.budget.check()
            # Counted now, so that calls in flight at once cannot pass the limit together.
            self.budget.turns += 1
            call.sent_at, reading = time.monotonic(), call.clock.seconds
            try:
                try:
                    answer, usage = await self._exchange(call, request)
                finally:
                    call.seconds, call.sent_at = time.monotonic() - call.sent_at, 0
            except Fault:
                self.budget.turns -= 1
                call.clock.give_back(reading)
                raise
            except asyncio.CancelledError:
                self._record_failure(call, "The call was cut off before the model answered.", Tally(cut_calls=1))
                raise
            self._record_reply(call, answer, usage)
        return answer

    @asynccontextmanager
    async def _slot(self, call: _Call) -> AsyncIterator[None]:
        """Queueing behind this tree's own calls is the agent's doing. Queueing behind other trials is not."""
        limit, url, began = call.endpoint.max_in_flight, call.model.url, time.monotonic()
        async with AsyncExitStack() as held:
            if limit:
                await held.enter_async_context(self._own_slots.setdefault(url, Turnstile(limit)).place(call.clock))
                try:
                    with call.clock.paused():
                        async with asyncio.timeout(call.endpoint.max_wait):
                            await held.enter_async_context(self._shared_slot(url, limit))
                except TimeoutError:
                    raise AttemptError(f"{url} had no free slot for {show_duration(call.endpoint.max_wait)}.") from None
                call.queue_seconds = time.monotonic() - began
            yield

    async def _exchange(self, call: _Call, request: Request) -> tuple[Answer, Tally]:
        model, dialect = call.model, DIALECTS[call.model.api]
        http = dialect.encode(model, request, self.access.keys[model.endpoint])
        body = json.dumps(http.body, check_circular=False).encode()
        response, text = await self._post(call, http.path, http.headers, body)
        data = None
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
        if fault := fault_in(response.status_code, response.headers, text, data):
            raise fault
        try:
            answer: Answer = dialect.decode(model, data)
        except ValueError:
            raise Fault("passing", f"something that is not a model's reply: {text[:200] or 'nothing'}") from None
        usage = meter(model, answer) if answer.tokens or not answer.failure else Tally()
        self.budget.charge(usage, (len(body) + len(text)) // BYTES_PER_TOKEN)
        if answer.failure:
            raise Fault("passing", answer.failure, usage=usage)
        return answer, usage

    async def _post(self, call: _Call, path: str, headers: dict[str, str], body: bytes) -> tuple[httpx2.Response, str]:
        headers, content = {"Content-Type": "application/json", **headers}, bytearray()
        try:
            async with (
                asyncio.timeout(call.endpoint.timeout),
                self._client.stream("POST", call.model.url + path, headers=headers, content=body) as response,
            ):
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise Fault("rejected", "a response of more than 32 MiB", usage=Tally(cut_calls=1))
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Fault("unreachable", str(error) or "the connection timed out") from None
        except TimeoutError:
            raise Fault(
                "passing", f"nothing for {show_duration(call.endpoint.timeout)}", usage=Tally(cut_calls=1)
            ) from None
        except httpx2.HTTPError as error:
            raise Fault("passing", f"a broken connection: {error!r}", usage=Tally(cut_calls=1)) from None
        return response, mask(content.decode(errors="replace"), self.access.secrets)

    def _describe(self, call: _Call, fault: Fault) -> str:
        # Providers quote part of a refused key, so their words are dropped.
        if fault.kind == "key":
            return str(self.access.key_fault(call.model))
        key = self.access.keys[call.model.endpoint]
        cause = one_line(mask(str(fault), [key] if len(key) > 3 else []), 500).rstrip(".")
        if fault.kind == "unreachable":
            return f"Worker {self.access.worker} could not reach {call.model.url}: {cause}."
        return f"{call.model.url} answered {call.model} with {cause}."

    def _give_up(self, call: _Call, fault: Fault) -> Exception:
        message = self._describe(call, fault)
        if fault.kind == "overflow":
            return ContextOverflow(message)
        if fault.kind == "missing-model":
            return RunFault(f"{message} Check the model's name and the endpoint's URL.")
        if fault.kind == "account":
            return RunFault(f"{message} Check the key that worker {self.access.worker} has, and its account.")
        errors = {"key": RunFault, "passing": PassingFault, "unreachable": Unreachable}
        return errors.get(fault.kind, AttemptError)(message)

    def _record_failure(self, call: _Call, message: str, usage: Tally, retry_seconds: float | None = None) -> None:
        timing = {"seconds": call.seconds, "queue_seconds": call.queue_seconds, "retry_seconds": retry_seconds}
        call.emit(
            call.session,
            CallFailed(model=str(call.model), purpose=call.purpose, usage=usage, message=message, **timing),
        )

    def _record_reply(self, call: _Call, answer: Answer, usage: Tally) -> None:
        if call.is_unwanted:
            return self._record_failure(call, "The model answered after the session had been stopped.", usage)
        reply = Reply(
            model=str(call.model),
            purpose=call.purpose,
            usage=usage,
            seconds=call.seconds,
            queue_seconds=call.queue_seconds,
            text=answer.message.text,
            reasoning=answer.reasoning,
            tool_calls=answer.message.tool_calls,
            cut_short=answer.cut_short,
        )
        return call.emit(call.session, reply)


def _delay(call: _Call, fault: Fault, number: int, failures: int) -> float | None:
    """How long to wait before trying again, or None to give up. A rate limit uses up time but no retries."""
    if fault.kind not in ("passing", "unreachable", "busy") or failures > call.endpoint.retries:
        return None
    backoff = min(MAX_BACKOFF_SECONDS, FIRST_BACKOFF_SECONDS * 2.0 ** min(number, 10)) * random.uniform(0.75, 1)
    delay = backoff if fault.retry_after is None else max(fault.retry_after, backoff / 10)
    return delay if call.waited_seconds + delay <= call.endpoint.max_wait else None
