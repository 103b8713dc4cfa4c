"""OpenAI's Chat Completions, as OpenAI, OpenRouter and compatible servers speak it."""

import json
import uuid
from typing import Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat

from runs.core.endpoints import ModelChoice
from runs.core.events import ToolCall
from runs.core.values import Count
from workers.gateway.messages import (
    Answer,
    Assistant,
    HttpCall,
    Json,
    Message,
    Request,
    Tokens,
    ToolOutput,
    User,
    Wire,
    arguments_object,
    bearer,
    given,
    system_messages,
)

# OpenRouter caches these vendors' prompts only where a message is marked.
_MARKED_CACHING = ("anthropic/", "qwen/")
_FAILURES = {"error": "the model stopped with an error", "content_filter": "a reply that its content filter stopped"}


class Function(Wire):
    name: str | None = None
    arguments: Any = None


class Call(Wire):
    id: str | None = None
    function: Function = Function()
    extra_content: Any = None

    def as_tool_call(self) -> ToolCall:
        arguments = self.function.arguments
        return ToolCall(
            id=self.id or f"call_{uuid.uuid4().hex[:12]}",
            name=self.function.name or "unnamed",
            arguments=arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False),
        )


class _Part(Wire):
    text: str = ""


class _Message(Wire):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None
    tool_calls: list[Call] | None = None


class _Choice(Wire):
    message: _Message = _Message()
    finish_reason: str | None = None
    error: Any = None


class _Details(Wire):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    upstream_inference_cost: NonNegativeFloat | None = None


class _Usage(Wire):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Count | None = None
    cost: Any = None
    is_byok: bool | None = None
    cost_details: _Details | None = None


class _Response(Wire):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


def encode(model: ModelChoice, request: Request, key: str) -> HttpCall:
    settings = model.settings
    messages = [*system_messages(request), *map(_message, request.messages)]
    if model.api == "openrouter" and model.name.startswith(_MARKED_CACHING):
        for message in (messages[0], messages[-1]):
            message["content"] = [{"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}]
    # OpenAI's reasoning models refuse max_tokens, and many other servers know only that.
    is_openai = (urlsplit(model.url).hostname or "").endswith((".openai.com", ".azure.com"))
    body = given(
        model=model.name,
        messages=messages,
        tools=[tool.as_function() for tool in request.tools] or None,
        temperature=settings.temperature,
        **{"max_completion_tokens" if is_openai else "max_tokens": settings.max_output_tokens},
    )
    if effort := settings.reasoning_effort:
        body |= {"reasoning": {"effort": effort}} if model.api == "openrouter" else {"reasoning_effort": effort}
    return HttpCall("/chat/completions", bearer(key), request.options | body)


def _message(message: Message) -> Json:
    if isinstance(message, User):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolOutput):
        return {"role": "tool", "tool_call_id": message.call.id, "content": message.text}
    return {"role": "assistant", "content": message.text, **message.carried}


def carry(text: str, calls: tuple[ToolCall, ...]) -> Json:
    """What `decode` would have carried, for a reply that did not come from this provider."""
    return given(tool_calls=[_echo(call, Call()) for call in calls] or None)


def decode(model: ModelChoice, data: Any) -> Answer:
    response = _Response.model_validate(data)
    usage = response.usage or _Usage()
    choice = response.choices[0] if response.choices else _Choice(error="the response has no choices")
    said = choice.message
    text = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content
    calls = tuple(call.as_tool_call() for call in said.tool_calls or ())
    carried = given(
        tool_calls=[_echo(*pair) for pair in zip(calls, said.tool_calls or (), strict=True)] or None,
        reasoning_content=said.reasoning_content,
        reasoning_details=said.reasoning_details,
    )
    return Answer(
        message=Assistant(text or said.refusal or "", calls, carried),
        reasoning=said.reasoning or said.reasoning_content or "",
        cut_short=choice.finish_reason == "length",
        tokens=_tokens(usage),
        cost_usd=_charged(usage) if model.api == "openrouter" else None,
        failure=str(choice.error or _FAILURES.get(choice.finish_reason or "", "")),
    )


def _echo(call: ToolCall, original: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments if arguments_object(call) else "{}"}
    return given(id=call.id, type="function", function=function, extra_content=original.extra_content)


def _tokens(usage: _Usage) -> Tokens | None:
    # No prompt is empty, so a zero is a server that does not count.
    if not usage.prompt_tokens or usage.completion_tokens is None:
        return None
    prompt = usage.prompt_tokens_details or _Details()
    reasoning = (usage.completion_tokens_details or _Details()).reasoning_tokens or 0
    # OpenAI counts reasoning inside completion_tokens. Some servers count it beside, as their total shows.
    beside = usage.total_tokens == usage.prompt_tokens + usage.completion_tokens + reasoning
    cached = usage.prompt_cache_hit_tokens if prompt.cached_tokens is None else prompt.cached_tokens
    return Tokens(
        # More cached tokens than prompt tokens means that this server counts them apart.
        input=usage.prompt_tokens + (cached if cached and cached > usage.prompt_tokens else 0),
        output=usage.completion_tokens + (reasoning if beside else 0),
        cached=cached,
        cache_write=prompt.cache_write_tokens or 0,
        reasoning=reasoning,
    )


def _charged(usage: _Usage) -> float | None:
    """With the user's own vendor key, OpenRouter's `cost` is only its fee."""
    if not isinstance(usage.cost, int | float) or not 0 <= usage.cost < 10**6:
        return None
    upstream = usage.cost_details.upstream_inference_cost if usage.is_byok and usage.cost_details else None
    return usage.cost + (upstream or 0)
