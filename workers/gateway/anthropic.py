"""Anthropic's Messages API."""

import json
from typing import Any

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
    given,
)

# The later version refuses any temperature.
VERSION = "2023-06-01"
_CACHED = {"cache_control": {"type": "ephemeral"}}


class _OutputDetails(Wire):
    thinking_tokens: Count | None = None


class _Usage(Wire):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens_details: _OutputDetails | None = None


class _Block(Wire):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _Response(Wire):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


def encode(model: ModelChoice, request: Request, key: str) -> HttpCall:
    settings = model.settings
    messages: list[Json] = []
    for message in request.messages:
        role = "assistant" if isinstance(message, Assistant) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _blocks(message)
    # One mark caches the tools and system prompt for all trials, the other this conversation so far.
    messages[-1]["content"][-1] = messages[-1]["content"][-1] | _CACHED
    tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools]
    body = given(
        model=model.name,
        max_tokens=settings.max_output_tokens,
        system=[{"type": "text", "text": request.system, **_CACHED}] if request.system else None,
        messages=messages,
        tools=tools or None,
        temperature=settings.temperature,
    )
    if settings.reasoning_effort == "none":
        body["thinking"] = {"type": "disabled"}
    elif effort := settings.reasoning_effort:
        body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort.replace("minimal", "low")}}
    path = "/messages" if model.url.endswith("/v1") else "/v1/messages"
    return HttpCall(path, headers(key), body)


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": VERSION} | ({"x-api-key": key} if key else {})


def _blocks(message: Message) -> list[Json]:
    if isinstance(message, User):
        return [{"type": "text", "text": message.text}]
    if isinstance(message, ToolOutput):
        result = {"tool_use_id": message.call.id, "content": message.text, "is_error": message.is_error}
        return [{"type": "tool_result", **result}]
    blocks: list[Json] = message.carried["content"]
    return blocks


def carry(text: str, calls: tuple[ToolCall, ...]) -> Json:
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call)} for call in calls]
    return {"content": [{"type": "text", "text": text}, *uses] if text.strip() else uses}


def decode(model: ModelChoice, data: Any) -> Answer:
    response = _Response.model_validate(data)
    blocks = response.content
    calls = tuple(
        ToolCall(id=block.id, name=block.name, arguments=json.dumps(block.input, ensure_ascii=False))
        for block in blocks
        if block.type == "tool_use"
    )
    # Thinking must go back exactly as it came, but the API refuses its own blank text blocks.
    kept = [
        raw for raw, block in zip(data["content"], blocks, strict=True) if block.type != "text" or block.text.strip()
    ]
    return Answer(
        message=Assistant("\n\n".join(block.text for block in blocks if block.text), calls, {"content": kept}),
        reasoning="\n\n".join(block.thinking for block in blocks if block.thinking),
        cut_short=response.stop_reason in ("max_tokens", "model_context_window_exceeded"),
        tokens=_tokens(response.usage) if response.usage else None,
    )


def _tokens(usage: _Usage) -> Tokens:
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens or 0
    thinking = usage.output_tokens_details.thinking_tokens if usage.output_tokens_details else None
    # Anthropic's input_tokens leaves out what was read from or written to the cache.
    return Tokens(usage.input_tokens + (read or 0) + written, usage.output_tokens, read, written, thinking or 0)
