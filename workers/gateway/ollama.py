"""Ollama's own chat API. Its OpenAI-compatible one cannot set the context size, and cuts long prompts silently."""

from typing import Any

from runs.core.endpoints import ModelChoice
from runs.core.events import ToolCall
from runs.core.values import Count
from workers.gateway.chat_completions import Call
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


class _Message(Wire):
    content: str = ""
    thinking: str = ""
    tool_calls: list[Call] | None = None


class _Response(Wire):
    message: _Message
    done: bool = True
    done_reason: str | None = None
    prompt_eval_count: Count | None = None
    prompt_eval_cached_count: Count | None = None
    eval_count: Count = 0


def encode(model: ModelChoice, request: Request, key: str) -> HttpCall:
    settings = model.settings
    body = given(
        model=model.name,
        messages=[*system_messages(request), *map(_message, request.messages)],
        tools=[tool.as_function() for tool in request.tools] or None,
        stream=False,
        truncate=False,
        shift=False,
        think=False if settings.reasoning_effort == "none" else settings.reasoning_effort,
        options=given(
            num_ctx=settings.context_window, num_predict=settings.max_output_tokens, temperature=settings.temperature
        ),
    )
    return HttpCall("/api/chat", bearer(key), body)


def _message(message: Message) -> Json:
    if isinstance(message, User):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolOutput):
        return {
            "role": "tool",
            "content": message.text,
            "tool_name": message.call.name,
            "tool_call_id": message.call.id,
        }
    return {"role": "assistant", "content": message.text, **message.carried}


def carry(text: str, calls: tuple[ToolCall, ...]) -> Json:
    echoed = [{"id": call.id, "function": {"name": call.name, "arguments": arguments_object(call)}} for call in calls]
    return given(tool_calls=echoed or None)


def decode(model: ModelChoice, data: Any) -> Answer:
    response = _Response.model_validate(data)
    said = response.message
    calls = tuple(call.as_tool_call() for call in said.tool_calls or ())
    prompt = response.prompt_eval_count
    return Answer(
        message=Assistant(said.content, calls, given(thinking=said.thinking or None) | carry(said.content, calls)),
        reasoning=said.thinking,
        cut_short=response.done_reason == "length" or not response.done,
        tokens=Tokens(prompt, response.eval_count, response.prompt_eval_cached_count) if prompt else None,
    )
